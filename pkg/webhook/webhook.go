// Package webhook gates or steers each new pod of a revision, as an Advisor says. Every replica serves
// it. The leader also keeps its certificate current, and checks that the API server reaches it.
package webhook

import (
	"context"
	"time"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	kubeclient "knative.dev/pkg/client/injection/kube/client"
	"knative.dev/pkg/configmap"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection"
	secretinformer "knative.dev/pkg/injection/clients/namespacedkube/informers/core/v1/secret"
	namespacedfactory "knative.dev/pkg/injection/clients/namespacedkube/informers/factory"
	"knative.dev/pkg/logging"
	"knative.dev/pkg/system"
	pkgwebhook "knative.dev/pkg/webhook"
	"knative.dev/pkg/webhook/certificates"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/election"
	"revisionguard.dev/revision-guard/pkg/internal/pacing"
)

const (
	// Port is that of Knative's own webhook, so firewalls already allow it.
	Port = 8443
	// gracePeriod is short because caches stop at SIGTERM, and only a closed connection sends the API
	// server to the other replica. The pod's preStop sleep has taken it out of the Service by then.
	gracePeriod = time.Millisecond
)

// Advisor says what to do with a new pod of a revision. The pod's creation waits for it, so it must
// answer from memory, also while the caches are still filling. Any goroutine may call it.
type Advisor func(namespace, revision string, uid types.UID) pacing.Treatment

// Constructor makes the controller that advises the webhook. unreachable reports whether the leader has
// found that the API server does not reach it.
type Constructor func(ctx context.Context, cmw configmap.Watcher, unreachable func() bool) (*controller.Impl, Advisor)

// Beside returns the constructor of that controller, which also runs the webhook under the same Lease.
func Beside(construct Constructor) injection.ControllerConstructor {
	return func(ctx context.Context, cmw configmap.Watcher) *controller.Impl {
		check := &checker{}
		elected, advise := construct(ctx, cmw, check.unreachable)

		ctx = logging.WithLogger(ctx, logging.FromContext(ctx).Named("webhook"))
		ctx = pkgwebhook.WithOptions(ctx, pkgwebhook.Options{
			ServiceName: guard.WebhookName, SecretName: guard.WebhookName, Port: Port, GracePeriod: gracePeriod,
		})
		configurations := newFactory(ctx).Admissionregistration().V1().MutatingWebhookConfigurations()
		go configurations.Informer().RunWithContext(ctx)
		election.Follow(ctx, elected, certificates.NewController(ctx, cmw))
		election.Follow(ctx, elected, newBundleController(ctx, configurations))
		election.Follow(ctx, elected, check.newController(ctx, configurations.Lister()))
		go serve(ctx, advise)
		return elected
	}
}

// serve does not listen until it has read the certificate. A refused connection costs a pod nothing.
func serve(ctx context.Context, advise Advisor) {
	logger := logging.FromContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), secretinformer.Get(ctx).Informer().HasSynced) {
		return
	}
	// Knative's server logs each request twice.
	quiet := logger.WithOptions(zap.IncreaseLevel(max(zap.WarnLevel, logger.Level())))
	server, err := pkgwebhook.New(logging.WithLogger(ctx, quiet), []any{&admitter{advise: advise, now: time.Now}})
	if err == nil {
		err = server.Run(ctx.Done())
	}
	if err != nil {
		logger.Fatalf("Cannot serve the webhook: %v", err)
	}
}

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
