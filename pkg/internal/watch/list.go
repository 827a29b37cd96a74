package watch

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"knative.dev/pkg/controller"
)

const pageSize = 250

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
	options := metav1.ListOptions{LabelSelector: selector, Limit: pageSize}
	for {
		page, err := c.List(ctx, options)
		if err != nil {
			return nil, err
		}
		err = meta.EachListItem(page, func(item runtime.Object) error {
			if object, ok := item.(Object); ok {
				all.Items = append(all.Items, markListed(trim(object)))
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		listMeta, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		all.ResourceVersion = listMeta.GetResourceVersion()
		if options.Continue = listMeta.GetContinue(); options.Continue == "" {
			return all, nil
		}
	}
}
