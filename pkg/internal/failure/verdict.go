package failure

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// revisionFailed is how a Configuration, and so a Service, repeats a Revision's message without its reason.
var revisionFailed = regexp.MustCompile(`(?s)^Revision "([^"]*)" failed with message: (.*?)\.?$`)

// unresolved is Knative's error for a tag that its controller cannot turn into a digest.
var unresolved = regexp.MustCompile(`(?s)^Unable to fetch image "([^"]*)": (?:failed to resolve image to digest: )?(.*)`)

var backingOffImage = regexp.MustCompile(`^Back-off pulling image "([^"]*)"`)

// Verdict is what a failed condition of a Revision, a Service or a Deployment comes to.
type Verdict struct {
	Failure
	// Revision is set if the message names one.
	Revision string
	Output   *Output
}

// Explained reports whether the condition names a cause.
func (v Verdict) Explained() bool { return v.Variant != unexplained }

// PastDeadline reports whether all that it says is that no pod turned Ready in time.
func (v Verdict) PastDeadline() bool { return v.Variant == pastDeadline }

func (v Verdict) tallies() []guard.Tally {
	return []guard.Tally{{Cause: v.Cause, Variant: v.Variant, Count: 1, Detail: v.Detail}}
}

// Describe says what happened. A condition does not tell how often, so this has no count of its own.
func (v Verdict) Describe() string {
	if variantOf(v.Cause, v.Variant).fact != "" || v.Cause == PodCreationRefused {
		return Describe(v.tallies())
	}
	return "its conditions report " + string(v.Cause) + around(": ", v.Detail, "")
}

// Hint says how to fix it.
func (v Verdict) Hint(pods Pods) string { return Hint(v.tallies(), pods) }

// InspectCondition judges the reason and message of a failed condition of the named object.
func InspectCondition(object, reason, message string) Verdict {
	var v Verdict
	if m := revisionFailed.FindStringSubmatch(message); m != nil {
		v.Revision, reason, message = m[1], "", m[2]
	}
	message, v.Output = CutOutput(message)
	v.Failure = reported(object, reason, message, v.Output)
	if !v.Explained() && reason == "" {
		// With its reason gone, it may be an error that quotes a hook's output or a variable's value.
		if v.Detail = "a revision failed"; v.Output == nil {
			v.Output = newOutput("", message)
		}
	}
	v.Detail = Printable(v.Detail, MaxDetail)
	return v
}

func reported(object, reason, message string, output *Output) Failure {
	switch image := unresolved.FindStringSubmatch(message); {
	case Known(guard.Cause(reason)) && reason != string(Unschedulable):
		// This is the guard's own mark. Its fact ends with the detail, and the fix follows.
		fact, _, _ := strings.Cut(message, "). ")
		if fact != message {
			fact += ")"
		}
		return Failure{Cause: guard.Cause(reason), Variant: match(guard.Cause(reason), evidence{message: fact}).name, Detail: fact}
	case output != nil && message == "":
		return reportedExit(reason, output.Text)
	case image != nil:
		return unresolvedTag(image[1], image[2])
	case reason == "ProgressDeadlineExceeded", reason == "TimedOut",
		containsAny(message, "Initial scale was never achieved", "has timed out progressing", "could not be activated"):
		return PastDeadline(quoteKubelet(reason, message))
	case reason == corev1.PodReasonUnschedulable, strings.Contains(message, " nodes are available"):
		return unscheduled(&corev1.PodCondition{Message: message})
	case reason == "FailedCreate", reason == "ReplicaSetCreateError", containsAny(message, `" is forbidden: `, "admission webhook", "failed calling webhook"):
		return Refusal(object, message, time.Time{})
	case reason == "" && containsAny(message, "Back-off pulling image", "ailed to pull"):
		reason = "ErrImagePull"
	case reason == "" && missingConfig.MatchString(message):
		reason = "CreateContainerConfigError"
	}
	// At the deadline, Serving copies what a container waits for.
	waiting := &corev1.ContainerStatus{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}}
	if m := backingOffImage.FindStringSubmatch(message); m != nil {
		waiting.Image = m[1]
	}
	if f, ok := blocked(&corev1.Pod{}, waiting); ok {
		return f
	}
	switch reason {
	case reasonBackOff:
		return Failure{Cause: CrashLoop, Detail: reason}
	case "ContainerCreating", "PodInitializing":
		return PastDeadline("still " + reason)
	}
	return Failure{Cause: PodFailed, Variant: unexplained, Detail: quoteKubelet(reason, message)}
}

// reportedExit judges a reason such as ExitCode1, which a Service leaves out.
func reportedExit(reason, output string) Failure {
	if strings.Contains(output, "container could not be located") {
		return Failure{Cause: PodFailed, Detail: "the kubelet lost its container, as after an eviction"}
	}
	exit := &corev1.ContainerStateTerminated{ExitCode: -1, Message: output}
	code, err := strconv.ParseInt(strings.TrimPrefix(reason, "ExitCode"), 10, 32)
	if err == nil {
		exit.ExitCode = int32(code)
	}
	if quoteRuntime(output) != "" && containsAny(output, "OCI runtime", "containerd task") {
		exit.Reason = "StartError"
	}
	var f Failure
	f.Cause, f.Variant, f.Detail = exitCause(&corev1.Pod{}, &corev1.ContainerStatus{}, exit)
	if exit.Reason != "" {
		// A container could have written this, so none of it is repeated.
		f.Detail = variantOf(f.Cause, f.Variant).gist
	} else if err != nil && f.Cause == CrashLoop {
		f.Detail = ""
	}
	return f
}

// unresolvedTag keeps the variants that are about the image or its registry. No node has a part in it.
func unresolvedTag(image, message string) Failure {
	variant, detail := pullFailure(image, "", "", "", message)
	switch variant {
	case "NotFound", "AccessDenied":
	default:
		variant = tagUnresolved
	}
	return Failure{Cause: ImagePullFailed, Variant: variant, Effect: Blocks, Detail: detail}
}
