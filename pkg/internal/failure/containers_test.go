package failure

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
)

var effectNames = map[Effect]string{Ends: "ends", Restarts: "restarts", Blocks: "blocks"}

// brief writes each failure as "cause effect (detail)", with the exit's number for a restart.
func brief(failures []Failure) []string {
	var lines []string
	for _, f := range failures {
		effect := effectNames[f.Effect]
		if f.Effect == Restarts {
			effect = fmt.Sprint("#", f.Exit)
		}
		lines = append(lines, fmt.Sprintf("%s %s (%s)", f.Cause, effect, f.Tally().Detail))
	}
	return lines
}

func TestLivePodFailures(t *testing.T) {
	crash := func() corev1.ContainerState { return exited("Error", 1, 20) }
	stuck := func(reason, message string) *corev1.Pod {
		return pod(container(app, 0, waiting(reason, message), none))
	}
	const notFound = `exec: "serve": executable file not found in $PATH`
	tests := []struct {
		name string
		pod  *corev1.Pod
		want []string
	}{
		{"healthy", healthy(), nil},
		{"no status at all", &corev1.Pod{}, nil},
		{"a slow pull", stuck("ContainerCreating", ""), nil},
		{"gated", pod(unplaced("SchedulingGated", "")), nil},
		{"being deleted", pod(container(app, 2, backOff(), crash()), deleted(30, 300)), nil},
		{"being killed by its kubelet", pod(container(app, 0, crash(), none), disrupted("TerminationByKubelet", lowDisk, 19)), nil},
		{"a container that the kubelet lost did not crash", pod(container(app, 1, lost(), lost())), nil},
		{"nor did one that went down with its node", pod(container(app, 1, running(90), exited("Unknown", 255, 80))), nil},
		{"nor one that a reboot left with no last state", pod(container(app, 1, running(90), none)), nil},
		{"nor all of them after a second reboot", pod(container(app, 2, running(90), none), container(queueProxy, 1, waiting("ContainerCreating", ""), none)), nil},
		{"nor one that is ready again", pod(container(app, 4, running(90), none), func(p *corev1.Pod) { p.Status.ContainerStatuses[0].Ready = true }), nil},
		{"an init container that came good", pod(initContainer(2, exited("Completed", 0, 30), crash())), nil},
		{"an init container that runs again in a new sandbox", pod(initContainer(1, running(40), exited("Completed", 0, 30))), nil},

		{"out of memory, and running again", pod(container(app, 1, running(21), exited("OOMKilled", 137, 20))), []string{"OOMKilled #1 (container user-container, limit 128Mi)"}},
		{"exit code 0", pod(container(app, 0, exited("Completed", 0, 20), none)), []string{"CrashLoop #1 (container user-container, exit code 0)"}},
		{"137 alone is not out of memory", pod(container(app, 4, backOff(), exited("Error", 137, 20))), []string{"CrashLoop #5 (container user-container, exit code 137)"}},
		{"backing off, with the exit trimmed away", pod(container(app, 4, backOff(), none)), []string{"CrashLoop #5 (container user-container)"}},
		{"an init container fails", pod(initContainer(1, backOff(), crash())), []string{"CrashLoop #2 (container setup, exit code 1)"}},
		{"a sidecar exits with 0", pod(sidecar(0, exited("Completed", 0, 20), none)), []string{"CrashLoop #1 (container setup, exit code 0)"}},
		{"an exit that cannot be numbered is only shown", pod(container(app, 2, waiting("PodInitializing", ""), crash())), []string{"CrashLoop blocks (container user-container, exit code 1)"}},

		{"a hook fails", pod(container(app, 1, waiting(reasonHook, ""), crash())), []string{"HookFailed #2 (container user-container)"}},
		{"a hook fails for lack of memory", pod(container(app, 1, waiting(reasonHook, ""), exited("OOMKilled", 137, 20))), []string{"OOMKilled #2 (container user-container, limit 128Mi)"}},

		{"a first start error", pod(container(app, 0, startError(notFound), none)), []string{"ContainerCannotRun blocks (container user-container, command not found: " + notFound + ")"}},
		{"a first start error, seen waiting", pod(container(app, 0, waiting("RunContainerError", notFound), startError(notFound))), []string{"ContainerCannotRun blocks (container user-container, command not found: " + notFound + ")"}},
		{"a start error after restarts", pod(container(app, 2, waiting("RunContainerError", notFound), startError(notFound))), []string{"ContainerCannotRun #3 (container user-container, command not found: " + notFound + ")"}},
		{"never created", stuck("CreateContainerError", "no command specified"), []string{"ContainerCannotRun blocks (container user-container, no command specified)"}},
		{"the kubelet cannot prepare it", stuck("PreCreateHookError", ""), []string{"ContainerCannotRun blocks (container user-container)"}},
		{"the kubelet cannot pin it", stuck("PreStartHookError", ""), []string{"ContainerCannotRun blocks (container user-container)"}},
		{"root is refused", stuck("CreateContainerConfigError", "container has runAsNonRoot and image will run as root"), []string{"ContainerCannotRun blocks (container user-container, refused by runAsNonRoot: container has runAsNonRoot and image will run as root)"}},
		{"user 0 is refused", stuck("CreateContainerConfigError", "container's runAsUser breaks non-root policy"), []string{"ContainerCannotRun blocks (container user-container, refused by runAsNonRoot: container's runAsUser breaks non-root policy)"}},

		{"out of watches", pod(container(app, 1, backOff(), saying("inotify_add_watch: No space left on device", crash()))), []string{"InotifyExhausted #2 (container user-container)"}},
		{"the runtime is out of watches", stuck("CreateContainerError", "failed to create inotify fd: too many open files"), []string{"InotifyExhausted blocks (container user-container)"}},

		{"a missing image", stuck("ErrImagePull", `failed to resolve reference "example.com/shop:v2": not found`), []string{"ImagePullFailed blocks (example.com/shop:v2, not found)"}},
		{"a back-off that hides the error", stuck("ImagePullBackOff", `Back-off pulling image "example.com/shop:v2"`), []string{"ImagePullFailed blocks (example.com/shop:v2)"}},
		{"a bad image name", stuck("InvalidImageName", ""), []string{"ImagePullFailed blocks (example.com/shop:v2, invalid name)"}},
		{"never pull", stuck("ErrImageNeverPull", ""), []string{"ImagePullFailed blocks (example.com/shop:v2, not on the node, and the pull policy is Never)"}},
		{"unsigned", stuck("SignatureValidationFailed", ""), []string{"ImagePullFailed blocks (example.com/shop:v2, signature rejected)"}},
		{"a missing Secret", stuck("CreateContainerConfigError", `secret "db-login" not found`), []string{`ConfigMissing blocks (container user-container, secret "db-login" not found)`}},
		{"a missing key", stuck("CreateContainerConfigError", "couldn't find key url in ConfigMap shop/db"), []string{"ConfigMissing blocks (container user-container, couldn't find key url in ConfigMap shop/db)"}},
		{"another configuration error", stuck("CreateContainerConfigError", "failed to prepare subPath"), []string{"ConfigMissing blocks (container user-container, failed to prepare subPath)"}},

		{"no room", pod(unplaced("Unschedulable", "0/3 nodes are available: 3 Insufficient cpu. no new claims to deallocate, preemption: 0/3 nodes are available: 3 No preemption victims found for incoming pod.")),
			[]string{"Unschedulable blocks (0/3 nodes are available: 3 Insufficient cpu)"}},
		{"cordoned", pod(unplaced("Unschedulable", "0/3 nodes are available: 1 Insufficient memory, 2 node(s) were unschedulable. preemption: not eligible.")),
			[]string{"NodesCordoned blocks (0/3 nodes are available: 1 Insufficient memory, 2 node(s) were unschedulable)"}},
		{"cordoned, told as a taint", pod(unplaced("Unschedulable", "0/1 nodes are available: 1 node(s) had untolerated taint {node.kubernetes.io/unschedulable: }.")),
			[]string{"NodesCordoned blocks (0/1 nodes are available: 1 node(s) had untolerated taint {node.kubernetes.io/unschedulable: })"}},

		{"the user's container comes before Knative's", pod(container(queueProxy, 0, crash(), none), container(app, 0, crash(), none)),
			[]string{"CrashLoop #1 (container user-container, exit code 1)", "CrashLoop #1 (container queue-proxy, exit code 1)"}},
		{"a precise cause comes before a crash", pod(container(app, 0, crash(), none), container(queueProxy, 0, exited("OOMKilled", 137, 20), none)),
			[]string{"OOMKilled #1 (container queue-proxy)", "CrashLoop #1 (container user-container, exit code 1)"}},
		{"what is down comes before what has recovered", pod(container(app, 1, running(21), exited("OOMKilled", 137, 20)), container("logs", 0, crash(), none)),
			[]string{"CrashLoop #1 (container logs, exit code 1)", "OOMKilled #1 (container user-container, limit 128Mi)"}},
		{"a crash, and then the image is gone", pod(container(app, 0, waiting("ImagePullBackOff", ""), crash())),
			[]string{"ImagePullFailed blocks (example.com/shop:v2)", "CrashLoop #1 (container user-container, exit code 1)"}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			if diff := cmp.Diff(test.want, brief(Inspect(test.pod).Failures)); diff != "" {
				t.Errorf("failures (-want +got):\n%s", diff)
			}
		})
	}
}

func TestEverySightingOfAnExitHasOneNumber(t *testing.T) {
	second, third := exited("Error", 1, 20), exited("Error", 2, 50)
	sightings := map[string]option{
		"just dead":          container(app, 2, third, second),
		"backing off":        container(app, 2, backOff(), third),
		"pulling fails":      container(app, 2, waiting("ErrImagePull", ""), third),
		"creating fails":     container(app, 2, waiting("CreateContainerError", ""), third),
		"the next is made":   container(app, 3, waiting("", ""), third),
		"the next is up":     container(app, 3, running(70), third),
		"a copy of the wait": container(app, 2, waiting("ContainerCreating", ""), third),
		"a copy of the run":  container(app, 3, waiting("ContainerCreating", ""), third),
	}
	counted := 0
	for name, sighting := range sightings {
		for _, f := range Inspect(pod(sighting)).Failures {
			if f.Effect != Restarts {
				continue
			}
			counted++
			if f.Exit != 3 || !f.At.Equal(at(50)) || !f.RunStarted.Equal(at(40)) || f.Container != app {
				t.Errorf("%s: %+v, want exit 3 of the run from 40s to 50s", name, f)
			}
		}
	}
	if want := len(sightings) - 2; counted != want {
		t.Errorf("%d sightings were numbered, want all %d that are not copies", counted, want)
	}
}
