package failure

import (
	"regexp"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

// maxGeneratedPrefix is how much of generateName the API server keeps before its random suffix.
const maxGeneratedPrefix = 58

var (
	refusalPrefix = regexp.MustCompile(`(?:pods|Pod|replicasets\.apps) "[^"]*" is (?:forbidden|invalid): |^Error creating: |^Failed to create new replica set "[^"]*": |^Internal error occurred: `)
	// clutter buries the rule that a pod broke: OpenShift lists each constraint that it may not use,
	// and GKE Autopilot says who asked.
	clutter = regexp.MustCompile(`provider "[^"]*": Forbidden: not usable by user or serviceaccount,? ?|` +
		`GKE Warden rejected the request because[^\n]*|Requested by user: [^\n]*`)
	objectName = regexp.MustCompile(`[a-z0-9][a-z0-9-]*`)
	// advice is what Pod Security adds to each rule that it names.
	advice = regexp.MustCompile(` \((?:pod or )?(?:containers? ((?:"[^"]*"(?:, )?)+))?[^()]* must [^()]*\)`)
)

// InspectDeployment reports whether the API server refuses to create a Deployment's pods.
func InspectDeployment(d *appsv1.Deployment) (Failure, bool) {
	for _, c := range d.Status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue && c.Reason != "FailedDelete" {
			return Refusal(d.Name, c.Message, latest(c.LastTransitionTime.Time, d.CreationTimestamp.Time)), true
		}
	}
	return Failure{}, false
}

// Refusal judges the API server's answer to a Deployment or ReplicaSet that asked for a pod.
func Refusal(owner, message string, at time.Time) Failure {
	message = message[:min(len(message), maxQuoted)]
	detail := withoutPodNames(clutter.ReplaceAllString(refusalPrefix.ReplaceAllString(message, ""), ""), owner)
	// The names of the rules, and whose containers break them, matter more than the advice on each.
	for _, shorter := range []string{" ($1)", ""} {
		if len(detail) > MaxDetail && strings.Contains(detail, "violates PodSecurity") {
			short := strings.ReplaceAll(advice.ReplaceAllString(detail, shorter), " ()", "")
			if len(short) <= MaxDetail || shorter == "" {
				detail = short
			}
		}
	}
	return Failure{Effect: Blocks, At: at}.as(PodCreationRefused, facts{quote: withoutStop(detail)}, evidence{message: message})
}

// MayBeForPlacement reports whether a refusal could be of a pod's scheduling gates or its affinity. Those
// of a quota, of Pod Security or of a webhook that is down cannot.
func (f Failure) MayBeForPlacement() bool {
	return f.Variant == "" || f.Variant == "PolicyDenied" || f.Variant == "Invalid"
}

// withoutPodNames takes out what differs from one attempt to the next.
func withoutPodNames(message, owner string) string {
	prefix := owner + "-"
	prefix = prefix[:min(len(prefix), maxGeneratedPrefix)]
	return objectName.ReplaceAllStringFunc(message, func(name string) string {
		if strings.HasPrefix(name, prefix) {
			return "POD"
		}
		return name
	})
}

var (
	// controlPlane is the taint of the cluster's own nodes. It is in nearly every tally, and says nothing about the pod.
	controlPlane = regexp.MustCompile(`had untolerated taint \{(?:node-role\.kubernetes\.io/(?:control-plane|master)|CriticalAddonsOnly)[^}]*\}`)
	// nextReason is where one of the scheduler's counts ends and another begins.
	nextReason = regexp.MustCompile(`, (\d+ )`)
)

// unscheduled judges the scheduler's message for a pod that fits no node.
func unscheduled(message string, at time.Time) Failure {
	// What follows the tally is the scheduler's account of the remedies that it tried.
	tally, _, _ := strings.Cut(message, " preemption:")
	tally, _, _ = strings.Cut(tally, " no new claims to deallocate")
	tally = withoutStop(tally[:min(len(tally), maxQuoted)])
	cause := Unschedulable
	if strings.Contains(tally, "node(s) were unschedulable") || strings.Contains(tally, "{"+corev1.TaintNodeUnschedulable+":") {
		cause = NodesCordoned
	}
	known := facts{quote: Printable(shortTally(tally), MaxDetail)}
	return Failure{Effect: Blocks, At: at}.as(cause, known, evidence{message: controlPlane.ReplaceAllString(tally, "")})
}

// shortTally puts taints last in a tally that will be cut. A large cluster has one for each node pool.
func shortTally(tally string) string {
	total, list, ok := strings.Cut(tally, ": ")
	if !ok || len(tally) <= MaxDetail {
		return tally
	}
	reasons := strings.Split(nextReason.ReplaceAllString(strings.ReplaceAll(list, "node(s) had untolerated ", ""), "\n$1"), "\n")
	poolTaint := func(reason string) bool {
		return strings.Contains(reason, "taint {") && !strings.Contains(reason, "{node.kubernetes.io/")
	}
	slices.SortStableFunc(reasons, func(a, b string) int { return trueFirst(!poolTaint(a), !poolTaint(b)) })
	return total + ": " + strings.Join(reasons, ", ")
}
