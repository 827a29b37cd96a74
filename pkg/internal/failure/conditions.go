package failure

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

var (
	// revisionFailed is how a Configuration, and so a Service, repeats a Revision's message without its reason.
	revisionFailed = regexp.MustCompile(`(?s)^Revision "([^"]*)" failed with message: (.*?)\.?$`)
	// unresolved is Knative's error for a tag that its controller cannot turn into a digest.
	unresolved      = regexp.MustCompile(`(?s)^Unable to fetch image "([^"]*)": (?:failed to resolve image to digest: )?(.*)`)
	backingOffImage = regexp.MustCompile(`^Back-off pulling image "([^"]*)"`)
	missingConfig   = regexp.MustCompile(`(?i)(?:secret|configmap)s? "[^"\s]+" not found|couldn't find key \S+ in (?:Secret|ConfigMap) \S+`)
)

// Verdict is what a failed condition of a Revision, a Service or a Deployment comes to.
type Verdict struct {
	Failure
	// Revision is set if the message names one.
	Revision string
	Output   *Output

	// guardMessage is set if the guard wrote the condition. It has the facts and the fix, and is shown as it is.
	guardMessage string
}

// Explained reports whether the condition names a cause.
func (v Verdict) Explained() bool { return v.Variant != unexplained }

// PastDeadline reports whether all that it says is that no pod turned Ready in time.
func (v Verdict) PastDeadline() bool { return v.Variant == pastDeadline }

// Describe says what happened. A condition does not tell how often, so this has no count of its own.
func (v Verdict) Describe() string {
	if v.guardMessage == "" && (variantOf(v.Cause, v.Variant).fact != "" || v.Cause == PodCreationRefused) {
		return Describe([]guard.Tally{v.Tally()})
	}
	return "its conditions report " + string(v.Cause) + around(": ", cmp.Or(v.guardMessage, v.Tally().Detail), "")
}

// Hint says how to fix it.
func (v Verdict) Hint(pods Pods) string { return Hint([]guard.Tally{v.Tally()}, pods) }

// InspectCondition judges the reason and message of a failed condition of the named object.
func InspectCondition(object, reason, message string) Verdict {
	var v Verdict
	if m := revisionFailed.FindStringSubmatch(message); m != nil {
		v.Revision, reason, message = m[1], "", m[2]
	}
	message, v.Output = cutOutput(message)
	// The scheduler has the reason Unschedulable too.
	if cause := guard.Cause(reason); Known(cause) && cause != Unschedulable {
		v.Cause, v.guardMessage = cause, Printable(withoutStop(message), maxDescription)
		if slices.ContainsFunc(variants[cause], func(v variant) bool { return v.words != nil && v.blame != rowOf(cause).blame }) {
			v.Variant = seeMessage
		}
		return v
	}
	if v.Failure = reported(object, reason, message, v.Output); !v.Explained() && reason == "" {
		// With its reason gone, it may be an error that quotes a hook's output or a variable's value.
		v.Failure, v.Output = v.asVariant(PodFailed, unexplained, facts{note: "a revision failed"}), cmp.Or(v.Output, newOutput("", message))
	}
	return v
}

// reported judges a condition that Knative or Kubernetes wrote.
func reported(object, reason, message string, output *Output) Failure {
	switch image := unresolved.FindStringSubmatch(message); {
	case output != nil && message == "":
		return reportedExit(reason, output.Text)
	case image != nil:
		f := Failure{Effect: Blocks}.as(pullCause(facts{image: image[1]}, "", image[2]))
		// The other variants are about nodes, which have no part in resolving a tag.
		if f.Variant != "NotFound" && f.Variant != "AccessDenied" {
			f.Variant = tagUnresolved
		}
		return f
	case reason == "ProgressDeadlineExceeded", reason == "TimedOut",
		containsAny(message, "Initial scale was never achieved", "has timed out progressing", "could not be activated"):
		return Failure{Effect: Blocks}.asVariant(NeverReady, pastDeadline, quoteKubelet(reason, message))
	case reason == corev1.PodReasonUnschedulable, strings.Contains(message, " nodes are available"):
		return unscheduled(message, time.Time{})
	case reason == "FailedCreate", reason == "ReplicaSetCreateError", containsAny(message, `" is forbidden: `, "admission webhook", "failed calling webhook"):
		return Refusal(object, message, time.Time{})
	case reason == "" && containsAny(message, "Back-off pulling image", "ailed to pull"):
		reason = "ErrImagePull"
	case reason == "" && missingConfig.MatchString(message):
		// With its reason gone, the rest of the message may be a container's.
		reason, message = reasonConfig, missingConfig.FindString(message)
	}

	// At the deadline, Serving copies what a container waits for.
	waiting := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	switch f, ok := blocked(&corev1.Pod{}, &corev1.ContainerStatus{State: waiting, Image: submatches(backingOffImage, message)[1]}); {
	case ok:
		return f
	case reason == reasonBackOff:
		return Failure{}.asVariant(CrashLoop, "", facts{reason: reason})
	case slices.Contains(creatingReasons, reason):
		return PastDeadline("still " + reason)
	}
	return Failure{}.asVariant(PodFailed, unexplained, quoteKubelet(reason, message))
}

// reportedExit judges a reason such as ExitCode1, which a Service leaves out.
func reportedExit(reason, output string) Failure {
	if strings.Contains(output, "container could not be located") {
		return Failure{}.asVariant(PodFailed, "", facts{note: "the kubelet lost its container, as after an eviction"})
	}
	exit := &corev1.ContainerStateTerminated{ExitCode: -1, Message: output}
	code, err := strconv.ParseInt(strings.TrimPrefix(reason, "ExitCode"), 10, 32)
	if err == nil {
		exit.ExitCode = int32(code)
	}
	if quoteRuntime(output) != "" && containsAny(output, "OCI runtime", "containerd task") {
		exit.Reason = "StartError"
	}
	// A container could have written all of it, so nothing is quoted.
	cause, _, e := exitCause(&corev1.Pod{}, &corev1.ContainerStatus{}, exit)
	return Failure{}.as(cause, facts{hasExitCode: err == nil && cause == CrashLoop, exitCode: exit.ExitCode}, e)
}
