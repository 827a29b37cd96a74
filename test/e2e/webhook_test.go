//go:build e2e

package e2e

import (
	"bytes"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certresources "knative.dev/pkg/webhook/certificates/resources"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func TestAPodOfAHealthyRevisionIsUnchanged(t *testing.T) {
	s := cluster.Parallel(t)
	rev := s.Service("app").Deploy(rig.MinScale(1))
	rev.WaitReady()
	made, template := rev.WaitReadyPods(1)[0], rev.Deployment().Spec.Template

	// Without the label, the API server does not call the webhook.
	admit := func(withWebhook bool) *corev1.Pod {
		pod := &corev1.Pod{ObjectMeta: *made.ObjectMeta.DeepCopy(), Spec: *template.Spec.DeepCopy()}
		pod.Name, pod.ResourceVersion, pod.ManagedFields = "", "", nil
		pod.Spec.AutomountServiceAccountToken = new(bool) // That volume has a random name.
		if !withWebhook {
			delete(pod.Labels, serving.RevisionUID)
		}
		pod, err := s.Kube.CoreV1().Pods(s.Namespace).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		s.Must(err)
		delete(pod.Labels, serving.RevisionUID)
		pod.Name, pod.UID, pod.CreationTimestamp, pod.ManagedFields = "", "", metav1.Time{}, nil
		return pod
	}
	if diff := cmp.Diff(admit(false), admit(true)); diff != "" {
		t.Errorf("(-without the webhook +with it):\n%s", diff)
	}
	if made.GenerateName != made.OwnerReferences[0].Name+"-" || !cmp.Equal(made.Spec.Affinity, template.Spec.Affinity) {
		t.Errorf("The ReplicaSet's pod %s was changed: %v", made.Name, made.Spec.Affinity)
	}
	if !regexp.MustCompile(`kn_webhook_handler_duration_seconds_count\{.*"Pod"`).MatchString(s.GuardMetrics()) {
		t.Error("The webhook has not seen a pod")
	}
}

func mustDeploy(s *rig.SerialScenario, name string) {
	rev := s.Service(name).Deploy(rig.MinScale(1))
	rev.WaitReady()
	rev.MustServe()
}

// waitTold waits until the leader's metric and the Lease have a state of the webhook.
func waitTold(s *rig.SerialScenario, leader *rig.Guard, state guard.WebhookState) {
	value := map[guard.WebhookState]string{guard.WebhookReachable: "1", guard.WebhookUnreachable: "0"}[state]
	metric := regexp.MustCompile(`(?m)^kn_revision_guard_webhook_reachable\S* ` + value + `$`)
	s.Eventually("the webhook is said to be "+string(state), func() bool {
		noted := s.Kubectl("get", "lease", guard.LeaseName, "--namespace", rig.SystemNamespace, "-o", `jsonpath={.metadata.annotations.revisionguard\.dev/webhook}`)
		return noted == string(state) && metric.MatchString(leader.Metrics())
	})
}

func TestServicesDeployWhileTheWebhookIsCutOff(t *testing.T) {
	s := cluster.Serial(t)
	g := s.Guard(0)
	waitTold(s, g, guard.WebhookReachable)

	s.RouteWebhook(rig.Hung)
	mustDeploy(s, "hung")
	s.RouteWebhook(rig.Unreachable)
	mustDeploy(s, "unreachable")
	waitTold(s, g, guard.WebhookUnreachable)
	mustHaveLogged(t, g, "does not reach the webhook", "port 8443")
	plugin(t, s.Scenario, "status", "-o", "json").prints(`"webhook": "unreachable"`).warns("does not reach the guard's webhook")

	s.RouteWebhook(rig.ToReadyReplicas)
	waitTold(s, g, guard.WebhookReachable)
	plugin(t, s.Scenario, "status", "-o", "json").prints(`"webhook": "reachable"`).omits("warning")
}

func TestServicesDeployWhileReplicasComeAndGo(t *testing.T) {
	s := cluster.Serial(t)
	first, second := s.Guard(0), s.Guard(1)

	first.Kill()
	if s.WebhookAnswers() {
		t.Fatal("A dead guard answers")
	}
	mustDeploy(s, "dead")
	s.Eventually("status tells of it", func() bool {
		return strings.Contains(outputOf(t, s.Command(t.Context(), "kn-revision-guard", "status", "-o", "json")), `"controller": "not-running"`)
	})

	// A replica whose caches cannot fill answers within the timeout all the same.
	listPods := make(chan struct{})
	s.InterceptAll(func(c rig.Call) rig.Verdict {
		if c.Replica == 1 && c.Resource == "pods" {
			select {
			case <-listPods:
			case <-t.Context().Done():
			}
		}
		return rig.Verdict{}
	})
	second.Launch()
	s.RouteWebhook(rig.ToReplica(1))
	s.WaitWebhook()
	mustDeploy(s, "starting")
	if status, _ := second.Probe(8080, "/readiness"); status != 0 {
		t.Fatalf("The replica is past its start: its probe answers %d", status)
	}
	close(listPods)
	second.Start()
	first.Start()

	s.RouteWebhook(rig.ToReadyReplicas)
	second.Freeze()
	mustDeploy(s, "frozen")
	s.WaitWebhook()
	second.Thaw()

	// The API server's open connection must not keep a replica from ending.
	s.RouteWebhook(rig.ToReplica(1))
	s.WaitWebhook()
	second.Stop()
	if code := second.ExitCode(); code != 0 {
		t.Errorf("The exit code is %d", code)
	}
}

func TestTheWebhooksCertificateIsRenewed(t *testing.T) {
	s := cluster.Serial(t)
	s.Guard(1).Start()
	secrets := s.Kube.CoreV1().Secrets(rig.SystemNamespace)
	read := func() (*corev1.Secret, *admissionv1.MutatingWebhookConfiguration) {
		secret, err := secrets.Get(t.Context(), guard.WebhookName, metav1.GetOptions{})
		s.Must(err)
		configuration, err := s.Kube.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(t.Context(), guard.WebhookName, metav1.GetOptions{})
		s.Must(err)
		return secret, configuration
	}
	secret, before := read()

	key, certificate, expiring, err := certresources.CreateCerts(t.Context(), guard.WebhookName, rig.SystemNamespace, time.Now().Add(time.Hour))
	s.Must(err)
	secret.Data = map[string][]byte{certresources.ServerKey: key, certresources.ServerCert: certificate, certresources.CACert: expiring}
	rev := s.Service("app").Submit(rig.MinScale(3))
	_, err = secrets.Update(t.Context(), secret, metav1.UpdateOptions{})
	s.Must(err)

	var after *admissionv1.MutatingWebhookConfiguration
	s.Eventually("the configuration has a renewed CA", func() bool {
		secret, after = read()
		ca := secret.Data[certresources.CACert]
		return !bytes.Equal(ca, expiring) && bytes.Equal(ca, after.Webhooks[0].ClientConfig.CABundle)
	})
	for replica := range 2 {
		s.RouteWebhook(rig.ToReplica(replica))
		s.WaitWebhook()
	}
	rev.WaitReadyPods(3)

	before.Webhooks[0].ClientConfig.CABundle = after.Webhooks[0].ClientConfig.CABundle
	if diff := cmp.Diff(before.Webhooks, after.Webhooks); diff != "" || len(after.OwnerReferences) > 0 {
		t.Errorf("More than the CA bundle has changed. The owners are %v.\n%s", after.OwnerReferences, diff)
	}
	s.Kubectl("apply", "--namespace", rig.SystemNamespace, "-f", "config/300-webhook.yaml")
	if secretNow, now := read(); !cmp.Equal(secretNow.Data, secret.Data) || !cmp.Equal(now.Webhooks, after.Webhooks) {
		t.Error("Applying the manifests again has changed the certificate or the CA bundle")
	}
	if leases := s.Kubectl("get", "leases", "--namespace", rig.SystemNamespace, "-o", "name"); strings.Count(leases, guard.Component) != 1 {
		t.Errorf("The guard has more than one Lease:\n%s", leases)
	}
}
