package failure

import (
	"regexp"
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
	for i := range d.Status.Conditions {
		c := &d.Status.Conditions[i]
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue && c.Reason != "FailedDelete" {
			return Refusal(d.Name, c.Message, later(c.LastTransitionTime.Time, d.CreationTimestamp.Time)), true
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
	return Failure{
		Cause: PodCreationRefused, Variant: match(PodCreationRefused, evidence{message: message}).name,
		Effect: Blocks, At: at, Detail: fit(withoutStop(detail), MaxDetail),
	}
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
