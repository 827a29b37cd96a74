package hold

import (
	"context"
	"encoding/json"
	"errors"

	"knative.dev/serving/pkg/apis/autoscaling"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// Stored reports whether the PodAutoscaler has this record and, for a hold, the held class.
func (o Objects) Stored(record *guard.Record) bool {
	return o.copiesRecord() || o.HasRecord(record) && (!record.Held() || isHeld(o.Autoscaler.Class()))
}

// HasRecord reports whether the PodAutoscaler has this record, which may be nil.
func (o Objects) HasRecord(record *guard.Record) bool {
	have, ok := o.recordText()
	if record == nil {
		return !ok
	}
	want, err := json.Marshal(record)
	return err == nil && have == string(want)
}

// Store writes the record, or deletes it, and for a hold takes the revision from its autoscaler in
// the same patch. It comes before Enforce, so whatever is half done, the record says which way
// to go on. It fails with ErrStale if the record is no longer the one in o.
func (c Clients) Store(ctx context.Context, o *Objects, record *guard.Record) error {
	switch {
	case o.Stored(record):
		return nil
	case o.Autoscaler == nil:
		return errors.New("cannot store the hold record: the revision has no PodAutoscaler")
	case record == nil:
		return c.patchAutoscaler(ctx, o, operation{Op: "remove", Path: annotationPath(guard.HoldAnnotation)})
	}
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	changes := []operation{set(guard.HoldAnnotation, string(text))}
	if record.Held() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, webhookPatience)
		defer cancel()
		changes = append(changes, set(autoscaling.ClassAnnotationKey, withHold(o.Autoscaler.Class(), true)))
	}
	return c.patchAutoscaler(ctx, o, changes...)
}
