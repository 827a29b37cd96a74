package guard

import "slices"

// These are written by hand because controller-gen cannot copy a time.Time.

// DeepCopy returns a copy that shares no memory with the record, or nil for nil.
func (r *Record) DeepCopy() *Record {
	if r == nil {
		return nil
	}
	out := new(Record)
	r.DeepCopyInto(out)
	return out
}

// DeepCopyInto copies the record, so that the two share no memory.
func (r *Record) DeepCopyInto(out *Record) {
	*out = *r
	out.Causes = slices.Clone(r.Causes)
	if r.Rollback != nil {
		rollback := *r.Rollback
		out.Rollback = &rollback
	}
}

// DeepCopyInto copies the history, so that the two share no memory.
func (h *History) DeepCopyInto(out *History) {
	*out = *h
	out.Failures, out.Actions = slices.Clone(h.Failures), slices.Clone(h.Actions)
}

// DeepCopyInto copies the tally.
func (t *Tally) DeepCopyInto(out *Tally) {
	*out = *t
}
