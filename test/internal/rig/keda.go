package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"
	netv1alpha1 "knative.dev/networking/pkg/apis/networking/v1alpha1"
	"knative.dev/pkg/kmeta"
	"knative.dev/serving/pkg/apis/autoscaling"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	"knative.dev/serving/pkg/autoscaler/config/autoscalerconfig"
	"sigs.k8s.io/yaml"
)

const kedaPeriod = 500 * time.Millisecond

var scaledObjects = schema.GroupVersionResource{Group: "keda.sh", Version: "v1alpha1", Resource: "scaledobjects"}

const scaledObjectCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: scaledobjects.keda.sh}
spec:
  group: keda.sh
  scope: Namespaced
  names: {plural: scaledobjects, kind: ScaledObject}
  versions:
    - {name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

const scaledObjectManifest = `
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: %s}
spec:
  scaleTargetRef: {name: %s}
  minReplicaCount: %d
  pollingInterval: 1
  advanced: {horizontalPodAutoscalerConfig: {name: %[1]s}}
  triggers:
    - {type: kubernetes-workload, metadata: {podSelector: no-such-label, value: "1"}}
`

// keda stands in for Knative's KEDA autoscaler and for KEDA's operator.
type keda struct {
	*Scenario
	objects dynamic.ResourceInterface
}

// UseKEDA gives the scenario's revisions of the hpa class to KEDA, which keeps each at its min-scale.
// Its operator is the real one if the environment has KEDA=real.
func (s *SerialScenario) UseKEDA() {
	s.t.Helper()
	s.Stop(AutoscalerHPA)
	client, err := dynamic.NewForConfig(s.RESTConfig)
	s.Must(err)
	k := keda{s.Scenario, client.Resource(scaledObjects).Namespace(s.Namespace)}
	operate := k.operate
	if os.Getenv("KEDA") == "real" {
		s.startKEDAOperator()
		operate = func(context.Context) error { return nil }
	} else {
		s.Apply(scaledObjectCRD)
	}

	ctx, cancel := context.WithCancel(s.ctx)
	var running wait.Group
	s.t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	running.Start(func() {
		wait.Until(func() {
			if err := errors.Join(k.makeScaledObjects(ctx), operate(ctx)); err != nil {
				s.log.Print("KEDA's stand-in: ", err)
			}
		}, kedaPeriod, ctx.Done())
	})
}

// makeScaledObjects does what Knative's KEDA autoscaler does for a PodAutoscaler of the hpa class.
func (k keda) makeScaledObjects(ctx context.Context) error {
	autoscalers := k.Serving.AutoscalingV1alpha1().PodAutoscalers(k.Namespace)
	list, err := autoscalers.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for i := range list.Items {
		if pa := &list.Items[i]; pa.Class() == autoscaling.HPA && !pa.IsReady() {
			err = errors.Join(err, k.adopt(ctx, pa))
		}
	}
	return err
}

func (k keda) adopt(ctx context.Context, pa *autoscalingv1alpha1.PodAutoscaler) error {
	minScale, _ := pa.ScaleBounds(&autoscalerconfig.Config{})
	owners := []metav1.OwnerReference{*kmeta.NewControllerRef(pa)}
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(fmt.Appendf(nil, scaledObjectManifest, pa.Name, pa.Spec.ScaleTargetRef.Name, max(minScale, 1)), object); err != nil {
		return err
	}
	object.SetOwnerReferences(owners)
	object.SetLabels(pa.Labels)
	object.SetAnnotations(pa.Annotations)
	if err := created(k.objects.Create(ctx, object, metav1.CreateOptions{})); err != nil {
		return err
	}

	services := k.Networking.NetworkingV1alpha1().ServerlessServices(k.Namespace)
	sks, err := services.Get(ctx, pa.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return created(services.Create(ctx, &netv1alpha1.ServerlessService{
			ObjectMeta: metav1.ObjectMeta{Name: pa.Name, Labels: pa.Labels, OwnerReferences: owners},
			Spec:       netv1alpha1.ServerlessServiceSpec{Mode: netv1alpha1.SKSOperationModeServe, ObjectRef: pa.Spec.ScaleTargetRef, ProtocolType: pa.Spec.ProtocolType},
		}, metav1.CreateOptions{}))
	}
	if err != nil || !sks.IsReady() {
		return err
	}
	pa.Status.ObservedGeneration, pa.Status.ServiceName, pa.Status.MetricsServiceName = pa.Generation, sks.Status.ServiceName, sks.Status.PrivateServiceName
	pa.Status.MarkSKSReady()
	pa.Status.MarkScaleTargetInitialized()
	pa.Status.MarkActive()
	_, err = k.Serving.AutoscalingV1alpha1().PodAutoscalers(k.Namespace).UpdateStatus(ctx, pa, metav1.UpdateOptions{})
	return err
}

// operate does what KEDA's operator does for a ScaledObject whose triggers are not active.
func (k keda) operate(ctx context.Context) error {
	list, err := k.objects.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for i := range list.Items {
		err = errors.Join(err, k.scale(ctx, &list.Items[i]))
	}
	return err
}

func (k keda) scale(ctx context.Context, object *unstructured.Unstructured) error {
	target, _, _ := unstructured.NestedString(object.Object, "spec", "scaleTargetRef", "name")
	replicas, _, _ := unstructured.NestedInt64(object.Object, "spec", "minReplicaCount")
	hpas := k.Kube.AutoscalingV2().HorizontalPodAutoscalers(k.Namespace)
	var err error
	if paused, ok := object.GetAnnotations()["autoscaling.keda.sh/paused-replicas"]; ok {
		if replicas, err = strconv.ParseInt(paused, 10, 32); err != nil {
			return err
		}
		if err = hpas.Delete(ctx, object.GetName(), metav1.DeleteOptions{}); apierrors.IsNotFound(err) {
			err = nil
		}
	} else {
		owner := metav1.NewControllerRef(object, object.GroupVersionKind())
		err = created(hpas.Create(ctx, &autoscalingv2.HorizontalPodAutoscaler{
			ObjectMeta: metav1.ObjectMeta{Name: object.GetName(), Labels: object.GetLabels(), OwnerReferences: []metav1.OwnerReference{*owner}},
			Spec: autoscalingv2.HorizontalPodAutoscalerSpec{
				ScaleTargetRef: autoscalingv2.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Name: target},
				MinReplicas:    ptr.To(int32(replicas)), MaxReplicas: 100,
			},
		}, metav1.CreateOptions{}))
	}
	patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas)
	_, errScale := k.Kube.AppsV1().Deployments(k.Namespace).Patch(ctx, target, types.MergePatchType, patch, metav1.PatchOptions{}, "scale")
	return errors.Join(err, errScale)
}

// created passes over an object that is there already.
func created[O any](_ O, err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// startKEDAOperator runs KEDA's real operator until the test ends. Its metrics server does not run,
// so an HPA keeps its bounds and follows no trigger.
func (s *SerialScenario) startKEDAOperator() {
	s.t.Helper()
	built := filepath.Join(s.Root, ".cache", "keda")
	s.Kubectl("apply", "--server-side", "-f", filepath.Join(built, "config", "crd", "bases"))
	s.Kubectl("wait", "--for=condition=Established", "-f", filepath.Join(built, "config", "crd", "bases"))

	certs, err := os.MkdirTemp(s.stateDir, "keda")
	s.Must(err)
	for name, file := range map[string]string{"ca.crt": certFile, "tls.crt": certFile, "tls.key": keyFile} {
		s.Must(os.Symlink(s.statePath(file), filepath.Join(certs, name)))
	}
	h, err := s.network.addHost()
	s.Must(err)
	operator := &process{
		name: "keda-operator", logPath: filepath.Join(s.logDir, "keda-operator.log"), host: h, readyURL: "http://" + h.ip + ":8081/readyz",
		command: func(string) (*exec.Cmd, error) {
			cmd := exec.Command(filepath.Join(built, "bin", "operator"), "--cert-dir="+certs)
			cmd.Env = []string{"KUBECONFIG=" + s.Kubeconfig, "WATCH_NAMESPACE=" + s.Namespace, "POD_NAMESPACE=" + s.Namespace, "KEDA_CLUSTER_OBJECT_NAMESPACE=" + s.Namespace}
			return cmd, nil
		},
	}
	s.t.Cleanup(func() {
		// Only the operator takes its finalizers off.
		s.Kubectl("delete", "scaledobjects", "--all")
		s.Must(operator.stop(syscall.SIGKILL))
	})
	s.Must(startAll(s.ctx, operator))
}
