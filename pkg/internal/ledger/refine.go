package ledger

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// maxQuestions bounds the look-ups that a storm can cause.
const maxQuestions = 20

// VagueFailure is a failure that its pod's Events may make more precise.
type VagueFailure struct {
	Pod     string
	UID     types.UID
	Failure failure.Failure

	// at is the failure's time in the ledger, and asked when the ledger heard of it.
	at, asked time.Time
}

// Refinement is a failure that has been moved to a more precise cause. A hold's record may have
// taken it in before that.
type Refinement struct {
	From, To guard.Tally
}

func (l *Ledger) ask(q VagueFailure) {
	if q.Failure.Vague() && !slices.Contains(l.vague, q) {
		l.vague = appendLatest(l.vague, q)
	}
}

func appendLatest[T any](list []T, item T) []T {
	return append(list[max(0, len(list)+1-maxQuestions):], item)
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

// VagueFailures returns the latest questions that have no answer yet.
func (l *Ledger) VagueFailures() []VagueFailure {
	return slices.Clone(l.vague)
}

// Resolve settles a question, and moves its failure if the cause is more precise.
func (l *Ledger) Resolve(q VagueFailure, precise failure.Failure) {
	l.vague = slices.DeleteFunc(l.vague, func(open VagueFailure) bool { return open == q })
	asked := entry{pod: q.UID, container: q.Failure.Container, exit: q.Failure.Exit}.sameExit
	if pod, ok := l.live[q.UID]; ok {
		if i := slices.IndexFunc(pod.exits, func(e lastExit) bool { return asked(e.entry) }); i >= 0 {
			pod.exits[i].cause, pod.exits[i].variant, pod.exits[i].doubted = precise.Cause, precise.Variant, false
		}
	}
	if precise.Cause == q.Failure.Cause {
		return
	}
	moved := precise.Tally()
	moved.First, moved.Last = q.at, q.at
	l.refined = appendLatest(l.refined, Refinement{From: q.Failure.Tally(), To: moved})

	for _, e := range l.unfile(keyOf(q.Failure), asked) {
		e.cause = precise.Cause
		l.file(keyOf(precise), e, precise)
	}
}
