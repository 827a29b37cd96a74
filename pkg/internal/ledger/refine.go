package ledger

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// maxQuestions bounds the look-ups that a storm can cause.
const maxQuestions = 20

// Question is a failure that its pod's Events may make more precise.
type Question struct {
	Pod     string
	UID     types.UID
	Failure failure.Failure
}

func (l *Ledger) ask(q Question) {
	if !failure.Vague(q.Failure.Cause) || slices.Contains(l.vague, q) {
		return
	}
	if len(l.vague) == maxQuestions {
		l.vague = slices.Delete(l.vague, 0, 1)
	}
	l.vague = append(l.vague, q)
}

// HasQuestions reports whether TakeQuestions would return any.
func (l *Ledger) HasQuestions() bool {
	return len(l.vague) > 0
}

// TakeQuestions returns the latest questions, each of them once.
func (l *Ledger) TakeQuestions() []Question {
	questions := l.vague
	l.vague = nil
	return questions
}

// Answer moves the failure in question to a more precise cause.
func (l *Ledger) Answer(q Question, precise failure.Failure) {
	asked := entry{pod: q.UID, container: q.Failure.Container, exit: q.Failure.Exit}.sameExit
	for _, e := range l.unfile(seriesKey{q.Failure.Cause, q.Failure.Node}, asked) {
		e.cause = precise.Cause
		l.file(e, precise)
	}
	if pod, ok := l.live[q.UID]; ok {
		if i := slices.IndexFunc(pod.exits, asked); i >= 0 {
			pod.exits[i].cause = precise.Cause
		}
	}
}
