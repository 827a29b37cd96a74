package revision

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

func routed(o *hold.Objects) {
	o.Revision.Annotations[serving.RoutesAnnotationKey] = "app"
	o.Revision.Labels = map[string]string{serving.ConfigurationLabelKey: "app", serving.ConfigurationGenerationLabelKey: "1"}
}

func (f *fixture) sendTraffic(percent int64) {
	route := &servingv1.Route{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "app"}}
	route.Status.Traffic = []servingv1.TrafficTarget{{RevisionName: revisionName, Percent: ptr.To(percent)}}
	f.must(f.informers.Routes.GetStore().Update(watch.Trim(route)))
}

// listed reconciles for two seconds, and puts the revision's series in a few words.
func (f *fixture) listed() string {
	f.pass(2*time.Second, map[string]int{})
	all := f.troubles()
	if len(all) == 0 {
		return ""
	}
	words := []string{all[0].service, string(all[0].state), string(all[0].cause), all[0].blame, string(all[0].dryRunAction)}
	if !all[0].unavailableSince.IsZero() {
		words = append(words, "unavailable")
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func TestOnlyARevisionInTroubleHasSeries(t *testing.T) {
	mode := func(mode string) option { return annotated(guard.AnnotationPrefix+"mode", mode) }
	idle := func(o *hold.Objects) { o.Autoscaler.Status.MarkInactive("NoTraffic", "") }
	rejected := func(n int) func(*fixture) { return func(f *fixture) { f.fail(n, failure.OutOfCPU) } }
	for name, c := range map[string]struct {
		objects []option
		pods    func(*fixture)
		want    string
	}{
		"serving":                    {pods: func(f *fixture) { f.serve(1) }},
		"scaled to zero":             {objects: []option{scaledTo(0)}, pods: func(*fixture) {}},
		"starting slowly":            {pods: func(f *fixture) { f.feed.OnAdd(f.newPod(), false) }},
		"disabled":                   {objects: []option{mode("disabled")}, pods: rejected(3)},
		"failing with no pod":        {pods: rejected(1), want: "app failing OutOfCPU node unavailable"},
		"failing beside a Ready pod": {pods: func(f *fixture) { f.serve(1); rejected(1)(f) }, want: "app failing OutOfCPU node"},
		"failing, and then idle":     {objects: []option{scaledTo(0), idle}, pods: rejected(1), want: "app failing OutOfCPU node"},
		"stopped":                    {pods: rejected(3), want: "app stopped OutOfCPU node unavailable"},
		"stopped with a tag at 0%":   {pods: func(f *fixture) { f.sendTraffic(0); rejected(3)(f) }, want: "app stopped OutOfCPU node"},
		"in a dry run":               {objects: []option{mode("dry-run")}, pods: rejected(3), want: "app failing OutOfCPU node stop unavailable"},
		"turned unready with no failure": {want: "app healthy unavailable", pods: func(f *fixture) {
			unready := f.newPod()
			ready := *unready
			ready.Ready, ready.ReadySince = true, f.now
			f.feed.OnAdd(&ready, false)
			f.feed.OnUpdate(&ready, unready)
		}},
	} {
		f := newFixture(t, append(c.objects, routed, slowRetry)...)
		f.sendTraffic(100)
		c.pods(f)
		if got := f.listed(); got != c.want {
			t.Errorf("%s: the series say %q, want %q", name, got, c.want)
		}
	}
}

func TestAnOutageIsTimedThroughRetriesAndEndsWhenTheRevisionIsReplaced(t *testing.T) {
	f := newFixture(t, routed, func(o *hold.Objects) { o.Autoscaler.Status.MarkScaleTargetInitialized() })
	f.sendTraffic(100)
	f.fail(4, failure.OutOfCPU)
	f.listed()
	began := f.troubles()[0].unavailableSince
	if got := f.listed(); !strings.Contains(got, "retrying") || began.IsZero() || !f.troubles()[0].unavailableSince.Equal(began) {
		t.Fatalf("during a retry the series say %q, since %v and not %v", got, f.troubles()[0].unavailableSince, began)
	}

	f.fail(1, failure.OutOfCPU)
	f.sendTraffic(0)
	f.must(f.revisions.Add(&servingv1.Revision{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: "app-00002", Labels: map[string]string{serving.ConfigurationLabelKey: "app", serving.ConfigurationGenerationLabelKey: "2"},
	}}))
	f.change(func(o *hold.Objects) { o.Revision.SetRoutingState(servingv1.RoutingStateReserve, f.now) })
	if got := f.listed(); got != "" || !strings.Contains(f.state(), "stopped") {
		t.Errorf("it is %q, and its series say %q", f.state(), got)
	}
}

func TestOneNamespaceCannotTakeAllTheSeries(t *testing.T) {
	var all []*trouble
	add := func(namespace string, down bool) {
		one := &trouble{since: time.Unix(int64(len(all)), 0)}
		one.snapshot = policy.Snapshot{Revision: types.NamespacedName{Namespace: namespace, Name: fmt.Sprint(len(all))}}
		if down {
			one.unavailableSince = one.since
		}
		all = append(all, one)
	}
	for range 8 {
		add("noisy", false)
	}
	add("noisy", true)
	add("quiet", false)
	slices.Reverse(all)

	var got []string
	for _, one := range toList(all, 3) {
		got = append(got, one.snapshot.Revision.String())
	}
	if want := []string{"noisy/8", "quiet/9", "noisy/0"}; !slices.Equal(got, want) {
		t.Errorf("listed are %v, want %v", got, want)
	}
}

func (f *fixture) troubles() (all []*trouble) {
	for _, st := range f.states.all() {
		if st.trouble != nil {
			all = append(all, st.trouble)
		}
	}
	return all
}
