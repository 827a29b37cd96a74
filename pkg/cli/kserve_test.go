package cli

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

func ofModel(component string) map[string]string {
	return map[string]string{diagnosis.InferenceServiceLabel: "model", diagnosis.ComponentLabel: component}
}

// component adds a Service of the InferenceService model, whose newest revision is its first.
func (w *world) component(name, component string, edits ...func(*hold.Objects)) {
	meta := metav1.ObjectMeta{Namespace: ns, Name: name, Generation: 1, Labels: ofModel(component)}
	service, config := &servingv1.Service{ObjectMeta: meta}, &servingv1.Configuration{ObjectMeta: meta}
	service.Spec.Traffic = targets{asLatest("", 100)}
	service.Status.ObservedGeneration, config.Status.ObservedGeneration = 1, 1
	service.Status.LatestCreatedRevisionName, config.Status.LatestCreatedRevisionName = name+"-1", name+"-1"
	w.must(errors.Join(w.serving.Tracker().Add(service), w.serving.Tracker().Add(config)))
	w.revision(name+"-1", edits...)
}

// model adds the InferenceService, with the ages of the last writes to its spec and its status.
func (w *world) model(spec, status string, changed, answered time.Duration) {
	ago := func(d time.Duration) string { return now().Add(-d).Format(time.RFC3339) }
	var isvc unstructured.Unstructured
	w.must(isvc.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService", "spec": {%s}, "status": {%s},
		"metadata": {"namespace": %q, "name": "model", "managedFields": [{"time": %q, "fieldsV1": {"f:spec": {}}},
		{"time": %q, "subresource": "status", "fieldsV1": {"f:status": {}}}, {"time": %q, "fieldsV1": {"f:metadata": {"f:finalizers": {}}}}]}}`,
		spec, status, ns, ago(changed), ago(answered), ago(0))))
	w.must(w.healths.Tracker().Add(&isvc))
}

func TestWhyChangesTheInferenceServiceAndNotItsService(t *testing.T) {
	const patch = `kubectl patch inferenceservice model -n demo --type merge -p '{"spec":{"transformer":{"canaryTrafficPercent":`
	const back, forward = "Move it: " + patch + "0}}}' Unpin:", patch + "null}}}'"
	type edit = func(*hold.Objects)
	for name, c := range map[string]struct {
		revisions []edit
		live      targets
		want      []string
	}{
		"a finished rollout goes back":     {[]edit{readyWith(0), podless}, targets{asLatest("app-2", 100)}, []string{back, forward}},
		"so does a canary":                 {[]edit{readyWith(1), podless}, targets{asLatest("app-2", 10), byName("app-1", 90, "prev")}, []string{back}},
		"a canary that works takes it all": {[]edit{podless, readyWith(1)}, targets{asLatest("app-2", 10), byName("app-1", 90, "prev")}, []string{"Move it: " + forward, "!Unpin"}},
		"not once another revision is made": {[]edit{readyWith(1), podless, held(guard.StateStopped)}, targets{asLatest("app-2", 100)},
			[]string{"KServe cannot route to app-1", "!kubectl patch"}},
		"nor by two rollouts": {[]edit{readyWith(1), podless, podless}, targets{asLatest("app-3", 100)}, []string{"KServe cannot route to app-1"}},
		"a fix that gets no traffic": {[]edit{readyWith(1), readyWith(1)}, targets{asLatest("app-2", 0), byName("app-1", 100, "prev")},
			[]string{"app-2 is the newest revision, and gets no traffic", "To send it the traffic, run: " + forward}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			for i, state := range c.revisions {
				w.revision(fmt.Sprint("app-", i+1), state, onRoute)
			}
			w.routeApp(c.live, func(r *servingv1.Route) { r.Labels = ofModel("transformer") })
			w.run("why", "app").ok(append(c.want, "!kn service")...)
		})
	}
}

func TestAnInferenceServiceStandsForEachOfItsComponents(t *testing.T) {
	w := newWorld(t)
	w.component("back", "predictor", readyAtZero)
	w.component("front", "transformer", stoppedForGood)
	w.run("why", "isvc/model").ok("Revision back-1", "Revision front-1 in namespace demo is stopped")
	w.run("history", "inferenceservice/model").ok("front-1", "OutOfCPU")
	w.run("why", "isvc/other").fails(`belongs to an InferenceService named "other"`)
	w.run("why", "pod/model").fails("ksvc/NAME or isvc/NAME")
	w.run("release", "isvc/model").fails("isvc/model is not a revision", "run: kn revision guard status isvc/model -n demo")
	w.run("wait", "isvc/model").fails(`there is no InferenceService named "model"`)
	w.model(`"predictor": {}, "transformer": {}`, "", time.Hour, time.Minute)
	w.run("wait", "isvc/model", "--allow-untested").exits(2, "front-1 in namespace demo was stopped for good")
}

func TestStatusWatchOutlastsAnInferenceService(t *testing.T) {
	w := newWorld(t)
	w.component("back", "predictor", stoppedForGood)
	out := w.watchStatus("isvc/model")
	out.next()
	w.must(w.serving.ServingV1().Services(ns).Delete(t.Context(), "back", metav1.DeleteOptions{}))
	w.must(w.serving.ServingV1().Revisions(ns).Delete(t.Context(), "back-1", metav1.DeleteOptions{}))
	out.nextEndsIn("demo/back-1 is deleted")
}

func TestWaitJudgesNoRevisionBeforeKServeHasActed(t *testing.T) {
	const plain, behind = `"predictor": {}`, "KServe has yet to update service back"
	for name, c := range map[string]struct {
		spec, status      string
		changed, answered time.Duration
		want              string
	}{
		"it has":                        {plain, "", time.Hour, time.Minute, "back-1 in namespace demo is stable"},
		"in the same second":            {plain, "", time.Minute, time.Minute, "is stable"},
		"that second has only just run": {plain, "", time.Second, time.Second, behind},
		"the change is newer":           {plain, "", time.Minute, time.Hour, behind},
		"the share is not yet routed": {`"predictor": {"canaryTrafficPercent": 10}`, `"components": {"predictor": {"latestRolledoutRevision": "back-1"}}`,
			time.Hour, time.Minute, behind},
		"a component has no Service yet": {plain + `, "explainer": {}`, "", time.Hour, time.Minute, "KServe has yet to update service model-explainer"},
		"it refuses": {plain, `"modelStatus": {"transitionStatus": "InvalidSpec", "lastFailureInfo": {"message": "no runtime"}}`,
			time.Hour, time.Minute, "KServe refuses the InferenceService: no runtime"},
		"it does not use Knative": {plain, `"deploymentMode": "Standard"`, time.Hour, time.Minute, "in its Standard mode"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.component("back", "predictor", readyAtZero)
			w.model(c.spec, c.status, c.changed, c.answered)
			var r result
			// A busy machine gets more time.
			for _, timeout := range []string{"1s", "5s", "25s"} {
				if r = w.run("wait", "isvc/model", "--allow-untested", "--timeout", timeout); strings.Contains(r.stdout+r.stderr, c.want) {
					break
				}
			}
			r.has(c.want)
		})
	}
}
