package hold

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
)

func TestTheLatestShareIsARevisionsOwnOnlyWhileItIsTheLatest(t *testing.T) {
	o := Objects{Revision: &servingv1.Revision{ObjectMeta: metav1.ObjectMeta{Name: "app-1", Labels: map[string]string{serving.ConfigurationLabelKey: "app"}}}}
	for latest, shared := range map[string]bool{"app-1": false, "app-2": true} {
		route := &servingv1.Route{}
		route.Spec.Traffic = []servingv1.TrafficTarget{{ConfigurationName: "app"}, {RevisionName: "app-1"}}
		route.Status.Traffic = []servingv1.TrafficTarget{{RevisionName: latest, LatestRevision: ptr.To(true)}, {RevisionName: "app-1"}}
		if got := o.sharedBy(route); got != shared {
			t.Errorf("With %s as the latest, app-1 shares the Route: %t", latest, got)
		}
	}
}

func TestASplitOverOneRevisionIsShared(t *testing.T) {
	o := Objects{Revision: &servingv1.Revision{ObjectMeta: metav1.ObjectMeta{Name: "app-1", Labels: map[string]string{serving.ConfigurationLabelKey: "app"}}}}
	for byName, shared := range map[int64]bool{100: true, 90: true, 0: false} {
		route := &servingv1.Route{}
		route.Spec.Traffic = []servingv1.TrafficTarget{{ConfigurationName: "app", Percent: ptr.To(100 - byName)}, {RevisionName: "app-1", Percent: &byName}}
		route.Status.Traffic = []servingv1.TrafficTarget{{RevisionName: "app-1", LatestRevision: ptr.To(true)}}
		if got := o.sharedBy(route); got != shared {
			t.Errorf("With %d%% by name, app-1 shares the Route: %t", byName, got)
		}
	}
}
