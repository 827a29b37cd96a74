// Package rig runs a real Kubernetes control plane, real Knative Serving and the built guard as
// plain processes in private namespaces, with simulated nodes. DEVELOPMENT.md says how to use it.
package rig

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	networking "knative.dev/networking/pkg/client/clientset/versioned"
	serving "knative.dev/serving/pkg/client/clientset/versioned"
)

// SystemNamespace holds Knative and the guard.
const SystemNamespace = "knative-serving"

// Options says how a rig differs from a stock cluster.
type Options struct {
	// StartGuard keeps replica 0 of the guard running. Its manifests are applied either way.
	StartGuard bool
	// ControlPlaneQPS, unless zero, replaces the request rates of kube-controller-manager and
	// kube-scheduler. Measurements must leave it zero, to stay true to a stock cluster.
	ControlPlaneQPS int
	// HPAPeriod, unless zero, replaces the 15 seconds from one act of an HPA to the next.
	HPAPeriod time.Duration
}

// Rig is a running cluster. Its clients have every right.
type Rig struct {
	Kube       kubernetes.Interface
	Serving    serving.Interface
	Networking networking.Interface
	// RESTConfig is for other clients, and Kubeconfig is a file with the same rights.
	RESTConfig *rest.Config
	Kubeconfig string
	// Root is the checkout, and Knative the release that runs, such as "1.21".
	Root, Knative string

	options   Options
	logDir    string
	stateDir  string
	log       *log.Logger
	network   *network
	programs  map[Program]*process
	kubelet   *kubelet
	history   *history
	watches   *watches
	proxy     *proxy
	webhook   *webhookService
	guards    []*replica
	scenarios atomic.Int32
}

// Tool returns the path of a program in .cache/bin, such as "ko" or "kn-revision-guard".
func (r *Rig) Tool(name string) string {
	return filepath.Join(r.Root, ".cache", "bin", name)
}

// start brings the cluster up. Nothing ever shuts it down: all ends with the PID namespace.
func (r *Rig) start() error {
	logFile, err := os.Create(filepath.Join(r.logDir, "rig.log"))
	if err != nil {
		return err
	}
	r.log = log.New(logFile, "", log.Ltime|log.Lmicroseconds)
	klog.LogToStderr(false)
	klog.SetOutput(logFile)

	began := time.Now()
	fmt.Fprintf(os.Stderr, "Starting Kubernetes and Knative %s in private namespaces\n", r.Knative)
	for _, step := range []struct {
		name string
		run  func(context.Context) error
	}{
		{"set up the network", r.startNetwork},
		{"write credentials", r.writeCredentials},
		{"start the API server", r.startAPIServer},
		{"install Knative", r.installKnative},
		{"start Kubernetes' controllers", r.startControllers},
		{"start Knative", r.startKnative},
		{"install the guard", r.installGuard},
		{"start the stand-ins", r.startStandIns},
		{"prove the rig alive", r.proveAlive},
	} {
		if err := step.run(context.Background()); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
		r.log.Printf("%s: done after %.1fs", step.name, time.Since(began).Seconds())
	}
	fmt.Fprintf(os.Stderr, "The rig is up after %.0fs\n", time.Since(began).Seconds())
	return nil
}

// proveAlive exists because a dead autoscaler would make every hold look good.
func (r *Rig) proveAlive(context.Context) error {
	return Run("alive", func(t T) {
		s := r.Serial(t)
		if r.options.StartGuard {
			s.Guard(0).Start()
			s.WaitWebhook()
		}
		rev := s.Service("app").Deploy(MinScale(1))
		rev.WaitReady()
		rev.Scale(0)
		rev.WaitReplicas(1)
	})
}
