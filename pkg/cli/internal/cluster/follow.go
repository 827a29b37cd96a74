package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
)

const (
	// lookInterval is the least time between two looks. A storm makes hundreds of changes a second.
	lookInterval = 500 * time.Millisecond
	// reconnectDelay is the wait after a watch has ended.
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
	var watches sync.WaitGroup
	defer watches.Wait()
	defer stop()

	f := follower{Client: c, namespace: namespace, changes: make(chan struct{}, 1), lost: map[Source]error{}}
	errs := make([]error, len(sources))
	inParallel(len(sources), func(i int) {
		source := sources[i]
		switch stream, err := f.open(ctx, source); {
		case err == nil:
			watches.Go(func() { f.keepWatching(ctx, source, stream) })
		case (source.resource == v1alpha1.Resource || source.resource == podResource) && (apierrs.IsNotFound(err) || apierrs.IsForbidden(err)):
			// Either can be done without. The look tells what it may not read.
		default:
			errs[i] = err
		}
	})
	if err := cmp.Or(errs...); err != nil {
		return err
	}
	for changed := true; ctx.Err() == nil; {
		began := time.Now()
		again, err := look(changed, f.failure())
		if errors.Is(err, ErrSeenEnough) {
			return nil
		} else if err != nil {
			return err
		}
		changed = f.pause(ctx, lookInterval-time.Since(began), again)
	}
	return ctx.Err()
}

type follower struct {
	*Client
	namespace string
	changes   chan struct{}

	mu   sync.Mutex
	lost map[Source]error
}

// open starts a watch from now on. A list of one object gives the version to start from.
func (f *follower) open(ctx context.Context, source Source) (stream watch.Interface, err error) {
	first, options := source.only, source.only
	first.Limit = 1
	list, err := f.Metadata.Resource(source.resource).Namespace(f.namespace).List(ctx, first)
	if err == nil {
		options.ResourceVersion = list.ResourceVersion
		stream, err = f.Watcher.Resource(source.resource).Namespace(f.namespace).Watch(ctx, options)
	}
	if err != nil {
		return nil, failed(fmt.Sprintf("watch %s %s", source.resource.Resource, In(f.namespace)), err)
	}
	return stream, nil
}

func (f *follower) keepWatching(ctx context.Context, source Source, stream watch.Interface) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		var err error
		if stream == nil {
			stream, err = f.open(ctx, source)
			f.report(source, err)
		}
		if err != nil {
			return
		}
		defer context.AfterFunc(ctx, stream.Stop)()
		for range stream.ResultChan() {
			f.report(source, nil)
		}
		stream = nil
	}, reconnectDelay)
}

func (f *follower) report(source Source, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lost[source] = err
	select {
	case f.changes <- struct{}{}:
	default:
	}
}

func (f *follower) failure() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return cmp.Or(slices.Collect(maps.Values(f.lost))...)
}

// pause reports whether a change has ended it.
func (f *follower) pause(ctx context.Context, least time.Duration, until time.Time) bool {
	var due <-chan time.Time
	if !until.IsZero() {
		due = time.After(until.Sub(f.Now()))
	}
	select {
	case <-ctx.Done():
	case <-time.After(least):
	}
	select {
	case <-f.changes:
		return true
	case <-ctx.Done():
	case <-due:
	}
	return false
}

func named(name string) string {
	return fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
}
