package hold

import (
	"context"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// WithdrawRelease removes the release annotation, whatever its value.
func (c Clients) WithdrawRelease(ctx context.Context, o *Objects) error {
	return c.annotateRevision(ctx, o, guard.ReleaseAnnotation, nil)
}
