package hold

import (
	"context"
	"strings"

	"k8s.io/utils/ptr"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// releasedText in the PodAutoscaler's hold annotation asks for a release.
const releasedText = "released"

// ReleaseAsked reports whether someone has asked for a release that has yet to end.
func (o Objects) ReleaseAsked() bool {
	return o.askedOnRevision() || o.askedOnAutoscaler()
}

func (o Objects) askedOnRevision() bool {
	return strings.EqualFold(strings.TrimSpace(o.Revision.Annotations[guard.ReleaseAnnotation]), guard.ReleaseNow)
}

func (o Objects) askedOnAutoscaler() bool {
	return o.annotation(guard.HoldAnnotation) == releasedText
}

// BadRelease reports whether the release annotation has a value that asks for nothing.
func (o Objects) BadRelease() bool {
	_, ok := o.Revision.Annotations[guard.ReleaseAnnotation]
	return ok && !o.askedOnRevision()
}

// AskRelease puts the release annotation on the Revision, for the controller to act on.
func (c Clients) AskRelease(ctx context.Context, o *Objects) error {
	return c.annotateRevision(ctx, o, guard.ReleaseAnnotation, ptr.To(guard.ReleaseNow))
}

// AskReleaseOnAutoscaler is AskRelease with no write to the Revision, which could restart its pods.
func (c Clients) AskReleaseOnAutoscaler(ctx context.Context, o *Objects) error {
	return c.patchAutoscaler(ctx, o, set(guard.HoldAnnotation, releasedText))
}

// WithdrawRelease removes the release annotation, whatever its value.
func (c Clients) WithdrawRelease(ctx context.Context, o *Objects) error {
	return c.annotateRevision(ctx, o, guard.ReleaseAnnotation, nil)
}

func acknowledgeOnRevision(o *Objects) write {
	if !o.askedOnRevision() {
		return nil
	}
	return func(ctx context.Context, c Clients) error { return c.WithdrawRelease(ctx, o) }
}

func acknowledgeOnAutoscaler(o *Objects) write {
	if !o.askedOnAutoscaler() {
		return nil
	}
	return func(ctx context.Context, c Clients) error {
		return c.patchAutoscaler(ctx, o, remove(guard.HoldAnnotation))
	}
}
