package hold

import (
	"encoding/json"
	"testing"

	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"
	networkingfake "knative.dev/networking/pkg/client/clientset/versioned/fake"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
	servingfake "knative.dev/serving/pkg/client/clientset/versioned/fake"
)

func TestARollbackLeavesTheRolloutOfANewerRevision(t *testing.T) {
	for latestReady, wantEnded := range map[string]int{"app": 1, "older": 1, "newer": 0} {
		o := freeRevision()
		o.Revision.Labels, o.Deployment.Spec.Replicas = map[string]string{serving.ConfigurationLabelKey: "config"}, ptr.To[int32](0)
		o.Revision.Status.MarkContainerHealthyFalse("CrashLoop", "")
		o.Siblings = []*servingv1.Revision{{ObjectMeta: metav1.ObjectMeta{Name: "older"}}}
		route := &servingv1.Route{ObjectMeta: metav1.ObjectMeta{Name: "route"}}
		route.Spec.Traffic, route.Status.Traffic = []servingv1.TrafficTarget{{ConfigurationName: "config"}}, []servingv1.TrafficTarget{{RevisionName: "app"}}
		o.Routes = []*servingv1.Route{route}

		knative, networking := servingfake.NewSimpleClientset(), networkingfake.NewSimpleClientset()
		knative.PrependReactor("patch", "configurations", func(a clienttesting.Action) (bool, runtime.Object, error) {
			var patch []operation
			err := json.Unmarshal(a.(clienttesting.PatchAction).GetPatch(), &patch)
			if err == nil && *patch[0].Value != latestReady {
				err = apierrs.NewInvalid(servingv1.Kind("Configuration"), "config", nil)
			}
			return true, &servingv1.Configuration{}, err
		})
		err := moveTraffic("older")(&o)(t.Context(), Clients{Serving: knative, Networking: networking})
		if ended := len(networking.Actions()); ended != wantEnded || err != nil {
			t.Errorf("With %s as the latest ready revision, it ends %d rollouts: %v", latestReady, ended, err)
		}
	}
}
