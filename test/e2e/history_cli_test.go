//go:build e2e

package e2e

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

type told struct {
	Name, Namespace, Service, State string
	Failures                        int
	Timeline                        []guard.Tally
	Actions                         []guard.Action
	DryRun                          *v1alpha1.DryRun
}

func (r told) steps() map[string]int32 {
	steps := map[string]int32{}
	for _, a := range r.Actions {
		steps[a.Reason] += a.Count
	}
	return steps
}

// historyOf is what the plugin tells of one revision, or nothing.
func historyOf(t *testing.T, s *rig.Scenario, rev *rig.Revision) told {
	t.Helper()
	var report struct{ Items []told }
	if plugin(t, s, "history", rev.Name, "-o", "json").decode(&report); len(report.Items) == 0 {
		return told{}
	}
	return report.Items[0]
}

func TestPluginHistoryOutlastsPodsAndEvents(t *testing.T) {
	s := cluster.Parallel(t)
	viewer, bad := viewerOf(t, s), s.Nodes[0]
	first := func(args ...string) told {
		t.Helper()
		var report struct{ Items []told }
		run := plugin(t, s, append(args, "-o", "json", "--kubeconfig", viewer)...).omits("warning")
		if run.decode(&report); len(report.Items) != 1 {
			run.fatalf("want one revision")
		}
		return report.Items[0]
	}
	s.Nodes[1].Cordon()
	rev := stoppedForGood(s, "app", rig.MinScale(1), rig.Setting("keep-failed-pods", "0"))
	waitStored := func(step string) {
		t.Helper()
		s.Eventually("the stored history has the step "+step, func() bool {
			_, steps := storedHistory(t, rev)
			return slices.Contains(steps, step)
		})
	}
	rev.WaitEvent("Stopped")
	rev.WaitSettled()
	s.Eventually("all pods are pruned", func() bool { return len(rev.Pods()) == 0 })
	s.Eventually("history counts what why does", func() bool { return first("history").Failures == first("why", "app").Failures })

	waitStored("Stopped")
	before := first("history", "app")
	if before.Failures < 3 || before.Failures > rev.PodsMade() || before.Timeline[0].Node != bad.Name || before.Service != "app" || before.steps()["Stopped"] != 1 {
		t.Errorf("Got %+v, of %d pods", before, rev.PodsMade())
	}

	bad.Cordon()
	s.Nodes[1].Uncordon()
	s.Heal()
	rev.Release()
	rev.WaitReady()
	rev.WaitEvent("Released")
	if after := first("history"); after.Failures != before.Failures || after.steps()["Stopped"] != 1 || after.steps()["Released"] != 1 {
		t.Errorf("After the release: %+v", after)
	}
	t.Log("\n" + plugin(t, s, "history", "--since", "5m", "--kubeconfig", viewer).prints("and is now healthy", "█", "on "+bad.Name, "Stopped Scaled to zero").stdout)

	waitStored("Released")
	s.Kubectl("delete", "events", "--field-selector", "source="+guard.Component)
	after, why := first("history"), first("why", "app")
	if steps := after.steps(); after.Failures != before.Failures || steps["Stopped"] != 1 || steps["Released"] != 1 || !maps.Equal(steps, why.steps()) {
		t.Errorf("With no Events, history has %+v and why has %+v", after, why)
	}
	plugin(t, s, "history", "-A", "--kubeconfig", viewer).prints("app-00001").warns("may not list revisions across namespaces")
	t.Log("\n" + plugin(t, s, "nodes", "--since", "1h").prints(bad.Name+" Ready for ", "OutOfCPU", bad.Name+" is the only node to blame").omits("kubectl cordon").stdout)
	s.Eventually("the failures are more than a second old", func() bool {
		// The page also has the nodes of other tests.
		return strings.Contains(plugin(t, s, "nodes", "--since", "1s").prints().stdout, "has failures on a node in the last 1s")
	})
}

func TestADryRunTellsWhatRecoveredUnaided(t *testing.T) {
	s := cluster.Parallel(t)
	s.Kubectl("annotate", "namespace", s.Namespace, guard.AnnotationPrefix+"mode=dry-run")
	revisions := map[string]*rig.Revision{}
	for _, name := range []string{"healed", "broken"} {
		s.Service(name).Play(rig.Late(time.Second, rig.EvictOverLimit()))
		revisions[name] = s.Service(name).Submit(rig.MinScale(1), rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"), rig.Setting("stable-after", "1s"))
	}
	for _, rev := range revisions {
		rev.WaitEvent("WouldStop")
	}
	s.Service("healed").Heal()
	revisions["healed"].WaitEvent("RecoveredUnaided")

	type sum struct {
		Namespace                       string
		Stop, ForGood, RecoveredUnaided int
	}
	var report struct{ DryRuns []sum }
	plugin(t, s, "history", "-A", "-o", "json").decode(&report)
	if want := (sum{s.Namespace, 2, 2, 1}); !slices.Contains(report.DryRuns, want) {
		t.Errorf("Got %+v, want %+v", report.DryRuns, want)
	}
	t.Log("\n" + plugin(t, s, "history").prints("stop for good no", "stop for good yes, at", "1 of those then recovered unaided").stdout)

	broken := revisions["broken"]
	s.Service("broken").Heal()
	s.Service("broken").Play(rig.NeverReady())
	deleteRevision(s, s.Service("broken"), broken)
	if d := historyOf(t, s, broken).DryRun; d == nil || !d.ForGood {
		t.Errorf("After its deletion, the dry run says %+v", d)
	}
}
