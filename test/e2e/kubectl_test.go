//go:build e2e

package e2e

import (
	"os/exec"
	"testing"
	"time"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

func TestHealthCanBeSeenWithKubectlAlone(t *testing.T) {
	s := cluster.Parallel(t)
	viewer := viewerOf(t, s)
	command := func(args ...string) *exec.Cmd {
		return s.Command(t.Context(), "kubectl", append(args, "-n", s.Namespace, "--kubeconfig", viewer)...)
	}
	kubectl := func(args ...string) pluginRun {
		t.Helper()
		return runPlugin(t, command(args...))
	}
	var changes lockedBuffer
	watch := command("get", "rh", "-w")
	watch.Stdout = &changes
	s.Must(watch.Start())
	t.Cleanup(func() { _ = watch.Wait() }) // The end of the test kills it.

	s.Play(rig.OutOfCPU())
	rev := s.Service("app").Deploy(rig.MinScale(1), noRetry, rig.Setting("stable-after", "1s"))
	object, timeout := "rh/"+rev.Name, "--timeout="+rig.Patience.String()
	kubectl("wait", "--for=create", object, timeout).prints()
	kubectl("wait", "--for=jsonpath={.status.state}=stopped", object, timeout).prints("condition met")
	kubectl("wait", "--for=condition=PodsHealthy=false", object, timeout).prints("condition met")

	retry := rev.Health().Status.NextRetry.UTC().Format(time.RFC3339)
	t.Log("\n" + kubectl("get", "revisionhealth").prints("NAME STATE CAUSE BLAME FAILURES PER MINUTE NEXT RETRY AGE", rev.Name+" stopped OutOfCPU node", retry).stdout)
	runPlugin(t, s.Command(t.Context(), "kubectl", "get", "revisionhealth", "-A")).prints(s.Namespace + " " + rev.Name + " stopped")
	kubectl("describe", object).prints("Fix: The scheduler and the kubelet", "History: Actions:", "Reason: Stopped", "Node: "+s.Namespace)
	for field, want := range map[string]string{
		"status": "failuresPerMinute", "status.nextRetry": "tries the revision again", "status.history.failures.count": "in container exits", "status.dryRun.forGood": "no further retry",
	} {
		kubectl("explain", "revisionhealth."+field).prints(want)
	}
	if denied := kubectl("delete", object); denied.code == 0 {
		denied.fatalf("a viewer may write it")
	}

	s.Heal()
	rev.Release()
	kubectl("wait", "--for=condition=PodsHealthy", object, timeout).prints("condition met")
	s.Eventually("the watch has shown both states", func() bool { return containsAll(changes.String(), " stopped ", " healthy ") })
}
