package webhook

import (
	"encoding/json"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"revisionguard.dev/revision-guard/pkg/internal/pacing"
)

func podJSON(t *testing.T, prefix, owner, spec string) []byte {
	t.Helper()
	pod, err := yaml.YAMLToJSON([]byte(`{metadata: {generateName: ` + prefix + `, ownerReferences: [` + owner + `], labels: {pod-template-hash: 5b4, ` +
		`serving.knative.dev/revision: app-00001, serving.knative.dev/revisionUID: uid}}, spec: {fieldOfTheFuture: 1, ` + spec + `}}`))
	if err != nil {
		t.Fatal(err)
	}
	return pod
}

func creating(pod []byte) *admissionv1.AdmissionRequest {
	return &admissionv1.AdmissionRequest{
		Operation: admissionv1.Create, Kind: metav1.GroupVersionKind{Kind: "Pod"}, Namespace: "shop", Object: runtime.RawExtension{Raw: pod},
	}
}

func TestAdmit(t *testing.T) {
	const (
		plain, last  = "app-00001-deployment-5b4-", "app-00001-deployment-zzzzz222222222-"
		replicaSet   = "{apiVersion: apps/v1, kind: ReplicaSet, controller: true}"
		ours, theirs = "{name: revisionguard.dev/backoff}", "{name: kueue.x-k8s.io/admission}"
		notBad       = "matchFields: [{key: metadata.name, operator: NotIn, values: [bad]}]"
		gpu          = "matchExpressions: [{key: gpu, operator: Exists}]"
	)
	required := func(term string) string {
		return "requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{" + term + "}]}"
	}
	gate, steer := pacing.Treatment{Gate: true, Avoid: []string{"bad"}}, pacing.Treatment{Avoid: []string{"bad"}}

	// With no wantName, the answer must have no patch at all.
	for name, tc := range map[string]struct {
		treatment                       pacing.Treatment
		owner, spec, wantName, wantSpec string
	}{
		"no treatment leaves a pod alone":        {owner: replicaSet, spec: "affinity: {}"},
		"so does having a node":                  {treatment: gate, owner: replicaSet, spec: "nodeName: a"},
		"so does having no owner":                {treatment: gate},
		"so does an owner that does not control": {treatment: gate, owner: "{apiVersion: apps/v1, kind: ReplicaSet}"},
		"so does another kind of owner":          {treatment: gate, owner: "{apiVersion: batch/v1, kind: Job, controller: true}"},
		"a pod is not gated twice":               {treatment: gate, owner: replicaSet, spec: "schedulingGates: [" + ours + "]"},
		"nor steered twice":                      {treatment: steer, owner: replicaSet, spec: "affinity: {nodeAffinity: {" + required(notBad) + "}}"},

		"a gated pod is renamed, and not steered": {gate, replicaSet, "", last, "schedulingGates: [" + ours + "]"},
		"the gates of others stay":                {gate, replicaSet, "schedulingGates: [" + theirs + "]", last, "schedulingGates: [" + theirs + "," + ours + "]"},
		"a pod with no affinity is steered":       {steer, replicaSet, "", plain, "affinity: {nodeAffinity: {" + required(notBad) + "}}"},
		"other affinities stay":                   {steer, replicaSet, "affinity: {future: 1}", plain, "affinity: {future: 1, nodeAffinity: {" + required(notBad) + "}}"},
		"its own node affinity stays": {
			steer, replicaSet, "affinity: {nodeAffinity: {future: 1, " + required(gpu) + "}}",
			plain, "affinity: {nodeAffinity: {future: 1, " + required(gpu+","+notBad) + "}}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			a := &admitter{now: func() time.Time { return time.Unix(0, 0) }, advise: func(namespace, revision string, uid types.UID) pacing.Treatment {
				if namespace != "shop" || revision != "app-00001" || uid != "uid" {
					t.Errorf("It asks about %s/%s with the UID %s", namespace, revision, uid)
				}
				return tc.treatment
			}}
			pod := podJSON(t, plain, tc.owner, tc.spec)
			response := a.Admit(t.Context(), creating(pod))
			if tc.wantName == "" {
				if diff := cmp.Diff(&admissionv1.AdmissionResponse{Allowed: true}, response); diff != "" {
					t.Errorf("(-want +got):\n%s", diff)
				}
				return
			}
			var patch jsonpatch.Patch
			if err := json.Unmarshal(response.Patch, &patch); err != nil || !response.Allowed || response.PatchType == nil {
				t.Fatalf("The answer is %v: %v", response, err)
			}
			want := podJSON(t, tc.wantName, tc.owner, tc.wantSpec)
			if got, err := patch.Apply(pod); err != nil || !jsonpatch.Equal(got, want) {
				t.Errorf("The pod is\n%s, %v; want\n%s", got, err, want)
			}
		})
	}
}

func TestWhatCannotBeReadIsAdmitted(t *testing.T) {
	for _, request := range []*admissionv1.AdmissionRequest{
		creating([]byte(`{"spec":[]}`)),
		creating(nil),
		{Operation: admissionv1.Create, Kind: metav1.GroupVersionKind{Kind: "Lease"}, Name: probeName},
	} {
		if diff := cmp.Diff(&admissionv1.AdmissionResponse{Allowed: true}, (&admitter{}).Admit(t.Context(), request)); diff != "" {
			t.Errorf("For %s (-want +got):\n%s", request.Object.Raw, diff)
		}
	}
}
