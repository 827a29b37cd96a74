package webhook

import (
	"errors"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	admissionlisters "k8s.io/client-go/listers/admissionregistration/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/reconciler"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

func storeOf(t *testing.T, present bool, object runtime.Object) cache.Indexer {
	t.Helper()
	store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{})
	if present {
		if err := store.Add(object); err != nil {
			t.Fatal(err)
		}
	}
	return store
}

func TestCheck(t *testing.T) {
	const namespace = "knative-serving"
	// In checks, + is an answer, - is none, ! is an error of the API server's, and s a round as the standby.
	for name, tc := range map[string]struct {
		checks, missing string
		before, want    guard.WebhookState
		logged          string
	}{
		"one answer is enough":                   {checks: "+", before: guard.WebhookUnreachable, want: guard.WebhookReachable},
		"a new install gets time":                {checks: "--"},
		"an answer starts the count over":        {checks: "--+--", want: guard.WebhookReachable},
		"three misses are told, once":            {checks: "+-----", want: guard.WebhookUnreachable, logged: "port 8443"},
		"an error is no miss":                    {checks: "+!!!", want: guard.WebhookReachable},
		"a new leader keeps the last one's word": {checks: "-", before: guard.WebhookUnreachable, want: guard.WebhookUnreachable},
		"a standby forgets its count":            {checks: "--s-"},
		"a missing Secret is named":              {checks: "---", missing: "Secret", want: guard.WebhookUnreachable, logged: "Secret revision-guard-webhook is missing"},
		"and a missing configuration":            {checks: "---", missing: "configuration", want: guard.WebhookUnreachable, logged: "Configuration revision-guard-webhook is missing"},
	} {
		t.Run(name, func(t *testing.T) {
			client := fake.NewClientset(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
				Namespace: namespace, Name: guard.LeaseName, Annotations: map[string]string{guard.WebhookAnnotation: string(tc.before)},
			}})
			var check rune
			client.PrependReactor("create", "leases", func(clienttesting.Action) (bool, runtime.Object, error) {
				switch check {
				case '+':
					return true, &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{HolderIdentity: ptr.To(guard.WebhookName)}}, nil
				case '-':
					return true, &coordinationv1.Lease{}, nil
				case 's':
					t.Error("The standby checks")
				}
				return true, nil, errors.New("busy")
			})
			core, logs := observer.New(zap.ErrorLevel)
			c := &checker{
				logger: zap.New(core).Sugar(), leases: client.CoordinationV1().Leases(namespace),
				configurations: admissionlisters.NewMutatingWebhookConfigurationLister(storeOf(t, tc.missing != "configuration",
					&admissionregistrationv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: guard.WebhookName}})),
				secrets: corelisters.NewSecretLister(storeOf(t, tc.missing != "Secret",
					&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: guard.WebhookName}})).Secrets(namespace),
			}
			for _, check = range tc.checks {
				if check == 's' {
					c.Demote(reconciler.UniversalBucket())
				} else if err := c.Promote(reconciler.UniversalBucket(), nil); err != nil {
					t.Fatal(err)
				}
				_ = c.Reconcile(t.Context(), "") // It only asks for the next round.
			}

			lease, err := c.leases.Get(t.Context(), guard.LeaseName, metav1.GetOptions{})
			if err != nil || lease.Annotations[guard.WebhookAnnotation] != string(tc.want) {
				t.Errorf("The Lease has %v, %v; want %q", lease.Annotations, err, tc.want)
			}
			if got := logs.All(); len(got) != min(1, len(tc.logged)) || len(got) > 0 && !strings.Contains(got[0].Message, tc.logged) {
				t.Errorf("The errors in the log are %v, want %q", got, tc.logged)
			}
		})
	}
}
