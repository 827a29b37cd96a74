package failure

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"knative.dev/serving/pkg/apis/serving"
)

const (
	defaultProgressDeadline = 10 * time.Minute
	// leastPatience keeps a very short progress deadline from making every start a failure.
	leastPatience = 10 * time.Second
	// deadlineLead is how much older than its first pod a Deployment may be. Its deadline runs from then.
	deadlineLead = 5 * time.Second
)

// Step is how far a pod has got on its way to Ready.
type Step uint8

const (
	// Preparing is a pod with no container yet. It may lack a volume or its sandbox, or be pulling
	// an image: the kubelet writes no status between those.
	Preparing Step = iota + 1
	// Prepared is the same, where the status shows that the volumes and the sandbox are there.
	Prepared
	// Probing is a pod whose containers all run.
	Probing
)

// Start is a pod that has not failed, and has yet to turn Ready. Only time or Events can tell a slow
// one from a stuck one.
type Start struct {
	// Since is when the step began, plus the time that the pod's own probes allow.
	Since time.Time
	// Container is the one that is not ready, and Port the one that Knative probes.
	Container string
	Port      int32
	Step      Step
}

func starting(p *corev1.Pod, pod *Pod) *Start {
	var running, waiting int
	for status := range containerStatuses(p) {
		if status.State.Running != nil {
			running++
		} else if status.State.Waiting != nil {
			waiting++
		}
	}
	switch {
	case running == 0 && pod.Node != "":
		if c := condition(p, corev1.PodReadyToStartContainers); c.Status == corev1.ConditionTrue {
			return &Start{Step: Prepared, Since: plausible(p, c.LastTransitionTime.Time)}
		}
		return &Start{Step: Preparing, Since: plausible(p, unreadySince(p))}
	case p.Status.Phase == corev1.PodRunning && waiting == 0 && !pod.WasReady:
		return probing(p)
	}
	return nil
}

func probing(p *corev1.Pod) *Start {
	start := Start{Step: Probing}
	for status := range containerStatuses(p) {
		if status.State.Running == nil {
			continue
		}
		spec := containerSpec(p, status.Name)
		since := plausible(p, status.State.Running.StartedAt.Time).Add(seconds(startupSeconds(spec)))
		if spec.ReadinessProbe != nil {
			since = since.Add(seconds(spec.ReadinessProbe.InitialDelaySeconds))
		}
		if i := slices.IndexFunc(spec.Ports, func(port corev1.ContainerPort) bool { return port.Name == "user-port" }); i >= 0 {
			start.Port = spec.Ports[i].ContainerPort
		}
		start.Since = latest(start.Since, since)
		// Knative's sidecar is unready whenever another container is.
		if !status.Ready && (start.Container == "" || start.Container == queueProxy || status.Name != queueProxy && isInjected(status.Name)) {
			start.Container = status.Name
		}
	}
	if start.Container == "" {
		return nil
	}
	return &start
}

// startupSeconds is how long a container's startup probe lets it load.
func startupSeconds(c corev1.Container) int32 {
	probe := c.StartupProbe
	if probe == nil {
		return 0
	}
	const year = 365 * 24 * 60 * 60
	total := int64(probe.InitialDelaySeconds) + int64(cmp.Or(probe.FailureThreshold, 3))*int64(cmp.Or(probe.PeriodSeconds, 10))
	return int32(max(0, min(total, year))) //nolint:gosec // Bounded.
}

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }

// ProgressDeadline is the one that a pod's revision has set, or else Knative's default.
func ProgressDeadline(p *corev1.Pod) time.Duration {
	if deadline, err := time.ParseDuration(p.Annotations[serving.ProgressDeadlineAnnotationKey]); err == nil && deadline > 0 {
		return deadline
	}
	return defaultProgressDeadline
}

// NeverReady returns the failure that a pod has from its At on, unless it turns Ready first. A wrong
// port looks just like a long load, so it waits for half of the time that the owner has allowed.
func (p *Pod) NeverReady(progressDeadline time.Duration) (Failure, bool) {
	start := p.Start
	if start == nil || start.Step != Probing {
		return Failure{}, false
	}
	known := facts{container: start.Container, note: "its readiness probe fails"}
	if start.Container == queueProxy {
		known.port = start.Port
	}
	at := start.Since.Add(max(leastPatience, cmp.Or(progressDeadline, defaultProgressDeadline)/2))
	return Failure{Effect: Blocks, At: at, Node: p.Node, Container: start.Container}.as(NeverReady, known, evidence{}), true
}

// PastDeadline is the failure of a pod that the progress deadline found not Ready. The note says how far it got.
func PastDeadline(note string) Failure {
	return Failure{Effect: Blocks}.asVariant(NeverReady, pastDeadline, facts{note: note})
}

// Removal is the deletion of a pod that had never been Ready.
type Removal struct {
	// Before is the pod as it stood, without the exits that its deletion caused.
	Before *corev1.Pod
	// Age is zero if the status does not show for certain that the pod was never Ready.
	Age time.Duration
}

// AtDeadline reports whether the pod had had all of its time. Knative then scales its revision to zero.
func (r Removal) AtDeadline(deadline time.Duration) bool {
	return r.Age > 0 && r.Age >= deadline-deadlineLead
}

// RemovalOf reports false for a pod that has served, or that ended for a reason of its own, such as a drain.
func RemovalOf(p *corev1.Pod) (Removal, bool) {
	if p.DeletionTimestamp == nil || disruption(p).Type != "" || finished(p) && !endedByDeletion(p, statedEnding(p)) {
		return Removal{}, false
	}
	before, began := p.DeepCopy(), deletionBegan(p)
	if before.DeletionTimestamp = nil; finished(p) {
		before.Status.Phase = corev1.PodRunning
	}
	for status, isInit := range containerStatuses(before) {
		exit := status.State.Terminated
		switch {
		case exit == nil, isInit && exit.ExitCode == 0:
		case exit.Reason == reasonLost:
			status.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{}}
		case !exit.FinishedAt.Time.Before(began), graceless(p) && status.RestartCount == 0:
			status.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: exit.StartedAt}}
		}
	}
	if _, wasReady, _ := readiness(before); wasReady {
		return Removal{}, false
	}
	removal := Removal{Before: before}
	if condition(p, corev1.PodReady).Type != "" && !p.CreationTimestamp.IsZero() {
		removal.Age = began.Sub(p.CreationTimestamp.Time)
	}
	return removal, true
}
