package diagnosis

import "time"

// GoForward is the advice for a revision that DrawsTraffic. It has no command, since the one that
// would run the revision again would also restart the outage.
const GoForward = "To go forward, deploy a fix. Releasing it would send the traffic back to it"

// DrawsTraffic reports whether the traffic has left a revision that failed, and could return if it
// were released: one Ready pod is enough for Knative. No advice may release such a revision.
func (r *Revision) DrawsTraffic() bool {
	return r.Snapshot.Record.RollingBack() || r.Snapshot.Traffic.Bypassed
}

// Next says what the guard does next, or what the user can do if it plans nothing.
func (r *Revision) Next() string {
	switch record := r.Snapshot.Record; {
	case r.RolledBackTo() != "":
		return "Rolled back to " + r.RolledBackTo() + " at " + record.Rollback.At.UTC().Format(time.TimeOnly) + "Z. " + GoForward
	case r.DrawsTraffic() && record.Held() && !record.RollingBack() && record.RetryAt.IsZero():
		return "No retry is planned. " + GoForward
	default:
		return r.Message().Next
	}
}
