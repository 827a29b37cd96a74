//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

const pluginTool = "kn-revision-guard"

// pluginRun is what one run of the plugin left.
type pluginRun struct {
	t              *testing.T
	command        string
	stdout, stderr string
	code           int
}

// plugin runs the built binary in the scenario's namespace.
func plugin(t *testing.T, s *rig.Scenario, args ...string) pluginRun {
	t.Helper()
	return runPlugin(t, s.Command(t.Context(), pluginTool, append(args, "-n", s.Namespace)...))
}

func runPlugin(t *testing.T, cmd *exec.Cmd) pluginRun {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	var exit *exec.ExitError
	if err := cmd.Run(); err != nil && !errors.As(err, &exit) {
		t.Fatal(err)
	}
	r := pluginRun{t, strings.Join(cmd.Args[1:], " "), stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
	if strings.Contains(r.stdout+r.stderr, "\x1b") {
		r.fatalf("an escape sequence in a pipe")
	}
	return r
}

func (r pluginRun) fatalf(problem string) {
	r.t.Helper()
	r.t.Fatalf("%s: %s. Exit code %d, output:\n%s%s", r.command, problem, r.code, r.stdout, r.stderr)
}

// prints requires success, and these parts in the output, where any run of spaces matches one.
func (r pluginRun) prints(parts ...string) pluginRun {
	r.t.Helper()
	if r.code != 0 || !containsAll(strings.Join(strings.Fields(r.stdout), " "), parts...) {
		r.fatalf("want success, with " + strings.Join(parts, " | "))
	}
	return r
}

func (r pluginRun) omits(part string) pluginRun {
	r.t.Helper()
	if strings.Contains(r.stdout+r.stderr, part) {
		r.fatalf("want no " + part)
	}
	return r
}

func (r pluginRun) warns(parts ...string) {
	r.t.Helper()
	if !containsAll(r.stderr, parts...) {
		r.fatalf("want warnings with " + strings.Join(parts, " | "))
	}
}

func (r pluginRun) failsInOneLine(parts ...string) {
	r.t.Helper()
	if r.code != 1 || r.stdout != "" || strings.Count(r.stderr, "\n") != 1 || !containsAll(r.stderr, parts...) {
		r.fatalf("want exit code 1 and one line, with " + strings.Join(parts, " | "))
	}
}

func (r pluginRun) decode(into any) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.prints().stdout), into); err != nil {
		r.fatalf(err.Error())
	}
}

// lockedBuffer takes the output of a command that still runs.
type lockedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *lockedBuffer) Write(text []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(text)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// stoppedForGood deploys a service whose pods are rejected, and waits until it is stopped.
func stoppedForGood(s *rig.Scenario, name string, options ...rig.Option) *rig.Revision {
	service := s.Service(name)
	service.Play(rig.OutOfCPU())
	rev := service.Deploy(append(options, rig.Setting("max-retries", "0"))...)
	waitStopped(rev, "OutOfCPU")
	return rev
}

// cappedWithGatedPods deploys a service of three pods, of which one serves and the others wait at the gate.
func cappedWithGatedPods(s *rig.Scenario, name string, options ...rig.Option) *rig.Revision {
	rev := established(s.Service(name), 3, append(options, noRetry)...)
	rev.Play(rig.OutOfCPU())
	rev.Strike(rig.EvictForPressure(), rev.ReadyPods()[:2]...)
	rev.WaitState(guard.StateCapped)
	s.Eventually("two pods wait at the gate", func() bool { return len(rev.GatedPods()) == 2 })
	return rev
}
