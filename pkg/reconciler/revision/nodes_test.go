package revision

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

func TestOnlyNewsOfTheBlamedNodeRetriesAHold(t *testing.T) {
	tainted := func(effect corev1.TaintEffect) watch.Node {
		return watch.Node{Taints: []corev1.Taint{{Key: "broken", Effect: effect}}}
	}
	update := func(before, after watch.Node) func(*fixture) {
		before.Name, after.Name = "n1", "n1"
		return func(f *fixture) { f.nodeChanges.OnUpdate(&before, &after) }
	}
	plain, cordoned, pressed := watch.Node{}, watch.Node{Cordoned: true}, watch.Node{UnderPressure: true}
	for name, tc := range map[string]struct {
		change func(*fixture)
		want   string
	}{
		"cordoned":                {update(plain, cordoned), onTrial},
		"tainted":                 {update(plain, tainted(corev1.TaintEffectNoSchedule)), onTrial},
		"its taint made stronger": {update(tainted(corev1.TaintEffectPreferNoSchedule), tainted(corev1.TaintEffectNoExecute)), onTrial},
		"relieved":                {update(pressed, plain), onTrial},
		"replaced":                {update(plain, watch.Node{UID: "new"}), onTrial},
		"deleted":                 {func(f *fixture) { f.nodeChanges.OnDelete(&watch.Node{Name: "n1"}) }, onTrial},
		"deleted unseen":          {func(f *fixture) { f.nodeChanges.OnDelete(cache.DeletedFinalStateUnknown{Key: "n1"}) }, onTrial},

		"a heartbeat":          {update(plain, watch.Node{ResourceVersion: "2"}), stopped},
		"still cordoned":       {update(cordoned, cordoned), stopped},
		"still tainted":        {update(tainted(corev1.TaintEffectNoSchedule), tainted(corev1.TaintEffectNoSchedule)), stopped},
		"a taint that is weak": {update(plain, tainted(corev1.TaintEffectPreferNoSchedule)), stopped},
		"put under pressure":   {update(plain, pressed), stopped},
		"another node cordoned": {func(f *fixture) {
			f.nodeChanges.OnUpdate(&watch.Node{Name: "n2"}, &watch.Node{Name: "n2", Cordoned: true})
		}, stopped},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, slowRetry)
			stop(f)
			enqueued := false
			f.enqueue = func(types.NamespacedName, time.Duration) { enqueued = true }
			f.now = f.now.Add(time.Second)
			if tc.change(f); tc.want == onTrial && !enqueued {
				t.Error("the hold is not enqueued")
			}
			if f.reconcile(); f.state() != tc.want {
				t.Errorf("state is %q, want %q", f.state(), tc.want)
			}
		})
	}
}

func TestNewsFromBeforeTheStartRetriesOnce(t *testing.T) {
	for name, find := range map[string]func(*fixture){
		"cordoned": func(f *fixture) { f.nodeChanges.OnAdd(&watch.Node{Name: "n1", Cordoned: true}, true) },
		"missing":  func(f *fixture) { f.must(f.informers.Nodes.GetStore().Delete(&watch.Node{Name: "n1"})) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, slowRetry)
			stop(f)
			f.now = f.now.Add(time.Second)
			f.restart()
			f.nodeChanges.OnAdd(&watch.Node{Name: "n1"}, true)
			if f.reconcile(); f.state() != stopped {
				t.Fatalf("with no news, state is %q", f.state())
			}
			find(f)
			if f.reconcile(); f.state() != onTrial {
				t.Fatalf("state is %q", f.state())
			}
			storm(f)
			f.reconcile()
			f.now = f.now.Add(time.Second)
			if f.reconcile(); f.state() != stopped {
				t.Errorf("after the retry has failed, state is %q", f.state())
			}
		})
	}
}

func TestOldNewsIsForgotten(t *testing.T) {
	f := newFixture(t)
	f.nodeChanges.OnAdd(&watch.Node{Name: "n1", Cordoned: true}, false)
	f.now = f.now.Add(nodeChangeLife + time.Second)
	f.nodeChanges.OnDelete(&watch.Node{Name: "n2"})
	if news := f.nodeChanges.about([]guard.Tally{{Node: "n1"}, {Node: "n2"}, {Node: ""}}); !news.Changed["n1"].IsZero() || !news.Changed[""].IsZero() || !news.Changed["n2"].Equal(f.now) {
		t.Errorf("the news is %v", news)
	}
}
