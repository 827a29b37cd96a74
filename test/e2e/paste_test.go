//go:build e2e

package e2e

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"knative.dev/pkg/apis"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// printedCommand ends with its line or its sentence.
var printedCommand = regexp.MustCompile(`(?m)\b((?:kubectl|kn revision guard) .*?)(?:[.;,] |\.?$)`)

// reader is someone with one role in the scenario's namespace, and no other.
type reader struct {
	t          *testing.T
	s          *rig.Scenario
	kubeconfig string
}

func readerWith(t *testing.T, s *rig.Scenario, role string) reader {
	s.Kubectl("create", "serviceaccount", role)
	s.Kubectl("create", "rolebinding", role, "--clusterrole="+role, "--serviceaccount="+s.Namespace+":"+role)
	r := reader{t, s, s.KubeconfigFor(s.Namespace, role)}
	s.Eventually("the role is in force", func() bool { return r.plugin("status").code == 0 })
	return r
}

func (r reader) plugin(args ...string) pluginRun {
	r.t.Helper()
	return plugin(r.t, r.s, append(args, "--kubeconfig", r.kubeconfig)...)
}

// paste gives a command to a shell as it stands. A function stands in for kn, which only starts the plugin.
func (r reader) paste(command string) pluginRun {
	r.t.Helper()
	const tools = `kubectl() { "$KUBECTL" "$@"; }; kn() { shift 2; "$PLUGIN" "$@"; }; eval "$1"`
	shell := exec.CommandContext(r.t.Context(), "sh", "-c", tools, "sh", command)
	shell.Env = r.s.Command(r.t.Context(), "kubectl").Env
	shell.Env = append(shell.Env, "KUBECONFIG="+r.kubeconfig, "KUBECTL="+r.s.Tool("kubectl"), "PLUGIN="+r.s.Tool(pluginTool))
	return runPlugin(r.t, shell)
}

// moveAndUnpin waits until why prints those two patches.
func (r reader) moveAndUnpin(name string) (patches []string) {
	r.t.Helper()
	r.s.Eventually("why prints a patch that moves the traffic, and one that unpins it", func() bool {
		patches = slices.DeleteFunc(commandsIn(r.plugin("why", name).prints().stdout), func(c string) bool { return !strings.HasPrefix(c, "kubectl patch") })
		return len(patches) == 2
	})
	return patches
}

func (r reader) isToldToUnpin(name string, newest *rig.Revision, command string) {
	r.t.Helper()
	r.s.Eventually("why prints how to unpin the traffic", func() bool {
		return containsAll(r.plugin("why", name).stdout, newest.Name+" is the newest revision, and gets no traffic", command)
	})
}

func commandsIn(texts ...string) (commands []string) {
	for _, match := range printedCommand.FindAllStringSubmatch(strings.Join(texts, "\n"), -1) {
		if !slices.Contains(commands, match[1]) {
			commands = append(commands, match[1])
		}
	}
	return commands
}

func TestPrintedCommandsRunAsTheyStand(t *testing.T) {
	s := cluster.Parallel(t)
	viewer, owner := readerWith(t, s, "view"), readerWith(t, s, "edit")
	cases := []struct {
		name    string
		fault   rig.Fault
		setting rig.Option
		// state is in the output of why once it holds, and wanted is among the commands then.
		state, wanted string
	}{
		{"crashes", rig.Crash(2, rig.Exit{Code: 1}), rig.Setting("stable-after", "9m"), "is failing: CrashLoop", "kubectl logs"},
		{"unready", rig.NeverReady(), rig.Setting("mode", "disabled"), "NeverReady", "kubectl logs"},
		{"looped", crashLoop, rig.Setting("max-restarts", "2"), "is stopped: CrashLoop", "kubectl describe revision"},
		{"rejected", rig.OutOfCPU(), rig.Setting("max-retries", "0"), "is stopped: OutOfCPU", "kn revision guard release"},
	}
	for _, c := range cases {
		s.Service(c.name).Play(c.fault)
		s.Service(c.name).Submit(rig.MinScale(1), noRetry, c.setting)
	}
	for _, c := range cases {
		rev := s.Service(c.name).Revision(1)
		if cause, stopped := strings.CutPrefix(c.state, "is stopped: "); stopped {
			waitStopped(rev, cause)
			rev.WaitAtZero()
		}
		var why pluginRun
		s.Eventually(c.name+" has a message with "+c.wanted, func() bool {
			why = viewer.plugin("why", c.name)
			return containsAll(why.stdout, c.state, c.wanted)
		})
		texts := []string{why.stdout, viewer.plugin("status").stdout, viewer.plugin("history", c.name).stdout, rev.Condition(apis.ConditionReady).Message, rev.Condition(guard.ConditionPodsHealthy).Message}
		if c.name == "rejected" {
			texts = append(texts, viewer.plugin("wait", c.name).stdout)
			// There is no Lease in this namespace, so the plugin takes the controller to be down.
			down := []string{"why", c.name, "--knative-namespace", s.Namespace}
			owner.plugin(down...).prints("ask whoever runs the cluster").omits("guard release")
			plugin(t, s, down...).prints("release " + rev.Name + " -n " + s.Namespace + " --force")
		}
		var releases []string
		for _, command := range commandsIn(texts...) {
			t.Log(command)
			switch {
			case strings.Contains(command, "guard release"):
				releases = append(releases, command)
			case strings.HasPrefix(command, "kubectl logs"):
				// It has found the pod and the container, and may read the log. A simulated node has no address.
				if logs := viewer.paste(command); !strings.Contains(logs.stdout+logs.stderr, "no preferred addresses found") {
					logs.fatalf("want it to get as far as the kubelet")
				}
			default:
				viewer.paste(command).prints().omits("No resources found")
			}
		}
		// A release ends the state that printed the others.
		s.Service(c.name).Heal()
		for _, command := range releases {
			owner.paste(command).prints(rev.Name, "is released")
		}
	}
}

func TestThePrintedPatchesMoveAndUnpinARouteWithNoService(t *testing.T) {
	s := cluster.Parallel(t)
	owner, service := readerWith(t, s, "edit"), s.Service("app")
	older := established(service, 1, noRetry)
	s.Apply("apiVersion: serving.knative.dev/v1\nkind: Route\nmetadata: {name: own}\nspec: {traffic: [{configurationName: app, percent: 100}]}")
	routesTo := func(rev *rig.Revision) { s.Service("own").WaitTraffic(rev, 100) }
	service.Update(rig.Traffic(rig.Share{Revision: older, Percent: 100}))
	newer := established(service, 1)
	routesTo(newer)
	owner.plugin("wait", "app", "--stable", "0s", "-o", "json").prints(`"trafficPercent": 0`).warns("gets no traffic", "--traffic @latest=100 --no-wait")

	outage(newer)
	waitStopped(newer, "OutOfCPU")
	patches := owner.moveAndUnpin("app")
	owner.paste(patches[0]).prints("patched")
	routesTo(older)
	fixed := established(service, 1)
	owner.isToldToUnpin("app", fixed, patches[1])
	owner.paste(patches[1]).prints("patched")
	routesTo(fixed)
}
