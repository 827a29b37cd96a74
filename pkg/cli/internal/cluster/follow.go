package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
)

const (
	// lookInterval is the least time between two looks. A storm makes hundreds of changes a second.
	lookInterval = 500 * time.Millisecond
	// reconnectDelay is the wait after a watch could not be opened.
	reconnectDelay = time.Second
)

var (
	podResource      = corev1.SchemeGroupVersion.WithResource("pods")
	revisionResource = servingv1.SchemeGroupVersion.WithResource("revisions")
	serviceResource  = servingv1.SchemeGroupVersion.WithResource("services")
)

// ErrSeenEnough is what a look returns to end Follow with no error.
var ErrSeenEnough = errors.New("seen enough")

// A Source is some objects whose changes call for a look.
type Source struct {
	resource schema.GroupVersionResource
	only     metav1.ListOptions
}

// Sources are the published verdicts of a selection, its Revisions and, if asked, its pods. Whatever
// else bears on a verdict shows in one of these.
func (s Selection) Sources(pods bool) []Source {
	own, family := metav1.ListOptions{LabelSelector: s.labels}, metav1.ListOptions{}
	if s.Service != "" {
		family = own
	} else if len(s.Revisions) == 1 && s.labels != serving.RevisionUID {
		family.FieldSelector = named(s.Revisions[0].Name)
	}
	sources := []Source{{v1alpha1.Resource, own}, {revisionResource, family}}
	if s.Service != "" {
		sources = append(sources, Source{serviceResource, metav1.ListOptions{FieldSelector: named(s.Service)}})
	}
	if pods {
		sources = append(sources, Source{podResource, own})
	}
	return sources
}

// Look reads the cluster anew, so a watch that stalls can delay it, and never mislead it. changed is
// false if only its time has come. lost is set while a watch is broken. It returns when to call it
// next if nothing changes, or zero.
type Look func(changed bool, lost error) (again time.Time, err error)

// Follow calls look at once, and after changes. It ends with look's error or the context's, or if a
// source cannot be watched at the start.
func (c *Client) Follow(ctx context.Context, namespace string, sources []Source, look Look) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	changes := make(chan struct{}, 1)
	watching, lost := c.watch(ctx, namespace, sources, changes)
	if lost != nil {
		return lost
	}
	for changed := true; ctx.Err() == nil; {
		rested := time.After(lookInterval)
		if lost != nil {
			rested = time.After(reconnectDelay)
		}
		again, err := look(changed, lost)
		if errors.Is(err, ErrSeenEnough) {
			return nil
		} else if err != nil {
			return err
		}
		var due <-chan time.Time
		if !again.IsZero() {
			due = time.After(again.Sub(c.Now()))
		}
		select {
		case <-rested:
		case <-ctx.Done():
			return ctx.Err()
		}
		changed = true
		select {
		case <-changes:
		case <-due:
			changed = false
		case <-watching.Done():
			watching, lost = c.watch(ctx, namespace, sources, changes)
		}
	}
	return ctx.Err()
}

// watch signals each change from now on. The context that it returns ends, with all the watches, once one does.
func (c *Client) watch(ctx context.Context, namespace string, sources []Source, changes chan<- struct{}) (context.Context, error) {
	watches, ctx := errgroup.WithContext(ctx)
	for _, source := range sources {
		stream, err := c.openWatch(ctx, namespace, source)
		optional := source.resource == v1alpha1.Resource || source.resource == podResource
		if optional && (apierrs.IsNotFound(err) || apierrs.IsForbidden(err)) {
			// The look tells what it may not read.
			continue
		} else if err != nil {
			watches.Go(func() error { return err })
			return ctx, failed(fmt.Sprintf("watch %s %s", source.resource.Resource, In(namespace)), err)
		}
		context.AfterFunc(ctx, stream.Stop)
		watches.Go(func() error {
			for range stream.ResultChan() {
				select {
				case changes <- struct{}{}:
				default:
				}
			}
			return io.EOF
		})
	}
	return ctx, nil
}

// openWatch takes the version to start from out of a list of one object.
func (c *Client) openWatch(ctx context.Context, namespace string, source Source) (watch.Interface, error) {
	first, options := source.only, source.only
	first.Limit = 1
	list, err := c.Metadata.Resource(source.resource).Namespace(namespace).List(ctx, first)
	if err != nil {
		return nil, err
	}
	options.ResourceVersion = list.ResourceVersion
	return c.Watcher.Resource(source.resource).Namespace(namespace).Watch(ctx, options)
}

func named(name string) string {
	return fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
}
