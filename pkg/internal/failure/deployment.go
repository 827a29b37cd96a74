package failure

import (
	"regexp"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

// maxGeneratedPrefix is how much of generateName the API server keeps before its random suffix.
const maxGeneratedPrefix = 58

var (
	refusalPrefix = regexp.MustCompile(`^(?:pods|Pod) "[^"]*" is (?:forbidden|invalid): `)
	objectName    = regexp.MustCompile(`[a-z0-9][a-z0-9-]*`)
)

// InspectDeployment reports whether the API server refuses to create a Deployment's pods.
func InspectDeployment(d *appsv1.Deployment) (Failure, bool) {
	for i := range d.Status.Conditions {
		c := &d.Status.Conditions[i]
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue && c.Reason != "FailedDelete" {
			return Failure{
				Cause:  PodCreationRefused,
				Effect: Blocks,
				At:     later(c.LastTransitionTime.Time, d.CreationTimestamp.Time),
				Detail: Printable(withoutStop(withoutPodNames(c.Message, d.Name)), MaxDetail),
			}, true
		}
	}
	return Failure{}, false
}

// withoutPodNames takes out what differs from one attempt to the next.
func withoutPodNames(message, deployment string) string {
	prefix := deployment + "-"
	prefix = prefix[:min(len(prefix), maxGeneratedPrefix)]
	return objectName.ReplaceAllStringFunc(refusalPrefix.ReplaceAllString(message, ""), func(name string) string {
		if strings.HasPrefix(name, prefix) {
			return "POD"
		}
		return name
	})
}
