package guard

const (
	// SchedulingGate keeps a new pod of a failing revision from the scheduler until a retry is due.
	SchedulingGate = AnnotationPrefix + "backoff"

	// WebhookName names the MutatingWebhookConfiguration and, in the guard's namespace, its Service
	// and the Secret with its certificate.
	WebhookName = Component + "-webhook"

	// WebhookAnnotation on the guard's Lease has the WebhookState that the leader last found.
	WebhookAnnotation = AnnotationPrefix + "webhook"
)

// WebhookState says whether the API server reaches the guard's webhook. It is empty until that is known.
type WebhookState string

const (
	// WebhookReachable means that new pods pass through the webhook.
	WebhookReachable WebhookState = "reachable"
	// WebhookUnreachable means that new pods are neither steered nor paced.
	WebhookUnreachable WebhookState = "unreachable"
)
