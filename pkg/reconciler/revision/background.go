package revision

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"
	pkgreconciler "knative.dev/pkg/reconciler"

	"revisionguard.dev/revision-guard/pkg/internal/feed"
)

// background is a reconciler for work that no hold may wait for.
type background struct {
	dependencies
	// sync gets a revision with no UID once that is deleted.
	sync func(context.Context, feed.Revision) error
}

func (d dependencies) inBackground(ctx context.Context, name string, sync func(context.Context, feed.Revision) error) *controller.Impl {
	return controller.NewContext(ctx, background{d, sync}, controller.ControllerOptions{
		WorkQueueName: name, Logger: logging.FromContext(ctx).Named(name), Concurrency: 1,
		RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[any](5*time.Second, time.Minute),
	})
}

func (b background) Reconcile(ctx context.Context, key string) error {
	name, err := cache.ParseObjectName(key)
	if err != nil {
		return err
	}
	id := feed.Revision{NamespacedName: types.NamespacedName(name)}
	if rev := b.cachedRevision(name.Namespace, name.Name); rev != nil {
		id.UID = rev.UID
	}
	ctx, cancel := context.WithTimeout(ctx, pkgreconciler.DefaultTimeout)
	defer cancel()
	if err := b.sync(ctx, id); err != nil {
		return withAdvice(err)
	}
	// nil would log a line each time.
	return controller.NewSkipKey(key)
}
