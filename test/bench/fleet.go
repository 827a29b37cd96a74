package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/dynamic"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// originalName is in no string of a captured object but those that name its service.
const originalName = "original"

// service is what the guard watches of one Knative Service, with a pod of each kind to copy.
type service struct {
	Revision   *servingv1.Revision
	Autoscaler *autoscalingv1alpha1.PodAutoscaler
	Deployment *appsv1.Deployment
	Route      *servingv1.Route
	Live, Dead *corev1.Pod
}

// original is a service as JSON, to be cloned.
type original struct {
	namespace, text string
}

// originals are a service that serves after one eviction, and one that has never been Ready.
type originals struct {
	serving, starting original
}

// capture lets Knative and Kubernetes make the objects, with no guard to change them.
func (b *bench) capture(t rig.T, first, second rig.Fault, await func(*rig.Revision)) (captured original) {
	err := rig.Run("capture", func(t rig.T) {
		s := b.scenario(t)
		s.Play(first, second)
		rev := s.Service(originalName).Deploy(rig.MinScale(1), rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"))
		await(rev)
		var live []corev1.Pod
		s.Eventually("one pod is dead and one runs", func() bool {
			live = append(s.Nodes[0].LivePods(), s.Nodes[1].LivePods()...)
			return len(rev.DeadPods()) == 1 && len(live) == 1 && live[0].Status.Phase == corev1.PodRunning
		})
		route, err := s.Serving.ServingV1().Routes(s.Namespace).Get(context.Background(), originalName, metav1.GetOptions{})
		s.Must(err)

		v := service{rev.Get(), rev.PodAutoscaler(), rev.Deployment(), route, &live[0], &rev.DeadPods()[0]}
		v.Revision.SetGroupVersionKind(v.Revision.GetGroupVersionKind())
		v.Autoscaler.SetGroupVersionKind(v.Autoscaler.GetGroupVersionKind())
		v.Route.SetGroupVersionKind(v.Route.GetGroupVersionKind())
		v.Deployment.SetGroupVersionKind(appsv1.SchemeGroupVersion.WithKind("Deployment"))
		v.Live.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Pod"))
		v.Dead.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Pod"))
		for _, object := range append(v.objects(), v.Live, v.Dead) {
			object.SetResourceVersion("")
		}
		text, err := json.Marshal(v)
		s.Must(err)
		captured = original{s.Namespace, string(text)}
	})
	if err != nil {
		t.Fatalf("%v", err)
	}
	return captured
}

// lasting is a T whose scenarios are never cleaned up.
type lasting struct{ rig.T }

func (lasting) Cleanup(func()) {}

// still is a scenario with only the API server and Knative's webhook, so that planted objects stay
// as they are. The other programs are not started again: they would fight over those objects.
func (b *bench) still(t rig.T) *rig.SerialScenario {
	if b.originals == nil {
		b.originals = &originals{
			serving:  b.capture(t, rig.EvictOverLimit(), rig.Healthy(), (*rig.Revision).WaitReady),
			starting: b.capture(t, rig.OutOfCPU(), rig.NeverReady(), func(*rig.Revision) {}),
		}
		b.scenario(lasting{t})
	}
	s := b.cluster.Serial(lasting{t})
	s.Stop(rig.ControllerManager, rig.Scheduler, rig.Controller, rig.Autoscaler, rig.AutoscalerHPA, rig.Activator)
	s.Play(rig.Untouched())
	t.Cleanup(func() {
		s.Guard(0).Stop()
		s.InterceptAll(nil)
		removeHealths(s)
	})
	return s
}

func healthClient(s *rig.SerialScenario, namespace string) dynamic.ResourceInterface {
	return dynamic.NewForConfigOrDie(s.RESTConfig).Resource(v1alpha1.Resource).Namespace(namespace)
}

func healthsIn(s *rig.SerialScenario, namespace string) []unstructured.Unstructured {
	list, err := healthClient(s, namespace).List(context.Background(), metav1.ListOptions{})
	s.Must(err)
	return list.Items
}

// removeHealths does the work of the garbage collector, which does not run in a still scenario.
func removeHealths(s *rig.SerialScenario) {
	for namespace := range sets.New(each(healthsIn(s, metav1.NamespaceAll), func(h unstructured.Unstructured) string { return h.GetNamespace() })...) {
		s.Must(healthClient(s, namespace).DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	}
}

var uidPattern = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// clone gives a service of another name. Its UIDs are new, and refer to each other as before.
func (o original) clone(s *rig.SerialScenario, name string) *service {
	return o.renamed(s, s.Namespace, name, string(uuid.NewUUID())[:8])
}

func (o original) renamed(s *rig.SerialScenario, namespace, name, uidPrefix string) *service {
	text := strings.NewReplacer(originalName, name, o.namespace, namespace).Replace(o.text)
	text = uidPattern.ReplaceAllStringFunc(text, func(uid string) string { return uidPrefix + uid[len(uidPrefix):] })
	var v service
	s.Must(json.Unmarshal([]byte(text), &v))
	return &v
}

func (v *service) objects() []rig.Object {
	return []rig.Object{v.Revision, v.Autoscaler, v.Deployment, v.Route}
}

// copies gives pods numbered from first. They share all but their name and UID.
func copies(pod *corev1.Pod, first, count int) []rig.Object {
	pods := make([]rig.Object, count)
	for i := range pods {
		next := *pod
		next.Name, next.UID = fmt.Sprintf("%s%05d", pod.GenerateName, first+i), uuid.NewUUID()
		pods[i] = &next
	}
	return pods
}

// deadAt gives the service's dead pod, as if it had been made and rejected at that time.
func (v *service) deadAt(at time.Time) *corev1.Pod {
	pod, stamp := v.Dead.DeepCopy(), metav1.NewTime(at)
	pod.CreationTimestamp, pod.Status.StartTime = stamp, &stamp
	for i := range pod.Status.Conditions {
		pod.Status.Conditions[i].LastTransitionTime = stamp
	}
	for i := range pod.ManagedFields {
		pod.ManagedFields[i].Time = &stamp
	}
	return pod
}

// failing gives new revisions, and for each enough pods that were rejected just now to stop it.
func (b *bench) failing(s *rig.SerialScenario, first, count int) (objects []rig.Object, pods func() []rig.Object) {
	services := make([]*service, count)
	for i := range services {
		services[i] = b.originals.starting.clone(s, fmt.Sprintf("app-%04d", first+i))
		objects = append(objects, services[i].objects()...)
	}
	return objects, func() (dead []rig.Object) {
		for _, v := range services {
			dead = append(dead, copies(v.deadAt(time.Now()), 0, maxFailures+1)...)
		}
		return dead
	}
}

// stoppedRevisions counts those of the scenario that have had the last write of a stop.
func stoppedRevisions(s *rig.SerialScenario) int {
	inactive := sets.New[string]()
	for _, c := range s.GuardWrites() {
		if c.Resource == "podautoscalers/status" && c.Status == http.StatusOK {
			inactive.Insert(c.Name)
		}
	}
	return inactive.Len()
}
