package rig

import (
	"fmt"
	"log"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"knative.dev/serving/pkg/apis/serving"
	sksnames "knative.dev/serving/pkg/reconciler/serverlessservice/resources/names"
)

// kubelet plays every node. It runs each bound pod by the script that applies to it.
type kubelet struct {
	client kubernetes.Interface
	log    *log.Logger

	mu        sync.Mutex
	endpoints corelisters.EndpointsLister
	scripts   map[scope]*script
	pods      map[types.UID]*simulatedPod
	byIP      map[string]*simulatedPod
	lastIP    int
	// drains has what SetDrain was given, by namespace.
	drains map[string]time.Duration
}

// scope picks pods. An empty field matches all.
type scope struct {
	namespace, service, revision, node string
	// struck marks the script of a fault that hit running pods. No new pod gets it.
	struck bool
}

// script gives its nth pod the nth fault, and every pod after those the last.
type script struct {
	faults []Fault
	played int
	healed chan struct{}
}

// cue is one fault for one pod. A lasting fault ends when healed is closed.
type cue struct {
	fault  Fault
	healed <-chan struct{}
}

func newKubelet(client kubernetes.Interface, log *log.Logger) *kubelet {
	return &kubelet{
		client:  client,
		log:     log,
		scripts: map[scope]*script{},
		pods:    map[types.UID]*simulatedPod{},
		byIP:    map[string]*simulatedPod{},
		drains:  map[string]time.Duration{},
	}
}

func (k *kubelet) play(where scope, faults []Fault) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if old := k.scripts[where]; old != nil {
		close(old.healed)
	}
	k.scripts[where] = &script{faults: slices.Clone(faults), healed: make(chan struct{})}
}

// heal ends every script within a scope.
func (k *kubelet) heal(within scope) {
	k.mu.Lock()
	defer k.mu.Unlock()
	covers := func(outer, inner string) bool { return outer == "" || outer == inner }
	for where, s := range k.scripts {
		if within.namespace == where.namespace && covers(within.service, where.service) &&
			covers(within.revision, where.revision) && covers(within.node, where.node) {
			close(s.healed)
			delete(k.scripts, where)
		}
	}
}

// strike interrupts pods that are already on their nodes.
func (k *kubelet) strike(where scope, fault Fault, pods []corev1.Pod) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	where.struck = true
	if k.scripts[where] == nil {
		k.scripts[where] = &script{healed: make(chan struct{})}
	}
	for _, pod := range pods {
		p := k.pods[pod.UID]
		if p == nil {
			return fmt.Errorf("pod %s is on no node", pod.Name)
		}
		p.interrupt(cue{fault, k.scripts[where].healed})
	}
	return nil
}

// nextCue takes a new pod's fault from the narrowest script. A node's comes before a workload's.
func (k *kubelet) nextCue(pod *corev1.Pod) cue {
	service, revision, node := pod.Labels[serving.ServiceLabelKey], revisionOf(pod), pod.Spec.NodeName
	for _, where := range []scope{
		{service: service, revision: revision, node: node},
		{service: service, node: node},
		{node: node},
		{service: service, revision: revision},
		{service: service},
		{},
	} {
		where.namespace = pod.Namespace
		if s := k.scripts[where]; s != nil {
			s.played++
			return cue{s.faults[min(s.played, len(s.faults))-1], s.healed}
		}
	}
	return cue{fault: Healthy()}
}

func (k *kubelet) observePod(pod *corev1.Pod, gone bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	p := k.pods[pod.UID]
	if p == nil {
		if gone || pod.Spec.NodeName == "" || podFinished(&pod.Status) {
			return
		}
		p = newSimulatedPod(k, pod, k.freeIP())
		k.pods[pod.UID], k.byIP[p.ip] = p, p
		go p.live(k.nextCue(pod))
	}
	p.gone.Store(gone)
	if gone || pod.DeletionTimestamp != nil {
		p.beginDeletion()
	}
	if gone {
		delete(k.pods, pod.UID)
		delete(k.byIP, p.ip)
	}
}

func (k *kubelet) has(pod corev1.Pod) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.pods[pod.UID] != nil
}

func (k *kubelet) useEndpoints(lister corelisters.EndpointsLister) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.endpoints = lister
}

// isEndpoint reports whether the Endpoints that the activator reads have the pod as Ready.
func (k *kubelet) isEndpoint(p *simulatedPod) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	endpoints, err := k.endpoints.Endpoints(p.spec.Namespace).Get(sksnames.PrivateService(revisionOf(p.spec)))
	if err != nil {
		return false
	}
	for _, subset := range endpoints.Subsets {
		for _, address := range subset.Addresses {
			if address.IP == p.ip {
				return true
			}
		}
	}
	return false
}

// freeIP goes round the pod range, so that an address is not soon used again.
func (k *kubelet) freeIP() string {
	for {
		k.lastIP++
		if ip := fmt.Sprintf("10.244.%d.%d", k.lastIP/250%256, 1+k.lastIP%250); k.byIP[ip] == nil {
			return ip
		}
	}
}
