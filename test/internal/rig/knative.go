package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
)

// KnativePrograms lists all of Knative, for a test that restarts it.
var KnativePrograms = []Program{Webhook, Controller, Autoscaler, AutoscalerHPA, Activator}

// knativeSettings is all that differs from Knative's own ConfigMaps.
var knativeSettings = map[string]map[string]string{
	"config-autoscaler": {
		"stable-window":              "6s",
		"scale-to-zero-grace-period": "2s",
		"allow-zero-initial-scale":   "true",
	},
	"config-deployment": {"queue-sidecar-image": "dev.local/queue"},
	"config-features": {
		"kubernetes.podspec-init-containers":   "enabled",
		"kubernetes.podspec-nodeselector":      "enabled",
		"kubernetes.podspec-priorityclassname": "enabled",
	},
	"config-logging": {
		"loglevel.controller":    "warn",
		"loglevel.webhook":       "warn",
		"loglevel.autoscaler":    "warn",
		"loglevel.hpaautoscaler": "warn",
		"loglevel.activator":     "warn",
	},
	"config-observability": {"metrics-protocol": "prometheus"},
}

var knativeReadyURLs = map[Program]string{
	Webhook:       "https://%s/",
	Controller:    "http://%s:8080/readiness",
	Autoscaler:    "http://%s:8080/",
	AutoscalerHPA: "http://%s:8080/readiness",
	Activator:     "http://%s:8012/",
}

// KnativeAtLeast reports whether the rig runs a release, such as "1.21", or a later one.
func (r *Rig) KnativeAtLeast(release string) bool {
	return version.MustParseMajorMinor(r.Knative).AtLeast(version.MustParseMajorMinor(release))
}

func (r *Rig) knativePath(name string) string {
	return filepath.Join(r.Root, ".cache", "knative", r.Knative, name)
}

// installKnative creates Knative's own manifests, with a process in place of each Deployment.
func (r *Rig) installKnative(ctx context.Context) error {
	objects, err := readManifests(
		r.knativePath("serving/core/100-namespace.yaml"),
		r.knativePath("serving/core/300-resources/*.yaml"),
		r.knativePath("networking/*.yaml"),
		r.knativePath("caching/*.yaml"),
		r.knativePath("serving/core/200-roles/*.yaml"),
		r.knativePath("serving/core/configmaps/*.yaml"),
		r.knativePath("serving/core/deployments/*.yaml"),
		r.knativePath("serving/hpa-autoscaling/*.yaml"),
		r.knativePath("serving/core/webhooks/*.yaml"),
	)
	if err != nil {
		return err
	}
	var manifests bytes.Buffer
	for _, object := range objects {
		switch object.GetKind() {
		case "Service", "HorizontalPodAutoscaler", "PodDisruptionBudget":
			continue
		case "Deployment":
			if err := r.addKnativeProgram(object); err != nil {
				return err
			}
			continue
		case "Namespace":
			// The guard's own pod must pass admission, and then stay off every test's nodes.
			object.SetLabels(map[string]string{"pod-security.kubernetes.io/enforce": "restricted"})
			object.SetAnnotations(poolAnnotation(SystemNamespace))
		case "ConfigMap":
			for key, value := range knativeSettings[object.GetName()] {
				if err := unstructured.SetNestedField(object.Object, value, "data", key); err != nil {
					return err
				}
			}
		}
		if err := json.NewEncoder(&manifests).Encode(object); err != nil {
			return err
		}
	}
	if _, err := r.kubectl(ctx, manifests.Bytes(), "create", "--validate=false", "-f", "-"); err != nil {
		return err
	}
	return r.createKnativeServices(ctx)
}

func (r *Rig) addKnativeProgram(manifest *unstructured.Unstructured) error {
	var deployment appsv1.Deployment
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(manifest.Object, &deployment); err != nil {
		return err
	}
	h, err := r.network.addHost()
	if err != nil {
		return err
	}
	name := deployment.Name
	container := &deployment.Spec.Template.Spec.Containers[0]
	container.Env = append(container.Env,
		// No kube-proxy maps the Service's port to the webhook's.
		corev1.EnvVar{Name: "WEBHOOK_PORT", Value: "443"},
		// Any Knative of the rig may be tried on the guard's oldest Kubernetes.
		corev1.EnvVar{Name: "KUBERNETES_MIN_VERSION", Value: "v1.0.0"},
		corev1.EnvVar{Name: "KUBE_API_QPS", Value: "200"},
		corev1.EnvVar{Name: "KUBE_API_BURST", Value: "400"},
	)
	r.programs[Program(name)] = &process{
		name:     name,
		logPath:  filepath.Join(r.logDir, name+".log"),
		host:     h,
		readyURL: fmt.Sprintf(knativeReadyURLs[Program(name)], h.ip),
		command: func(podName string) (*exec.Cmd, error) {
			return containerCommand(r.knativePath("bin/"+name), container, podFields{SystemNamespace, podName, h.ip}, r.Kubeconfig)
		},
	}
	return nil
}

func (r *Rig) createKnativeServices(ctx context.Context) error {
	core := r.Kube.CoreV1()
	activator := metav1.ObjectMeta{Name: "activator-service"}
	_, webhookErr := core.Services(SystemNamespace).Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "webhook"},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: r.programs[Webhook].host.ip},
	}, metav1.CreateOptions{})
	_, serviceErr := core.Services(SystemNamespace).Create(ctx, &corev1.Service{
		ObjectMeta: activator,
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "http", Port: 80}, {Name: "http2", Port: 81}}},
	}, metav1.CreateOptions{})
	//nolint:staticcheck // Serving still reads Endpoints.
	_, endpointsErr := core.Endpoints(SystemNamespace).Create(ctx, &corev1.Endpoints{
		ObjectMeta: activator,
		Subsets: []corev1.EndpointSubset{{
			Addresses: []corev1.EndpointAddress{{IP: r.programs[Activator].host.ip}},
			Ports:     []corev1.EndpointPort{{Name: "http", Port: 8012}, {Name: "http2", Port: 8013}},
		}},
	}, metav1.CreateOptions{})
	return errors.Join(webhookErr, serviceErr, endpointsErr)
}

func (r *Rig) startKnative(ctx context.Context) error {
	if err := r.startDNS(r.programs[Autoscaler].host.ip); err != nil {
		return err
	}
	if err := r.startPrograms(ctx, apiClients...); err != nil {
		return err
	}
	// The webhook registers itself a moment after it turns ready.
	var err error
	if !poll(Patience, func() bool { err = r.checkAdmission(ctx); return err == nil }) {
		return fmt.Errorf("the webhook admits no Service: %w", err)
	}
	return nil
}

func (r *Rig) checkAdmission(ctx context.Context) error {
	services := r.Serving.ServingV1().Services(metav1.NamespaceDefault)
	dryRun := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	admitted, err := services.Create(ctx, newService("probe"), dryRun)
	if err != nil {
		return err
	}
	if len(admitted.Spec.Traffic) == 0 {
		return errors.New("it sets no defaults")
	}
	invalid := newService("probe")
	MinScale(-1)(invalid)
	if _, err := services.Create(ctx, invalid, dryRun); !apierrors.IsBadRequest(err) {
		return errors.Join(errors.New("it does not validate"), err)
	}
	return nil
}

// startPrograms starts those that are down, and waits for all.
func (r *Rig) startPrograms(ctx context.Context, programs ...Program) error {
	processes := make([]*process, 0, len(programs))
	for _, program := range programs {
		p := r.programs[program]
		if p.host != nil {
			if err := r.freeLeases(ctx, p); err != nil {
				return err
			}
		}
		processes = append(processes, p)
	}
	return startAll(ctx, processes...)
}

// freeLeases deletes the leases of a dead process, which its successor would otherwise wait out.
func (r *Rig) freeLeases(ctx context.Context, p *process) error {
	last := p.latest()
	if last == nil || last.alive() {
		return nil
	}
	leases := r.Kube.CoordinationV1().Leases(SystemNamespace)
	list, err := leases.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, lease := range list.Items {
		if holder := lease.Spec.HolderIdentity; holder != nil && strings.HasPrefix(*holder, p.name+"-run") {
			if err := leases.Delete(ctx, lease.Name, metav1.DeleteOptions{}); err != nil {
				return err
			}
		}
	}
	return nil
}
