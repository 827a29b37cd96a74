package revision

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/internal/pacing"
	"revisionguard.dev/revision-guard/pkg/webhook"
)

// Advisor tells the webhook what to do with a revision's new pods.
func Advisor(context.Context) webhook.Advisor {
	return func(string, string, types.UID) pacing.Treatment { return pacing.Treatment{} }
}
