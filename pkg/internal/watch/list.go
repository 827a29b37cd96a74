package watch

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	"knative.dev/pkg/controller"
)

// pageSize is small because a page of whole pods takes 60 KB for each while it is decoded.
const pageSize = 100

type client[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// newInformer returns an informer of what trim makes of each object. An object may be trimmed twice.
func newInformer[List, Object, Trimmed runtime.Object](
	ctx context.Context, c client[List], selector string, example Object, trim func(Object) Trimmed,
) cache.SharedIndexInformer {
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			return listTrimmed(ctx, c, selector, trim)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if options.SendInitialEvents != nil {
				// The informer falls back to listTrimmed. In a stream, old failures would pass for new ones.
				return nil, errors.New("this informer lists in pages, and does not stream its list")
			}
			options.LabelSelector = selector
			return c.Watch(ctx, options)
		},
	}, example, controller.GetResyncPeriod(ctx), cache.Indexers{})

	// This fails only for an informer that has started.
	_ = informer.SetTransform(func(item any) (any, error) {
		if object, ok := item.(Object); ok {
			return trim(object), nil
		}
		return item, nil
	})
	return informer
}

// listTrimmed names no resourceVersion. With the informer's own "0", the API server would ignore
// the limit and send everything at once.
func listTrimmed[List, Object, Trimmed runtime.Object](
	ctx context.Context, c client[List], selector string, trim func(Object) Trimmed,
) (runtime.Object, error) {
	all := &metainternal.List{}
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := c.List(ctx, options)
		if err == nil {
			all.ResourceVersion, err = meta.NewAccessor().ResourceVersion(page)
		}
		return page, err
	})
	pages.PageSize, pages.PageBufferSize = pageSize, 0
	return all, pages.EachListItem(ctx, metav1.ListOptions{LabelSelector: selector}, func(item runtime.Object) error {
		if object, ok := item.(Object); ok {
			all.Items = append(all.Items, markListed(trim(object)))
		}
		return nil
	})
}
