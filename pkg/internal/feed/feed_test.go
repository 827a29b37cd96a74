package feed

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

var noon = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

func atNoon() time.Time { return noon }

func revision(uid types.UID) Revision {
	return Revision{types.NamespacedName{Namespace: "demo", Name: "app"}, uid}
}

func starting(uid, revisionUID types.UID) *watch.Pod {
	return watch.NewPod(failure.Pod{Name: "pod", UID: uid, Created: noon}, watch.Owner{Namespace: "demo", Revision: "app", RevisionUID: revisionUID})
}

func rejected(uid, revisionUID types.UID) *watch.Pod {
	pod := starting(uid, revisionUID)
	pod.Finished, pod.Failures = true, []failure.Failure{{Cause: failure.OutOfCPU, Effect: failure.Ends, At: noon}}
	return pod
}

func counted(f *Feed, rev Revision) (n int32) {
	f.WithLedger(rev, func(l *ledger.Ledger) {
		for _, tally := range l.Summarize(noon, config.Defaults()).Failures {
			n += tally.Count
		}
	})
	return n
}

func TestEachReaderHearsOfEachFailureOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		play func(*Feed)
		want []string
	}{
		"a pod fails, is seen again and is deleted": {
			func(f *Feed) {
				f.OnAdd(starting("a", "r"), false)
				f.OnUpdate(starting("a", "r"), rejected("a", "r"))
				f.OnUpdate(rejected("a", "r"), rejected("a", "r"))
				f.OnDelete(rejected("a", "r"))
			},
			[]string{"a first: 0 new of 0", "a: 1 new of 1", "a: 0 new of 1", "a gone: 0 new of 1"},
		},
		"it had failed before the start": {
			func(f *Feed) { f.OnAdd(rejected("a", "r"), true) },
			[]string{"a first unwitnessed: 1 new of 1"},
		},
		"only its tombstone shows the failure": {
			func(f *Feed) { f.OnDelete(cache.DeletedFinalStateUnknown{Obj: rejected("a", "r")}) },
			[]string{"a gone: 1 new of 1"},
		},
		"another pod has taken its name": {
			func(f *Feed) { f.OnUpdate(starting("a", "r"), rejected("b", "r")) },
			[]string{"a gone: 0 new of 0", "b first: 1 new of 1"},
		},
		"its ReplicaSet has let it go": {
			func(f *Feed) { f.OnUpdate(starting("a", "r"), rejected("a", "")) },
			[]string{"a gone: 0 new of 0"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := New(atNoon)
			var heard [2][]string
			for i := range heard {
				// A reader may use the ledger, which has the Event already.
				f.Subscribe(func(e Event) {
					heard[i] = append(heard[i], fmt.Sprintf("%s: %d new of %d", describe(e), len(e.Failures), counted(f, e.Revision)))
				})
			}
			tc.play(f)
			if diff := cmp.Diff([2][]string{tc.want, tc.want}, heard); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func describe(e Event) string {
	text := string(e.Pod.UID)
	if e.Before == nil {
		text += " first"
	}
	if !e.Witnessed {
		text += " unwitnessed"
	}
	if e.Gone {
		text += " gone"
	}
	return text
}

func TestRevisionsOfOneNameKeepTheirOwnLedgers(t *testing.T) {
	f := New(atNoon)
	check := func(when string, wantOld, wantNew int32) {
		t.Helper()
		f.ForgetOthers(revision("new"))
		if gotOld, gotNew := counted(f, revision("old")), counted(f, revision("new")); gotOld != wantOld || gotNew != wantNew {
			t.Errorf("%s, the old revision has %d failures and the new one %d", when, gotOld, gotNew)
		}
	}
	f.OnAdd(rejected("a", "old"), false)
	f.OnDelete(rejected("b", "new"))
	f.OnDelete(rejected("c", "new"))
	check("While the old one has a pod", 1, 2)
	f.OnDelete(rejected("a", "old"))
	check("Once it has none", 0, 2)

	if f.ForgetOthers(revision("")); len(f.ledgers) > 0 {
		t.Errorf("A deleted revision leaves %v", f.ledgers)
	}
}

func TestTheFeedKnowsAnUnsteeredPodsNeedsAndWhenAGateOpened(t *testing.T) {
	f, gated, steered := New(atNoon), starting("a", "r"), starting("a", "r")
	gated.Placement, gated.Needs = &failure.Placement{Gated: true}, &quarantine.Needs{}
	steered.Placement, steered.Needs = &failure.Placement{Avoids: []string{"bad"}}, &quarantine.Needs{}
	if f.OnAdd(gated, false); !f.GateOpened().IsZero() {
		t.Error("a gate that is closed counts as opened")
	}
	if f.OnUpdate(gated, steered); !f.GateOpened().Equal(noon) || f.Needs(revision("r")) != gated.Needs {
		t.Errorf("a gate opened at %v, and the needs are the steered pod's: %t", f.GateOpened(), f.Needs(revision("r")) == steered.Needs)
	}
}
