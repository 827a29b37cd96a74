package cli

import (
	"fmt"
	"strings"
	"testing"
)

// The objects here are made up, and what is expected of them is model-labelled.

func failedObject(kind, name, condition, reason, message string) string {
	return fmt.Sprintf(`{"kind":%q,"metadata":{"name":%q,"namespace":"demo","labels":{"serving.knative.dev/revision":"llm-1"}},
		"spec":{"progressDeadlineSeconds":600},"status":{"conditions":[{"type":%q,"status":"False","reason":%q,"message":%q}]}}`, kind, name, condition, reason, message)
}

func failedService(message string) string {
	return failedObject("Service", "llm", "ConfigurationsReady", "RevisionFailed", `Revision "llm-1" failed with message: `+message+".")
}

// removedAt is a pod of 09:00 that was never Ready, and whose deletion began at a minute past.
func removedAt(minute int, phase, container string) string {
	return fmt.Sprintf(`{"kind":"Pod","metadata":{"name":"llm-1-a","namespace":"demo","labels":{"serving.knative.dev/revision":"llm-1"},
		"creationTimestamp":"2026-03-02T09:00:00Z","deletionTimestamp":"2026-03-02T09:%02d:30Z","deletionGracePeriodSeconds":30},"spec":{"nodeName":"n"},
		"status":{"phase":%q,"startTime":"2026-03-02T09:00:00Z","conditions":[{"type":"Ready","status":"False","lastTransitionTime":"2026-03-02T09:00:00Z"}],
		"containerStatuses":[{"name":"app",%s}]}}`, minute, phase, container)
}

func TestExplainReadsConditionsWhereThereIsNoPod(t *testing.T) {
	const (
		neverScaled = "Initial scale was never achieved"
		noTag       = `Unable to fetch image "example.com/llm:v9": failed to resolve image to digest: HEAD https://example.com/v2/llm/manifests/v9: 404 Not Found`
	)
	revision := func(reason, message string) string {
		return failedObject("Revision", "llm-1", "Ready", reason, message)
	}
	deployment := failedObject("Deployment", "llm-1-deployment", "Progressing", "ProgressDeadlineExceeded", "")
	for input, want := range map[string][]string{
		revision("ProgressDeadlineExceeded", neverScaled):                                                        {"revision/llm-1 0 NeverReady", "progress-deadline", "kubectl get events -n demo"},
		failedService(neverScaled):                                                                               {"service/llm 0 NeverReady"},
		deployment:                                                                                               {"deployment/llm-1-deployment 0 NeverReady"},
		revision("ContainerMissing", noTag):                                                                      {"ImagePullFailed workload", "404 Not Found", "Check the image's name"},
		failedService(`Back-off pulling image "example.com/llm:v9"`):                                             {"ImagePullFailed: example.com/llm:v9"},
		failedService(noTag):                                                                                     {"service/llm 0 ImagePullFailed workload"},
		revision("ExitCode3", "Container failed with: hunter2"):                                                  {"CrashLoop", "exit code 3", "!once", "kubectl describe revision llm-1 -n demo"},
		failedService("Container failed with: hunter2: address already in use"):                                  {"CrashLoop", "port is taken", "!exit code"},
		failedService("a hook said hunter2"):                                                                     {"PodFailed", "--show-output"},
		failedService("0/3 nodes are available: 3 Insufficient nvidia.com/gpu"):                                  {"Unschedulable cluster", "nodes with the GPU"},
		failedService(`pods "a" is forbidden: exceeded quota: team`):                                             {"PodCreationRefused cluster"},
		revision("CreateContainerConfigError", `secret "token" not found`):                                       {"ConfigMissing", `secret "token"`},
		revision("OOMKilled", "4 died (limit 1Gi). Last output of container a: hunter2"):                         {"OOMKilled workload", "4 died (limit 1Gi)"},
		"kind: Revision\nstatus: {conditions: [{type: Ready, status: False, reason: ProgressDeadlineExceeded}]}": {"NeverReady"},

		failedService(neverScaled) + deployment + revision("ProgressDeadlineExceeded", ""): {"revision/llm-1", "!service/", "!deployment/"},
		deployment + failedService(noTag):                                                  {"ImagePullFailed", "!NeverReady"},
		deployment + rejectedPod(1, "llm-1"):                                               {"OutOfPods", "!NeverReady"},
		deployment + rejectedPod(1, "another"):                                             {"OutOfPods", "NeverReady"},
		failedObject("Revision", "llm-1", "Active", "NoTraffic", ""):                       {"there are no pods", "!llm-1"},
		`{"apiVersion":"v1",` + failedService(neverScaled)[1:]:                             {"there are no pods"},
	} {
		offline(t, input, "explain", "-f", "-").ok(append(want, "!hunter2")...)
	}
}

func TestExplainFindsAPodThatTheDeadlineRemoved(t *testing.T) {
	const (
		loading = `"state":{"running":{"startedAt":"2026-03-02T09:06:00Z"}}`
		killed  = `"state":{"terminated":{"exitCode":137,"finishedAt":"2026-03-02T09:10:30Z"}}`
		looping = `"restartCount":5,"state":{"waiting":{"reason":"CrashLoopBackOff"}},"lastState":{"terminated":{"reason":"OOMKilled","exitCode":137}}`
	)
	late := removedAt(10, "Running", loading)
	timedOut := failedObject("Deployment", "llm-1-deployment", "Progressing", "ProgressDeadlineExceeded", "")
	for input, want := range map[string][]string{
		late:                              {"llm-1-a 1 NeverReady", "progress deadline passed"},
		removedAt(10, "Failed", killed):   {"NeverReady", "!Nothing needs fixing"},
		removedAt(10, "Running", looping): {"OOMKilled", "!NeverReady"},
		removedAt(2, "Running", loading) + timedOut: {"llm-1-a 1 NeverReady", "!deployment/"},

		removedAt(2, "Running", loading):              {"no failure"},
		removedAt(2, "Failed", killed):                {"Disrupted"},
		strings.Replace(late, `"False"`, `"True"`, 1): {"no failure"},
		strings.Replace(late, `Time":"2026-03-02T09:00:00Z"}`, `Time":"2026-03-02T09:10:00Z"}`, 1):               {"no failure"},
		strings.Replace(late, `"conditions":[`, `"conditions":[{"type":"DisruptionTarget","status":"True"},`, 1): {"no failure"},
		late + strings.NewReplacer("600", "3600", "False", "True").Replace(timedOut):                             {"no failure"},
	} {
		offline(t, input, "explain", "-f", "-").ok(want...)
	}
}

func TestExplainNamesThePodInItsCommands(t *testing.T) {
	const pod = `{"kind":"Pod","metadata":{"name":"a","namespace":"demo"},"spec":{"nodeName":"n"},"status":{"phase":"Pending","initContainerStatuses":[{"name":"fetch",%s}]}}`
	offline(t, fmt.Sprintf(pod, `"state":{"terminated":{"exitCode":1}}`), "explain", "-f", "-").ok("kubectl logs a -n demo -c fetch --previous")
	offline(t, fmt.Sprintf(pod, `"state":{"running":{}}`), "explain", "-f", "-").ok("kubectl logs a -n demo -c fetch", "!--previous")
}
