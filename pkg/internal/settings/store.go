// Package settings keeps the ConfigMap's settings current, for every reconciler of the process.
package settings

import (
	"context"
	"sync/atomic"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/configmap"
	"knative.dev/pkg/injection"
	"knative.dev/pkg/logging"
	"knative.dev/pkg/system"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
)

// Loaded is what one version of the ConfigMap comes to.
type Loaded struct {
	config.Settings
	Problems []config.Problem
	// Source is nil until a ConfigMap has been read.
	Source *corev1.ConfigMap
}

// Store stands in for Knative's own, which would exit on a bad value at start, and later drop the
// good keys along with the bad. The zero value has the defaults.
type Store struct {
	current   atomic.Pointer[Loaded]
	observers []func()
}

type storeKey struct{}

func init() {
	injection.Default.RegisterInformerFactory(func(ctx context.Context) context.Context {
		return context.WithValue(ctx, storeKey{}, &Store{})
	})
}

// Watch returns the process's store, and calls changed after each change of the ConfigMap. It must
// be called before the watcher starts.
func Watch(ctx context.Context, cmw configmap.Watcher, changed func()) *Store {
	s := ctx.Value(storeKey{}).(*Store)
	if s.observers = append(s.observers, changed); len(s.observers) > 1 {
		return s
	}
	// The watcher passes this at start, and whenever the real one is deleted.
	absent := corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: system.Namespace(), Name: guard.ConfigName}}
	cmw.(configmap.DefaultingWatcher).WatchWithDefault(absent, func(cm *corev1.ConfigMap) {
		switch {
		case cm.UID != "":
			s.Update(ctx, cm)
		case s.Load().Source != nil:
			// The defaults would turn a dry run into enforcement.
			logging.FromContext(ctx).Warnf("ConfigMap %s was deleted: its settings stay in force until it is back or the guard restarts", guard.ConfigName)
		}
	})
	return s
}

// Load returns the settings in force.
func (s *Store) Load() Loaded {
	if current := s.current.Load(); current != nil {
		return *current
	}
	return Loaded{Settings: config.Defaults()}
}

// Update takes in a version of the ConfigMap.
func (s *Store) Update(ctx context.Context, cm *corev1.ConfigMap) {
	var last *config.Settings
	if current := s.current.Load(); current != nil {
		last = &current.Settings
	}
	settings, problems := config.Parse(cm.Data, last)
	s.current.Store(&Loaded{Settings: settings, Problems: problems, Source: cm})

	logger := logging.FromContext(ctx)
	logger.Infow("Loaded "+guard.ConfigName, zap.String("resourceVersion", cm.ResourceVersion), zap.Reflect("settings", settings.Entries()))
	for _, problem := range problems {
		logger.Warnf("%s: %s", guard.ConfigName, problem)
	}
	for _, changed := range s.observers {
		changed()
	}
}
