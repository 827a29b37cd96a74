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
	queue workqueue.TypedDelayingInterface[*memory]
	pace  *rate.Limiter
}

func newChore(perSecond int) *chore {
	return &chore{
		queue: workqueue.NewTypedDelayingQueue[*memory](),
		pace:  rate.NewLimiter(rate.Limit(perSecond), perSecond),
	}
}

func (c *chore) run(ctx context.Context, do func(context.Context, *memory) error) {
	context.AfterFunc(ctx, c.queue.ShutDown)
	for {
		m, shutDown := c.queue.Get()
		if shutDown {
			return
		}
		turn, cancel := context.WithTimeout(ctx, pkgreconciler.DefaultTimeout)
		if err := do(turn, m); err != nil && ctx.Err() == nil {
			logging.FromContext(ctx).Warnw("Background work failed", zap.Stringer(logkey.Key, m.key), zap.Error(withAdvice(err)))
			c.queue.AddAfter(m, choreErrorDelay)
		}
		cancel()
		c.queue.Done(m)
	}
}
