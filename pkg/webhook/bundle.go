package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	admissionapply "k8s.io/client-go/applyconfigurations/admissionregistration/v1"
	admissioninformers "k8s.io/client-go/informers/admissionregistration/v1"
	admissionclient "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	admissionlisters "k8s.io/client-go/listers/admissionregistration/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	kubeclient "knative.dev/pkg/client/injection/kube/client"
	"knative.dev/pkg/controller"
	secretinformer "knative.dev/pkg/injection/clients/namespacedkube/informers/core/v1/secret"
	"knative.dev/pkg/logging"
	"knative.dev/pkg/reconciler"
	"knative.dev/pkg/system"
	certresources "knative.dev/pkg/webhook/certificates/resources"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/election"
)

// bundler copies the CA's certificate from the Secret to the webhook's configuration. Knative's own
// reconcilers would also rewrite the rules and add an owner.
type bundler struct {
	reconciler.LeaderAwareFuncs
	client         admissionclient.MutatingWebhookConfigurationInterface
	configurations admissionlisters.MutatingWebhookConfigurationLister
	secrets        corelisters.SecretNamespaceLister
}

func newBundleController(ctx context.Context, configurations admissioninformers.MutatingWebhookConfigurationInformer) *controller.Impl {
	logger, secrets := logging.FromContext(ctx), secretinformer.Get(ctx)
	impl := controller.NewContext(ctx, &bundler{
		client:         kubeclient.Get(ctx).AdmissionregistrationV1().MutatingWebhookConfigurations(),
		configurations: configurations.Lister(),
		secrets:        secrets.Lister().Secrets(system.Namespace()),
	}, controller.ControllerOptions{WorkQueueName: "WebhookBundle", Logger: logger})
	for _, informer := range []cache.SharedIndexInformer{secrets.Informer(), configurations.Informer()} {
		if _, err := informer.AddEventHandler(controller.HandleAll(impl.EnqueueSentinel(election.Key))); err != nil {
			logger.Fatalf("Cannot add an event handler: %v", err)
		}
	}
	return impl
}

func (b *bundler) Reconcile(ctx context.Context, key string) error {
	if !b.IsLeaderFor(election.Key) {
		return controller.NewSkipKey(key)
	}
	secret, errSecret := b.secrets.Get(guard.WebhookName)
	configuration, errConfiguration := b.configurations.Get(guard.WebhookName)
	// The checker tells of what is missing.
	if errSecret != nil || errConfiguration != nil || len(secret.Data[certresources.CACert]) == 0 {
		return nil
	}

	ca, change := secret.Data[certresources.CACert], &admissionapply.MutatingWebhookConfigurationApplyConfiguration{}
	for _, webhook := range configuration.Webhooks {
		if !bytes.Equal(webhook.ClientConfig.CABundle, ca) {
			change.WithWebhooks(admissionapply.MutatingWebhook().WithName(webhook.Name).
				WithClientConfig(admissionapply.WebhookClientConfig().WithCABundle(ca...)))
		}
	}
	if len(change.Webhooks) == 0 {
		return nil
	}
	patch, err := json.Marshal(change)
	if err != nil {
		return err
	}
	if _, err := b.client.Patch(ctx, guard.WebhookName, types.StrategicMergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("set the CA bundle of MutatingWebhookConfiguration %s: %w", guard.WebhookName, err)
	}
	return nil
}
