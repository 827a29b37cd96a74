// Package guard holds Revision Guard's public names and its hold record.
package guard

import "knative.dev/pkg/apis"

const (
	// Component names the controller in logs, Events, leases and metrics.
	Component = "revision-guard"

	// ConfigName is the ConfigMap, in Knative's namespace, that holds the settings.
	ConfigName = "config-revision-guard"

	// LeaseName is the Lease, in Knative's namespace, that the leading replica holds.
	LeaseName = Component + ".leader.00-of-01"

	// AnnotationPrefix is followed by a ConfigMap key to override that setting for one revision.
	AnnotationPrefix = "revisionguard.dev/"

	// HoldAnnotation on a PodAutoscaler has a Record that an earlier release stored.
	HoldAnnotation = AnnotationPrefix + "hold"

	// ReleaseAnnotation on a Revision, set to ReleaseNow, releases it with a clean slate.
	// It has the autoscaling prefix because any other annotation makes Serving restart the pods.
	ReleaseAnnotation = "autoscaling.knative.dev/guard-release"

	// ReleaseNow is the value of ReleaseAnnotation.
	ReleaseNow = "now"

	// HeldClassSuffix turns an autoscaler class into one that no autoscaler owns.
	HeldClassSuffix = "/held"

	// ConditionPodsHealthy appears on a Revision at its first failure. While it is False, its
	// reason is a Cause.
	ConditionPodsHealthy apis.ConditionType = "PodsHealthy"

	// ConditionHeld is on a Revision for as long as it has a hold record, for those who may not read
	// the PodAutoscaler. Its reason is Capped, Stopped or Retrying.
	ConditionHeld apis.ConditionType = "Held"

	// SummaryAnnotation on one of the guard's Events has its message without the facts and the fix.
	SummaryAnnotation = AnnotationPrefix + "summary"

	// ReasonReleased is the reason of ConditionPodsHealthy from a release until a pod is Ready.
	ReasonReleased = "Released"

	// SchedulingGate keeps a new pod of a failing revision from the scheduler until a retry is due.
	SchedulingGate = AnnotationPrefix + "backoff"

	// WebhookName names the MutatingWebhookConfiguration and, in the guard's namespace, its Service
	// and the Secret with its certificate.
	WebhookName = Component + "-webhook"

	// WebhookAnnotation on the guard's Lease has the WebhookState that the leader last found.
	WebhookAnnotation = AnnotationPrefix + "webhook"
)

// Cause names a way in which pods fail, such as "OutOfCPU". docs/causes.md lists them all.
type Cause string

// WebhookState says whether the API server reaches the guard's webhook. It is empty until that is known.
type WebhookState string

const (
	// WebhookReachable means that new pods pass through the webhook.
	WebhookReachable WebhookState = "reachable"
	// WebhookUnreachable means that new pods are neither steered nor paced.
	WebhookUnreachable WebhookState = "unreachable"
)
