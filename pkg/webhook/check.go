package webhook

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.uber.org/zap"
	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	admissionlisters "k8s.io/client-go/listers/admissionregistration/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	kubeclient "knative.dev/pkg/client/injection/kube/client"
	"knative.dev/pkg/controller"
	secretinformer "knative.dev/pkg/injection/clients/namespacedkube/informers/core/v1/secret"
	"knative.dev/pkg/logging"
	"knative.dev/pkg/reconciler"
	"knative.dev/pkg/system"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/election"
)

const (
	checkPeriod  = 5 * time.Second
	checkTimeout = 10 * time.Second
	// maxMisses in a row outlast a new certificate, and a new pod's way into the Service.
	maxMisses = 3

	probeName = guard.WebhookName + "-probe"
)

// checker finds out whether the API server reaches the webhook, and tells the log, a metric and the Lease.
type checker struct {
	reconciler.LeaderAwareFuncs
	logger         *zap.SugaredLogger
	leases         coordinationclient.LeaseInterface
	configurations admissionlisters.MutatingWebhookConfigurationLister
	secrets        corelisters.SecretNamespaceLister

	// misses counts the probes in a row that got no answer. Only the one worker uses it.
	misses int
	// state is nil on a standby, and until enough probes have been made.
	state atomic.Pointer[guard.WebhookState]
}

func (c *checker) newController(ctx context.Context, configurations admissionlisters.MutatingWebhookConfigurationLister) *controller.Impl {
	c.logger, c.configurations = logging.FromContext(ctx), configurations
	c.leases = kubeclient.Get(ctx).CoordinationV1().Leases(system.Namespace())
	c.secrets = secretinformer.Get(ctx).Lister().Secrets(system.Namespace())
	if _, err := otel.GetMeterProvider().Meter("revisionguard.dev/revision-guard").Int64ObservableGauge("kn.revision_guard.webhook.reachable",
		metric.WithDescription("1 if the API server reaches the webhook, else 0"), metric.WithInt64Callback(c.observe)); err != nil {
		c.logger.Fatalf("Cannot set up metrics: %v", err)
	}
	return controller.NewContext(ctx, c, controller.ControllerOptions{WorkQueueName: "WebhookCheck", Logger: c.logger})
}

func (c *checker) Reconcile(ctx context.Context, key string) error {
	if !c.IsLeaderFor(election.Key) {
		c.misses = 0
		c.state.Store(nil)
		return controller.NewSkipKey(key)
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	// An error says nothing of the webhook: the API server never passes one of its errors on.
	if answered, err := probe(ctx, c.leases); err != nil {
		c.logger.Warnf("Cannot check the webhook: %v", err)
	} else if err := c.publish(ctx, c.record(answered)); err != nil {
		c.logger.Warnf("Cannot note the webhook's state on the Lease: %v", err)
	}
	return controller.NewRequeueAfter(checkPeriod)
}

// record counts one probe, and logs a change of state.
func (c *checker) record(answered bool) guard.WebhookState {
	if answered {
		if c.current() != guard.WebhookReachable {
			c.logger.Info("The API server reaches the webhook")
		}
		c.misses = 0
		c.state.Store(ptr.To(guard.WebhookReachable))
	} else if c.misses++; c.misses == maxMisses {
		c.state.Store(ptr.To(guard.WebhookUnreachable))
		c.logger.Errorf("The API server does not reach the webhook, so pods are neither steered nor paced. %s", c.fix())
	}
	return c.current()
}

func (c *checker) current() guard.WebhookState { return ptr.Deref(c.state.Load(), "") }

func (c *checker) unreachable() bool { return c.current() == guard.WebhookUnreachable }

func (c *checker) fix() string {
	if _, err := c.configurations.Get(guard.WebhookName); err != nil {
		return fmt.Sprintf("MutatingWebhookConfiguration %s is missing: install the guard again", guard.WebhookName)
	}
	if _, err := c.secrets.Get(guard.WebhookName); err != nil {
		return fmt.Sprintf("Secret %s is missing: install the guard again", guard.WebhookName)
	}
	return fmt.Sprintf("Check that Service %s has endpoints, and that firewalls and NetworkPolicies let the API server in on port %d", guard.WebhookName, Port)
}

// publish writes the state on the Lease, which everyone may read. What the last leader found stays
// until this one knows better.
func (c *checker) publish(ctx context.Context, state guard.WebhookState) error {
	if state == "" {
		return nil
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		lease, err := c.leases.Get(ctx, guard.LeaseName, metav1.GetOptions{})
		if err != nil || lease.Annotations[guard.WebhookAnnotation] == string(state) {
			return err
		}
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, guard.WebhookAnnotation, string(state))
		_, err = c.leases.Update(ctx, lease, metav1.UpdateOptions{})
		return err
	})
}

// observe gives no value on a standby, or before the state is known.
func (c *checker) observe(_ context.Context, o metric.Int64Observer) error {
	switch c.current() {
	case guard.WebhookReachable:
		o.Observe(1)
	case guard.WebhookUnreachable:
		o.Observe(0)
	}
	return nil
}

// probeAnswer marks a probe. The API server ignores a webhook that fails, so only a change shows an answer.
var probeAnswer = []jsonpatch.Operation{jsonpatch.NewOperation("add", "/spec", coordinationv1.LeaseSpec{HolderIdentity: ptr.To(guard.WebhookName)})}

// probe reports whether the API server reaches the webhook. It creates a Lease in a dry run, which
// takes the same way as a pod, stores nothing and needs no further right.
func probe(ctx context.Context, leases coordinationclient.LeaseInterface) (bool, error) {
	lease, err := leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name: probeName, Labels: map[string]string{serving.RevisionUID: probeName},
	}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return false, err
	}
	return ptr.Deref(lease.Spec.HolderIdentity, "") == guard.WebhookName, nil
}

func isProbe(request *admissionv1.AdmissionRequest) bool {
	return request.Kind.Kind == "Lease" && request.Name == probeName && ptr.Deref(request.DryRun, false)
}
