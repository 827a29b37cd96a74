package cli

import (
	"fmt"
	"io"
	"slices"
	"time"

	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

const (
	// detailInterval spaces the lines that only bring a count up to date.
	detailInterval = 5 * time.Second
	// heartbeat repeats the last line, since some pipelines end a job that prints nothing.
	heartbeat = time.Minute
)

// step is where a wait stands.
type step struct {
	// topic changes with what is news, and text with each count too.
	topic, text string
}

// progress prints a line for each step. It never redraws one, since its reader is mostly a log.
type progress struct {
	out    io.Writer
	last   step
	lastAt time.Time
}

// tell returns when it next has something to print, if nothing changes.
func (p *progress) tell(s step, now time.Time) time.Time {
	pause := heartbeat
	if s.text != p.last.text {
		pause = detailInterval
	}
	if due := p.lastAt.Add(pause); s.topic == p.last.topic && now.Before(due) {
		return due
	}
	p.last, p.lastAt = s, now
	fmt.Fprintln(p.out, view.Moment(now, now), failure.Printable(s.text, maxLine))
	return now.Add(heartbeat)
}

func (w *waiter) stepOf(l *look) step {
	switch {
	case l.lost != nil:
		return step{"lost", fmt.Sprintf("Out of touch, and trying again: %v", l.lost)}
	case l.refusal != "":
		return step{"refused", fmt.Sprintf("%s has no revision of its new template: %s", w.selection.Service, l.refusal)}
	case l.awaitsKServe:
		return step{"kserve", "KServe has yet to update service " + w.selection.Service}
	case l.revision == nil:
		return step{"missing", "Knative has yet to make a revision of the latest template"}
	}
	s := w.revisionStep(l)
	return step{l.revision.Revision.Name + " " + s.topic, l.revision.Revision.Name + " " + s.text}
}

func (w *waiter) revisionStep(l *look) step {
	r := l.revision
	ready, facts := r.Revision.Status.GetCondition(servingv1.RevisionConditionReady), failure.Describe(l.Causes)
	switch {
	case l.Obstacle == diagnosis.ObstacleNone:
		text := "is Ready"
		if r.Snapshot.Replicas == 0 {
			text += ", and scaled to zero"
		}
		if len(l.Causes) > 0 {
			text += fmt.Sprintf(", after %s (%s)", view.Count(ledger.Total(l.Causes), "failure"), failure.Lead(l.Causes))
		}
		return step{"ready", fmt.Sprintf("%s. It passes at %s, unless a pod fails", text, view.Moment(l.CalmSince.Add(w.gate.Stable), l.at))}
	case l.Obstacle == diagnosis.ObstacleUntested:
		return step{"untested", "is untested, and cannot pass until a request starts a pod that turns Ready (see --allow-untested)"}
	case l.Obstacle == diagnosis.ObstacleWaking && slices.ContainsFunc(r.Snapshot.Pods.Live, func(p ledger.LivePod) bool { return p.WasReady }):
		return step{"unready", "has pods that have stopped being Ready"}
	case l.Obstacle == diagnosis.ObstacleWaking:
		return step{"waking", "is Ready, and is starting a pod from zero"}
	case r.Hold != nil && r.State == guard.StateRetrying && len(r.Snapshot.Pods.Failures)+len(r.Snapshot.Pods.Blocked) == 0:
		text := fmt.Sprintf("is on retry %d", r.Hold.Retries)
		return step{text, text}
	case l.Obstacle == diagnosis.ObstacleHeld && r.Hold.Held():
		return step{r.Next, fmt.Sprintf("is %s: %s. %s", r.State, facts, r.Next)}
	case l.Obstacle == diagnosis.ObstacleHeld && len(r.Causes) == 0:
		return step{"releasing", "is still kept from its autoscaler"}
	case l.Obstacle == diagnosis.ObstacleUnproven && r.Snapshot.Replicas == 0:
		return step{"zero", "has scaled to zero since it last failed, and cannot pass until a request starts a pod"}
	case l.Obstacle == diagnosis.ObstacleFailing, len(r.Causes) > 0:
		return step{"failing " + string(failure.Lead(l.Causes)), "is failing: " + facts}
	}
	s := step{"starting", "is not Ready yet" + inBrackets(ready.GetReason())}
	if ready.IsFalse() {
		s = step{"failed " + ready.Reason, "is not Ready" + inBrackets(ready.Reason)}
	} else if ready.IsTrue() {
		s = step{"down", "has no Ready pod"}
	}
	if waiting := longestWait(r); waiting != nil {
		s.text += ". " + describeWait(waiting)
	}
	return s
}
