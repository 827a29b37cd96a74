package watch

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	"knative.dev/pkg/controller"
	"knative.dev/serving/pkg/apis/serving"
)

// Pages are small because a whole pod takes 60 KB while it is decoded, and a page of whole Nodes,
// with their lists of images, takes more than thousands of trimmed ones.
var (
	everything  = metav1.ListOptions{Limit: 100}
	ofRevisions = metav1.ListOptions{Limit: 100, LabelSelector: serving.RevisionUID}
	everyNode   = metav1.ListOptions{Limit: 50}
)

type client[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// newInformer returns an informer of what trim makes of each object. An object may be trimmed twice.
func newInformer[List, Object, Trimmed runtime.Object](
	ctx context.Context, c client[List], scope metav1.ListOptions, example Object, trim func(Object) Trimmed,
) cache.SharedIndexInformer {
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			return listTrimmed(ctx, c, scope, trim)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if options.SendInitialEvents != nil {
				// The informer falls back to listTrimmed. In a stream, old failures would pass for new ones.
				return nil, errors.New("this informer lists in pages, and does not stream its list")
			}
			options.LabelSelector = scope.LabelSelector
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
	ctx context.Context, c client[List], scope metav1.ListOptions, trim func(Object) Trimmed,
) (*metainternal.List, error) {
	all := &metainternal.List{}
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := c.List(ctx, options)
		if err == nil {
			all.ResourceVersion, err = meta.NewAccessor().ResourceVersion(page)
		}
		return page, err
	})
	pages.PageBufferSize = 0
	return all, pages.EachListItem(ctx, scope, func(item runtime.Object) error {
		var trimmed runtime.Object = trim(item.(Object))
		if pod, ok := trimmed.(*Pod); ok {
			pod.Listed = true
		}
		all.Items = append(all.Items, trimmed)
		return nil
	})
}

// LiveNodes reads the nodes from the API server, for a decision that no lag of the cache may affect.
func LiveNodes(ctx context.Context, kube kubernetes.Interface) ([]*Node, error) {
	list, err := listTrimmed(ctx, kube.CoreV1().Nodes(), everyNode, trimNode)
	return asNodes(list.Items), err
}
