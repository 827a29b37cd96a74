//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

var dryRunPatch = metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}

func clientWithTheGuardsToken(s *rig.Scenario) kubernetes.Interface {
	config, err := clientcmd.BuildConfigFromFlags("", s.KubeconfigFor(rig.SystemNamespace, guard.Component))
	s.Must(err)
	config.QPS = -1
	return kubernetes.NewForConfigOrDie(config)
}

// mustBeRuled sends a patch, given as YAML. With no refusal to expect, it must pass.
func mustBeRuled(t *testing.T, what, patch, refusal string, send func(patch []byte) error) {
	t.Helper()
	body, err := yaml.YAMLToJSON([]byte(patch))
	must(t, err)
	if err := send(body); (err != nil) != (refusal != "") || err != nil && !strings.Contains(err.Error(), refusal) {
		t.Errorf("To %s gives %v, want %q", what, err, refusal)
	}
}

func TestTheGuardsTokenOnlyOpensAndSteersPods(t *testing.T) {
	s := cluster.Parallel(t)
	const (
		ours, theirs = "{name: " + guard.SchedulingGate + "}", "{name: kueue.x-k8s.io/admission}"
		gpu          = "matchExpressions: [{key: gpu, operator: Exists}]"
		notA, notB   = "{key: metadata.name, operator: NotIn, values: [a]}", "{key: metadata.name, operator: NotIn, values: [b]}"
		open         = "schedulingGates: [{$patch: delete, name: " + guard.SchedulingGate + "}]"
	)
	terms := func(terms string) string {
		return "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" + terms + "]}}}"
	}
	for name, spec := range map[string]string{
		"plain":  "schedulingGates: [" + ours + "]",
		"picky":  "schedulingGates: [" + theirs + "," + ours + "], " + terms("{"+gpu+", matchFields: ["+notA+"]}, {}"),
		"queued": "schedulingGates: [" + theirs + "]",
	} {
		s.Apply(fmt.Sprintf("# A pod\n{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: a}}, spec: {containers: [{name: c, image: a}], %s}}", name, spec))
	}

	pods := clientWithTheGuardsToken(s).CoreV1().Pods(s.Namespace)
	for _, tc := range []struct{ what, pod, patch, refusal string }{
		{"open its gate", "plain", "spec: {" + open + "}", ""},
		{"open and steer", "plain", "spec: {" + open + "," + terms("{matchFields: ["+notA+"]}") + "}", ""},
		{"open and steer beside others", "picky", "spec: {" + open + "," + terms("{"+gpu+", matchFields: ["+notA+","+notB+"]}, {}") + "}", ""},
		{"open a gate that is open", "queued", "spec: {" + open + "}", ""},
		{"change the image", "plain", "spec: {" + open + ", containers: [{name: c, image: b}]}", "nothing in a pod's spec"},
		{"add a toleration", "plain", "spec: {tolerations: [{operator: Exists}, {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}, " +
			"{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}]}", "nothing in a pod's spec"},
		{"set a deadline", "queued", "spec: {activeDeadlineSeconds: 1}", "nothing in a pod's spec"},
		{"select a node", "plain", "spec: {nodeSelector: {a: b}}", "nothing in a pod's spec"},
		{"change a label", "plain", "metadata: {labels: {app: b}}", "a pod's metadata"},
		{"remove the labels", "plain", "metadata: {labels: null}", "a pod's metadata"},
		{"add a finalizer", "plain", "metadata: {finalizers: [a.dev/b]}", "a pod's metadata"},
		{"open another's gate", "picky", "spec: {schedulingGates: null}", "no gate but its own"},
		{"steer another's pod", "queued", "spec: {" + terms("{matchFields: ["+notA+"]}") + "}", "only a pod that has its gate"},
		{"pick the node", "plain", "spec: {" + terms("{matchFields: [{key: metadata.name, operator: In, values: [a]}]}") + "}", "only to rule out nodes"},
		{"prefer a node", "plain", "spec: {affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {" + gpu + "}}]}}}", "only to rule out nodes"},
		{"loosen a term", "picky", "spec: {" + terms("{"+gpu+"}, {}") + "}", "only additions are allowed"},
		{"fill an empty term", "picky", "spec: {" + terms("{"+gpu+", matchFields: ["+notA+"]}, {matchFields: ["+notA+"]}") + "}", "only additions are allowed"},
		{"drop the affinity", "picky", "spec: {affinity: null}", "no additions/deletions"},
	} {
		mustBeRuled(t, tc.what, tc.patch, tc.refusal, func(patch []byte) error {
			_, err := pods.Patch(t.Context(), tc.pod, types.StrategicMergePatchType, patch, dryRunPatch)
			return err
		})
	}
	s.Kubectl("label", "pod", "plain", "others=may")
	s.Kubectl("delete", "pods", "--all")
}

func TestTheGuardsTokenCannotWidenItsWebhook(t *testing.T) {
	s := cluster.Parallel(t)
	client := clientWithTheGuardsToken(s)
	configurations := client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	const onlyTheBundle = "nothing in its webhook but the CA bundle"
	for _, tc := range []struct{ what, patch, refusal string }{
		{"set the CA bundle", "[{op: add, path: /webhooks/0/clientConfig/caBundle, value: YQ==}]", ""},
		{"match all pods", "[{op: remove, path: /webhooks/0/objectSelector}]", onlyTheBundle},
		{"match Secrets", "[{op: add, path: /webhooks/0/rules/0/resources/-, value: secrets}]", onlyTheBundle},
		{"fail closed", "[{op: replace, path: /webhooks/0/failurePolicy, value: Fail}]", onlyTheBundle},
		{"add a condition", "[{op: add, path: /webhooks/0/matchConditions, value: [{name: a, expression: 'false'}]}]", onlyTheBundle},
		{"call another Service", "[{op: replace, path: /webhooks/0/clientConfig/service/name, value: other}]", onlyTheBundle},
		{"add a webhook", "[{op: copy, from: /webhooks/0, path: /webhooks/-}, {op: replace, path: /webhooks/1/name, value: b.revisionguard.dev}]", "neither add nor remove"},
		{"remove the webhook", "[{op: remove, path: /webhooks}]", "neither add nor remove"},
		{"hide from an uninstall", "[{op: remove, path: /metadata/labels}]", "the metadata"},
	} {
		mustBeRuled(t, tc.what, tc.patch, tc.refusal, func(patch []byte) error {
			_, err := configurations.Patch(t.Context(), guard.WebhookName, types.JSONPatchType, patch, dryRunPatch)
			return err
		})
	}

	if _, err := configurations.Patch(t.Context(), "webhook.serving.knative.dev", types.MergePatchType, []byte("{}"), dryRunPatch); !apierrors.IsForbidden(err) {
		t.Errorf("To patch Knative's webhook gives %v", err)
	}
	if _, err := client.CoreV1().Secrets(rig.SystemNamespace).List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("To list all Secrets of its namespace gives %v", err)
	}
	if warnings := s.Kubectl("get", "validatingadmissionpolicies", "revision-guard-pods", "revision-guard-webhook", "-o", "jsonpath={..expressionWarnings}"); warnings != "" {
		t.Errorf("The policies do not pass the type check: %s", warnings)
	}
}
