package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

func TestExplainShowsTheLastOutputOnlyWhenAsked(t *testing.T) {
	pod := func(phase, output string) string {
		return fmt.Sprintf(`{"kind":"Pod","metadata":{"name":"a"},"status":{"phase":%q,
			"containerStatuses":[{"name":"app","state":{"terminated":{"exitCode":1,"message":"%s"}}}]}}`, phase, output)
	}
	crash := pod("Running", `loading\r\n\u001b[31mSINK\u001b[0m is not set\u001b[2J`)
	offline(t, crash, "explain", "-f", "-").ok("add --show-output", "!SINK")
	offline(t, crash, "explain", "-f", "-", "-o", "json").ok("!lastOutput")
	offline(t, crash, "explain", "-f", "-", "--show-output").ok("Last output of container app in a", "| loading", "| SINK is not set?[2J", "!add --show-output")
	offline(t, crash, "explain", "-f", "-", "--show-output", "-o", "json").ok(`"lastOutput": "loading\nSINK is not set?[2J"`)
	offline(t, pod("Failed", "no disk"), "explain", "-f", "-", "--show-output").ok("| no disk")
	offline(t, failedService("Container failed with: no model"), "explain", "-f", "-", "--show-output").ok("Last output of service/llm", "| no model")
	offline(t, pod("Running", "EARLY"+strings.Repeat("x", 3000)+"LAST"), "explain", "-f", "-", "--show-output").ok("LAST", "!EARLY")
}

func TestWhyShowsTheLastOutputOnlyWhenAsked(t *testing.T) {
	w := newWorld(t)
	w.revision("app-1")
	w.pod("app-1", 0, "node-1", crashed(2, time.Minute, "SINK is not set"))
	w.run("why", "app-1").ok("add --show-output", "!SINK", "kubectl logs -l serving.knative.dev/revision=app-1 -n demo -c app --previous")
	w.run("why", "app-1", "--show-output").ok("| SINK is not set")
	w.run("why", "app-1", "--show-output", "-o", "json").ok(`"lastOutput": "SINK is not set"`)

	w.revision("app-2", held(guard.StateStopped), func(o *hold.Objects) {
		o.Revision.Status.MarkContainerHealthyFalse("CrashLoop", "Scaled to zero. Last output of container app: no model")
	})
	w.run("why", "app-2", "--show-output").ok("Last output of container app in app-2", "| no model")
}

func TestWhyReadsKnativesVerdictWhereTheGuardHasNone(t *testing.T) {
	w := newWorld(t)
	w.revision("app-1", func(o *hold.Objects) {
		o.Revision.Status.MarkResourcesAvailableFalse("ProgressDeadlineExceeded", "Initial scale was never achieved")
	})
	w.run("why", "app-1").ok("What: the progress deadline passed", "serving.knative.dev/progress-deadline")
}
