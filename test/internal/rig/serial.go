package rig

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// SerialScenario has the rig to itself. What it changes through these methods is put back after it.
type SerialScenario struct {
	*Scenario
	began time.Time
	// configMaps has the first state of those that were edited.
	configMaps map[string]*corev1.ConfigMap
	hasAddOn   bool
	// apiServer is the run that the scenario began with.
	apiServer      *run
	droppedWatches bool
}

// Serial starts a scenario that may change what all share. Neither the test nor its parent may be parallel.
func (r *Rig) Serial(t T) *SerialScenario {
	t.Helper()
	s := &SerialScenario{
		Scenario:   r.newScenario(t),
		began:      time.Now(),
		configMaps: map[string]*corev1.ConfigMap{},
		apiServer:  r.programs[APIServer].latest(),
	}
	t.Cleanup(s.restore)
	return s
}

func (s *SerialScenario) restore() {
	s.proxy.intercept(everywhere, nil)
	s.proxy.intercept(s.Namespace, nil)
	s.RouteWebhook(ToReadyReplicas)
	s.checkRights(slices.DeleteFunc(s.AllGuardCalls(), func(c Call) bool { return c.Namespace == s.Namespace }))
	s.Start(APIServer)
	if s.t.Failed() {
		// The programs that are restored below would change the state.
		s.t.Logf("%s", s.Describe())
		s.described = true
	}

	// A program that lost its watches backs off for up to a minute, and acts on stale caches meanwhile.
	hadOutage := s.programs[APIServer].latest() != s.apiServer
	if hadOutage {
		s.Stop(apiClients...)
		s.watches.stop()
		s.Must(s.startWatches(s.ctx))
	}
	s.Start(apiClients...)
	for i, replica := range s.guards {
		if report := replica.takeCrashReport(); report != "" {
			s.t.Errorf("%s crashed: %.4000s", replica.name, report)
		}
		if i > 0 || !s.options.StartGuard || replica.binary != s.Tool(guard.Component) || hadOutage || s.droppedWatches {
			s.Guard(i).Stop()
		}
		replica.binary = s.Tool(guard.Component)
	}
	for name, original := range s.configMaps {
		s.editConfigMap(name, func(c *corev1.ConfigMap) { c.Data = original.Data })
	}
	if s.hasAddOn {
		s.Kubectl("delete", "--ignore-not-found", "-f", QuarantineAddOn)
	}
	if s.options.StartGuard {
		s.Guard(0).Start()
		s.Guard(0).WaitLeader()
		s.WaitWebhook()
	}
}

// Stop kills programs. The guard has methods of its own.
func (s *SerialScenario) Stop(programs ...Program) {
	s.t.Helper()
	for _, program := range programs {
		s.Must(s.programs[program].stop(syscall.SIGKILL))
	}
}

// Start starts programs, and waits until they are ready.
func (s *SerialScenario) Start(programs ...Program) {
	s.t.Helper()
	s.proxy.apiServerStarting.Store(!s.programs[APIServer].latest().alive())
	defer s.proxy.apiServerStarting.Store(false)
	s.Must(s.startPrograms(s.ctx, programs...))
}

// Restart is Stop and then Start.
func (s *SerialScenario) Restart(programs ...Program) {
	s.t.Helper()
	s.Stop(programs...)
	s.Start(programs...)
}

// SetConfig sets keys of the guard's ConfigMap, and waits until its running replicas were told.
func (s *SerialScenario) SetConfig(keys map[string]string) {
	s.t.Helper()
	s.SetConfigMap(guard.ConfigName, keys)
}

// SetConfigMap is SetConfig for any ConfigMap of Knative's namespace. It does not wait for Knative.
func (s *SerialScenario) SetConfigMap(name string, keys map[string]string) {
	s.t.Helper()
	s.editConfigMap(name, func(c *corev1.ConfigMap) { maps.Copy(c.Data, keys) })
}

// DeleteConfig deletes the guard's ConfigMap. SetConfig makes it again.
func (s *SerialScenario) DeleteConfig() {
	s.t.Helper()
	s.SetConfig(nil)
	s.Must(s.Kube.CoreV1().ConfigMaps(SystemNamespace).Delete(s.ctx, guard.ConfigName, metav1.DeleteOptions{}))
}

func (s *SerialScenario) editConfigMap(name string, edit func(*corev1.ConfigMap)) {
	s.t.Helper()
	configMaps := s.Kube.CoreV1().ConfigMaps(SystemNamespace)
	configMap, err := configMaps.Get(s.ctx, name, metav1.GetOptions{})
	if original := s.configMaps[name]; original != nil && apierrors.IsNotFound(err) {
		configMap = original.DeepCopy()
		configMap.ResourceVersion, configMap.UID = "", ""
		configMap, err = configMaps.Create(s.ctx, configMap, metav1.CreateOptions{})
	}
	s.Must(err)
	if configMap.Data == nil {
		configMap.Data = map[string]string{}
	}
	if s.configMaps[name] == nil {
		s.configMaps[name] = configMap.DeepCopy()
	}

	marker := rand.Text()
	metav1.SetMetaDataAnnotation(&configMap.ObjectMeta, "rig.revisionguard.dev/edit", marker)
	edit(configMap)
	_, err = configMaps.Update(s.ctx, configMap, metav1.UpdateOptions{})
	s.Must(err)
	for i, replica := range s.guards {
		s.Eventually(fmt.Sprintf("guard %d is sent the new %s", i, name), func() bool {
			return !replica.latest().alive() || s.proxy.sentConfig(i, marker)
		})
	}
	// The guard gives no sign of having parsed it.
	time.Sleep(pollInterval)
}

// AllGuardCalls lists every request of the guard since this scenario began, oldest first.
func (s *SerialScenario) AllGuardCalls() []Call {
	return s.proxy.callsWhere(func(c *Call) bool { return c.Time.After(s.began) })
}

// InterceptAll is Intercept for every request, lists, watches and the lease included.
func (s *SerialScenario) InterceptAll(decide func(Call) Verdict) {
	s.proxy.intercept(everywhere, decide)
}

// DropWatches cuts all of the guard's open watches.
func (s *SerialScenario) DropWatches() {
	s.droppedWatches = true
	s.proxy.dropWatches()
}

// AllowDenials is for a test that takes a right from the guard. It must give it back itself.
func (s *SerialScenario) AllowDenials() {
	s.allowDenials = true
}
