package revision

import (
	"context"
	"sync/atomic"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"knative.dev/pkg/configmap"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"
	"knative.dev/pkg/system"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
)

// settingsStore keeps the ConfigMap's settings. Knative's own store would exit on a bad value at
// start, and later drop the good keys along with the bad.
type settingsStore struct {
	logger   *zap.SugaredLogger
	recorder record.EventRecorder
	leads    func(types.NamespacedName) bool
	current  atomic.Pointer[loadedSettings]
}

type loadedSettings struct {
	config.Settings
	problems []config.Problem
	// source is nil until a ConfigMap has been read.
	source *corev1.ConfigMap
}

func newSettingsStore(ctx context.Context, leads func(types.NamespacedName) bool) *settingsStore {
	s := &settingsStore{logger: logging.FromContext(ctx), recorder: controller.GetEventRecorder(ctx), leads: leads}
	s.current.Store(&loadedSettings{Settings: config.Defaults()})
	return s
}

func (s *settingsStore) load() config.Settings {
	return s.current.Load().Settings
}

func (s *settingsStore) valid() bool {
	return len(s.current.Load().problems) == 0
}

func (s *settingsStore) watch(cmw configmap.Watcher, changed func()) {
	observe := func(cm *corev1.ConfigMap) {
		s.update(cm)
		changed()
	}
	defaulting, ok := cmw.(configmap.DefaultingWatcher)
	if !ok {
		cmw.Watch(guard.ConfigName, observe)
		return
	}
	// The watcher passes this at start, and whenever the real one is deleted.
	absent := corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: system.Namespace(), Name: guard.ConfigName}}
	defaulting.WatchWithDefault(absent, func(cm *corev1.ConfigMap) {
		switch {
		case cm.UID != "":
			observe(cm)
		case s.current.Load().source != nil:
			// The defaults would turn a dry run into enforcement.
			s.logger.Warnf("ConfigMap %s was deleted: its settings stay in force until it is back or the guard restarts", guard.ConfigName)
		}
	})
}

func (s *settingsStore) update(cm *corev1.ConfigMap) {
	var last *config.Settings
	if current := s.current.Load(); current.source != nil {
		last = &current.Settings
	}
	settings, problems := config.Parse(cm.Data, last)
	s.current.Store(&loadedSettings{Settings: settings, problems: problems, source: cm})

	s.logger.Infow("Loaded "+guard.ConfigName, zap.String("resourceVersion", cm.ResourceVersion), zap.Reflect("settings", settings.Entries()))
	for _, problem := range problems {
		s.logger.Warnf("%s: %s", guard.ConfigName, problem)
	}
	s.announce()
}

// announce puts an Event on the ConfigMap for each problem, if this replica leads.
func (s *settingsStore) announce() {
	current := s.current.Load()
	for _, problem := range current.problems[:min(len(current.problems), maxProblemsTold)] {
		if s.leads(types.NamespacedName{Namespace: current.source.Namespace, Name: current.source.Name}) {
			s.recorder.Event(current.source, corev1.EventTypeWarning, reasonInvalidSetting, problem.String())
		}
	}
}
