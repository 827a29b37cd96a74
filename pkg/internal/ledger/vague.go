package ledger

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// VagueFailure is a failure that its pod's Events may make more precise.
type VagueFailure struct {
	Pod     string
	UID     types.UID
	Failure failure.Failure

	// at is the failure's time in the ledger, and seen when the ledger heard of it.
	at, seen time.Time
}

// Refinement is a failure that has been moved to a more precise cause. A hold's record may have
// taken it in before that.
type Refinement struct {
	From, To guard.Tally
}

// Refine moves the failures that Events have made more precise since they were stored. One that has
// been moved is no later than the last of its new cause, so none moves twice.
func Refine(stored []guard.Tally, refinements []Refinement) []guard.Tally {
	tallies := slices.Clone(stored)
	for _, r := range refinements {
		at := r.To.Last.UTC()
		find := func(like guard.Tally) int {
			return slices.IndexFunc(tallies, func(t guard.Tally) bool { return byCauseAndNode(t, like) == 0 && !t.Last.Before(at) })
		}
		if i := find(r.From); i >= 0 && !tallies[i].First.After(at) && find(r.To) < 0 {
			r.To.First, r.To.Last = at, at
			tallies = append(tallies, r.To)
			tallies[i].Count--
		}
	}
	return slices.DeleteFunc(tallies, func(t guard.Tally) bool { return t.Count == 0 })
}

// VagueFailures returns the latest that have yet to be resolved.
func (l *Ledger) VagueFailures() []VagueFailure {
	return slices.Clone(l.vague)
}

// Resolve takes in what Events made of a vague failure, and moves it if the cause is more precise.
func (l *Ledger) Resolve(vague VagueFailure, precise failure.Failure) {
	l.vague = slices.DeleteFunc(l.vague, func(open VagueFailure) bool { return open == vague })
	same := entry{pod: vague.UID, container: vague.Failure.Container, exit: vague.Failure.Exit}.sameExit
	if pod, ok := l.live[vague.UID]; ok {
		if i := slices.IndexFunc(pod.exits, func(e lastExit) bool { return same(e.entry) }); i >= 0 {
			pod.exits[i].key, pod.exits[i].doubted = keyOf(precise), false
		}
	}
	if precise.Cause == vague.Failure.Cause {
		return
	}
	moved := precise.Tally()
	moved.First, moved.Last = vague.at, vague.at
	l.refined = lastOf(append(l.refined, Refinement{From: vague.Failure.Tally(), To: moved}), maxRecent)
	for _, e := range l.extract(keyOf(vague.Failure), same) {
		l.insert(keyOf(precise), e, precise)
	}
}
