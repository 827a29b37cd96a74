package cli

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

func TestStatusTellsOfAnUnreachableWebhook(t *testing.T) {
	w := newWorld(t)
	note := func(state guard.WebhookState, renewed time.Time) {
		leases := w.kube.CoordinationV1().Leases(system)
		lease, err := leases.Get(t.Context(), guard.LeaseName, metav1.GetOptions{})
		w.must(err)
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, guard.WebhookAnnotation, string(state))
		lease.Spec.RenewTime.Time = renewed
		_, err = leases.Update(t.Context(), lease, metav1.UpdateOptions{})
		w.must(err)
	}
	w.run("status", "-o", "json").ok("!webhook")

	note(guard.WebhookReachable, now())
	w.run("status", "-o", "json").ok(`"webhook": "reachable"`, "!does not reach")

	note(guard.WebhookUnreachable, now())
	w.run("status").ok("warning: the API server does not reach the guard's webhook", "kubectl -n knative-serving logs", "| grep webhook")
	w.run("status", "-o", "json").ok(`"webhook": "unreachable"`)

	// The word of a controller that has ended is not news.
	note(guard.WebhookReachable, start.Add(-time.Hour))
	w.run("status", "-o", "json").ok("not-running", "!webhook")
}
