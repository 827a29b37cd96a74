//go:build e2e

package e2e

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

type told struct {
	Name, Namespace, Service string
	Failures                 int
	Timeline                 []guard.Tally
	Actions                  []guard.Action
}

func (r told) steps() map[string]int32 {
	steps := map[string]int32{}
	for _, a := range r.Actions {
		steps[a.Reason] += a.Count
	}
	return steps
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

	// Until the next write, a minute after the last, only its Event tells of the release.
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
