package webhook

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/logging"
	pkgwebhook "knative.dev/pkg/webhook"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/pacing"
)

// admitter answers the API server. It never denies.
type admitter struct {
	// Knative would otherwise keep requests waiting until it is told that the caches have synced.
	pkgwebhook.StatelessAdmissionImpl
	advise Advisor
	now    func() time.Time
}

func (*admitter) Path() string { return "/pods" }

func (a *admitter) Admit(ctx context.Context, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	response := &admissionv1.AdmissionResponse{Allowed: true}
	patch, err := a.patchFor(request)
	if err == nil && len(patch) > 0 {
		response.Patch, err = json.Marshal(patch)
	}
	if err != nil {
		logging.FromContext(ctx).Warnf("Admitting a pod unchanged: %v", err)
	} else if len(patch) > 0 {
		response.PatchType = ptr.To(admissionv1.PatchTypeJSONPatch)
	}
	return response
}

func (a *admitter) patchFor(request *admissionv1.AdmissionRequest) ([]jsonpatch.Operation, error) {
	if isProbe(request) {
		return probeAnswer, nil
	}
	if request.Operation != admissionv1.Create || request.Kind.Kind != "Pod" {
		return nil, nil
	}
	var pod corev1.Pod
	if err := json.Unmarshal(request.Object.Raw, &pod); err != nil {
		return nil, err
	}
	// Kubernetes refuses a gate on a pod that has a node, and the kubelet an affinity against that node.
	if pod.Spec.NodeName != "" || !controlledByReplicaSet(&pod) {
		return nil, nil
	}
	treatment := a.advise(request.Namespace, pod.Labels[serving.RevisionLabelKey], types.UID(pod.Labels[serving.RevisionUID]))
	switch {
	case pacing.Gated(&pod):
		return nil, nil
	case treatment.Gate:
		return gate(&pod, a.now()), nil
	default:
		return steer(&pod, treatment.Avoid), nil
	}
}

// controlledByReplicaSet is false for a copy that somebody made to debug, which nothing would replace.
func controlledByReplicaSet(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "ReplicaSet" && owner.APIVersion == appsv1.SchemeGroupVersion.String()
}

func gate(pod *corev1.Pod, now time.Time) []jsonpatch.Operation {
	gates := slices.Concat(pod.Spec.SchedulingGates, []corev1.PodSchedulingGate{{Name: guard.SchedulingGate}})
	return []jsonpatch.Operation{
		jsonpatch.NewOperation("add", "/spec/schedulingGates", gates),
		jsonpatch.NewOperation("add", "/metadata/generateName", pacing.GatedNamePrefix(pod, now)),
	}
}

// steer writes no more than the required terms, so that fields of a newer Kubernetes stay.
func steer(pod *corev1.Pod, nodes []string) []jsonpatch.Operation {
	before := pod.Spec.Affinity
	after := pacing.Steer(before, nodes)
	switch {
	case equality.Semantic.DeepEqual(before, after):
		return nil
	case before == nil:
		return []jsonpatch.Operation{jsonpatch.NewOperation("add", "/spec/affinity", after)}
	case before.NodeAffinity == nil:
		return []jsonpatch.Operation{jsonpatch.NewOperation("add", "/spec/affinity/nodeAffinity", after.NodeAffinity)}
	default:
		return []jsonpatch.Operation{jsonpatch.NewOperation("add",
			"/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution",
			after.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution)}
	}
}
