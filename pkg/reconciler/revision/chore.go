package revision

import (
	"context"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"
	"knative.dev/pkg/logging"
	"knative.dev/pkg/logging/logkey"
	pkgreconciler "knative.dev/pkg/reconciler"
)

const choreErrorDelay = 5 * time.Second

// A chore is work that no hold may wait for. It has its own queue, one worker and a pace.
type chore struct {
	// queue has no pointer to a memory, since it keeps delayed items alive after it has given them out.
	queue workqueue.TypedDelayingInterface[identity]
	pace  *rate.Limiter
}

func newChore(perSecond int) *chore {
	return &chore{
		queue: workqueue.NewTypedDelayingQueue[identity](),
		pace:  rate.NewLimiter(rate.Limit(perSecond), perSecond),
	}
}

func (c *chore) run(ctx context.Context, all *memories, do func(context.Context, *memory) error) {
	context.AfterFunc(ctx, c.queue.ShutDown)
	for {
		id, shutDown := c.queue.Get()
		if shutDown {
			return
		}
		if m := all.find(id); m != nil {
			turn, cancel := context.WithTimeout(ctx, pkgreconciler.DefaultTimeout)
			if err := do(turn, m); err != nil && ctx.Err() == nil {
				logging.FromContext(ctx).Warnw("Background work failed", zap.Stringer(logkey.Key, id.key), zap.Error(withAdvice(err)))
				c.queue.AddAfter(id, choreErrorDelay)
			}
			cancel()
		}
		c.queue.Done(id)
	}
}
