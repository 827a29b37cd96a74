package node

import (
	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/feed"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

// observe gathers evidence on the leader and the standby alike, so that a new leader has it too.
func (r *reconciler) observe(e feed.Event) {
	sighting := quarantine.Sighting{
		Pod: &e.Pod.Pod, Revision: e.Revision.UID, Needs: e.Pod.Needs, Deleted: e.Gone,
		JustAdmitted: e.Witnessed && e.Pod.Admitted && (e.Before == nil || !e.Before.Admitted),
	}
	r.mu.Lock()
	changed := r.evidence.Observe(sighting, r.now(), func(cause guard.Cause) bool { return r.counts(e.Revision, cause) })
	r.mu.Unlock()
	if changed {
		r.wake()
	}
}

// counts reports whether the settings let a revision's rejected pod count against its node.
func (r *reconciler) counts(of feed.Revision, cause guard.Cause) bool {
	rev, err := r.revisions.Revisions(of.Namespace).Get(of.Name)
	namespace := watch.FindNamespace(r.namespaces, of.Namespace)
	if err != nil || rev.UID != of.UID || namespace == nil {
		return false
	}
	cluster := r.settings.Load()
	own, _ := hold.Objects{Revision: rev, Namespace: namespace}.Settings(cluster.Settings)
	return own.Mode != config.Disabled && cluster.Quarantine.Mode != config.Disabled && cluster.Kind(cause) != failure.Benign
}

// streaks returns the evidence. A node whose quarantine has ended gets a clean slate first, however
// it ended, or what it rejected before would taint it again at once.
func (r *reconciler) streaks(out map[string]bool) map[string]quarantine.Streak {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name := range r.wasOut {
		if !out[name] {
			r.evidence.Forget(name)
		}
	}
	return r.evidence.Streaks(r.now())
}

func (r *reconciler) unschedulable() []quarantine.WaitingPod {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.evidence.Unschedulable()
}

func (r *reconciler) judge(a quarantine.Action, streak quarantine.Streak) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.evidence.Judge(a.Node.Name, streak.Last, a.Step)
}
