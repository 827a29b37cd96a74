package webhook

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/informers"
	admissioninformers "k8s.io/client-go/informers/admissionregistration/v1"
	kubeclient "knative.dev/pkg/client/injection/kube/client"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection"
	namespacedfactory "knative.dev/pkg/injection/clients/namespacedkube/informers/factory"
	"knative.dev/pkg/system"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// Knative's server and certificates take their Secret informer from this factory, and would list every
// Secret of the namespace. An imported package registers first, so this replaces Knative's factory.
func init() {
	injection.Default.RegisterInformerFactory(func(ctx context.Context) context.Context {
		return context.WithValue(ctx, namespacedfactory.Key{}, newFactory(ctx))
	})
}

// newFactory makes informers that watch only the object with the webhook's name, as RBAC demands.
func newFactory(ctx context.Context) informers.SharedInformerFactory {
	return informers.NewSharedInformerFactoryWithOptions(kubeclient.Get(ctx), controller.GetResyncPeriod(ctx),
		informers.WithNamespace(system.Namespace()),
		informers.WithTweakListOptions(func(options *metav1.ListOptions) {
			options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, guard.WebhookName).String()
		}))
}

func watchConfiguration(ctx context.Context) admissioninformers.MutatingWebhookConfigurationInformer {
	configurations := newFactory(ctx).Admissionregistration().V1().MutatingWebhookConfigurations()
	go configurations.Informer().RunWithContext(ctx)
	return configurations
}
