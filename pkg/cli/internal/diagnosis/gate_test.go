package diagnosis

import (
	"encoding/json"
	"strconv"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/apis"
	"knative.dev/serving/pkg/apis/autoscaling"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

func second(n int) time.Time {
	return time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC).Add(time.Duration(n) * time.Second)
}

type trait func(*Subject)

func subjectWith(traits ...trait) Subject {
	s := Subject{Objects: hold.Objects{
		Revision:   &servingv1.Revision{ObjectMeta: metav1.ObjectMeta{Name: "app-1", UID: "app-1", Annotations: map[string]string{}}},
		Autoscaler: &autoscalingv1alpha1.PodAutoscaler{},
		Deployment: &appsv1.Deployment{},
	}}
	for _, apply := range traits {
		apply(&s)
	}
	return s
}

func knativeSays(status corev1.ConditionStatus, reason string, since int) trait {
	return func(s *Subject) {
		s.Revision.Status.Conditions = append(s.Revision.Status.Conditions, apis.Condition{
			Type: apis.ConditionReady, Status: status, Reason: reason, LastTransitionTime: apis.VolatileTime{Inner: metav1.NewTime(second(since))},
		})
	}
}

func readySince(since int) trait { return knativeSays(corev1.ConditionTrue, "", since) }
func failedFor(reason string) trait {
	return knativeSays(corev1.ConditionFalse, reason, 0)
}
func atZero(s *Subject) { s.Deployment.Spec.Replicas = ptr.To[int32](0) }
func newer(s *Subject)  { s.Revision.UID = "app-2" }
func set(key, value string) trait {
	return func(s *Subject) { s.Revision.Annotations[guard.AnnotationPrefix+key] = value }
}

// idle is a revision at zero, with the dates that Knative and Kubernetes leave on it.
func idle(initialized, available, inactive int) trait {
	return func(s *Subject) {
		at := func(n int) apis.VolatileTime { return apis.VolatileTime{Inner: metav1.NewTime(second(n))} }
		atZero(s)
		s.Autoscaler.Status.Conditions = []apis.Condition{
			{Type: autoscalingv1alpha1.PodAutoscalerConditionActive, Status: corev1.ConditionFalse, LastTransitionTime: at(inactive)},
			{Type: autoscalingv1alpha1.PodAutoscalerConditionScaleTargetInitialized, Status: corev1.ConditionTrue, LastTransitionTime: at(initialized)},
		}
		s.Deployment.Status.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentAvailable, Status: corev1.ConditionTrue, LastTransitionTime: at(available).Inner}}
	}
}

func withPod(pod failure.Pod) trait {
	return func(s *Subject) {
		if pod.Node = "node"; pod.Created.IsZero() {
			pod.Created = second(-3600)
		}
		s.Pods = append(s.Pods, Pod{Pod: pod})
	}
}

func exited(restarts int32, at int) []failure.Failure {
	return []failure.Failure{{Cause: failure.CrashLoop, Effect: failure.Restarts, Node: "node", At: second(at), Exit: restarts + 1, RestartCount: restarts}}
}

func serves(since int, failures ...failure.Failure) trait {
	return withPod(failure.Pod{UID: "live", Ready: true, WasReady: true, ReadySince: second(since), Failures: failures})
}

func crashed(restarts int32, at int) trait {
	return withPod(failure.Pod{UID: "crashed", Failures: exited(restarts, at)})
}

// ended adds a pod for each time, which was made and ended then.
func ended(cause guard.Cause, times ...int) trait {
	return func(s *Subject) {
		for _, at := range times {
			withPod(failure.Pod{
				UID: types.UID(strconv.Itoa(at)), Finished: true, Created: second(at),
				Failures: []failure.Failure{{Cause: cause, Effect: failure.Ends, Node: "node", At: second(at)}},
			})(s)
		}
	}
}

func recorded(state guard.State, cause guard.Cause, edits ...func(*guard.Record)) trait {
	return func(s *Subject) {
		record := guard.Record{
			Version: 1, RevisionUID: "app-1", State: state, HeldAt: second(-1), CountedUntil: second(-1),
			Causes: []guard.Tally{{Cause: cause, Count: 6, First: second(-9), Last: second(-1)}},
		}
		for _, edit := range edits {
			edit(&record)
		}
		text, _ := json.Marshal(record)
		s.Autoscaler.Annotations = map[string]string{guard.HoldAnnotation: string(text)}
		if record.Held() {
			s.Deployment.Spec.Replicas = &record.Replicas
		}
	}
}

func retryPlanned(r *guard.Record) { r.RetryAt = second(600) }
func rollback(state guard.RollbackState) func(*guard.Record) {
	return func(r *guard.Record) { r.Rollback = &guard.Rollback{To: "app-0", At: second(0), State: state} }
}

func TestGate(t *testing.T) {
	// A scene is how things stand from a second on. The gate looks once a second.
	type scenes map[int][]trait
	const never, stopped = -1, guard.StateStopped
	unschedulable := withPod(failure.Pod{UID: "pending", Failures: []failure.Failure{{Cause: failure.Unschedulable, Effect: failure.Blocks, At: second(0)}}})
	running := exited(4, 0)
	running[0].RestartCount = 5
	restarted := withPod(failure.Pod{UID: "live", Failures: running})
	active := func(s *Subject) { s.Autoscaler.Status.Conditions[0].Status = corev1.ConditionTrue }
	startsAtZero := func(s *Subject) {
		s.Autoscaler.Annotations = map[string]string{autoscaling.InitialScaleAnnotationKey: "0"}
	}
	askedForRelease := func(s *Subject) { s.Revision.Annotations[guard.ReleaseAnnotation] = guard.ReleaseNow }
	for name, tc := range map[string]struct {
		scenes scenes
		want   Outcome
		at     int
	}{
		"a new revision passes 30s after it turns Ready": {scenes{0: nil, 5: {readySince(5), serves(5)}}, OutcomeStable, 35},
		"one that has long been good passes at once":     {scenes{0: {readySince(-100), serves(-100), serves(-1)}}, OutcomeStable, 0},
		"the time before the first look counts":          {scenes{0: {readySince(-21), serves(-21)}}, OutcomeStable, 10},
		"so does a failure before it":                    {scenes{0: {readySince(-100), serves(-100), ended(failure.OutOfCPU, -11)}}, OutcomeStable, 20},
		"and the restart that followed one":              {scenes{0: {readySince(-100), serves(-6, exited(0, -60)...)}}, OutcomeStable, 25},
		"a failure starts the time over, though its pod is pruned and its node's clock is behind": {scenes{
			0: {readySince(0), serves(0)}, 20: {readySince(0), serves(0), ended(failure.OutOfCPU, -200)}, 21: {readySince(0), serves(0)},
		}, OutcomeStable, 50},
		"a drain does not":                       {scenes{0: {readySince(0), serves(0)}, 20: {readySince(0), serves(0), ended(failure.Disrupted, 20)}}, OutcomeStable, 30},
		"a newer revision starts it over":        {scenes{0: {readySince(0), serves(0)}, 20: {newer, readySince(20), serves(20)}}, OutcomeStable, 50},
		"scaling to zero does not":               {scenes{0: {readySince(0), serves(0)}, 8: {readySince(0), atZero}}, OutcomeStable, 30},
		"a start from zero puts off the pass":    {scenes{0: {readySince(0), idle(-60, -60, 0)}, 25: {readySince(0)}, 40: {readySince(0), serves(40)}}, OutcomeStable, 40},
		"a crash and then zero is no recovery":   {scenes{0: {readySince(0), serves(0)}, 5: {readySince(0), crashed(0, 5)}, 9: {readySince(0), atZero}}, "", never},
		"a pod in back-off is no recovery":       {scenes{0: {readySince(-100), serves(-100), crashed(3, -60)}}, "", never},
		"nor once another pod has proved stable": {scenes{0: {readySince(-100), serves(-40), crashed(3, -60)}}, "", never},
		"a blocked pod keeps it from passing":    {scenes{0: {readySince(-100), serves(-100), unschedulable}}, "", never},
		"so does a cap": {scenes{0: {readySince(-100), serves(-100), recorded(guard.StateCapped, failure.OutOfCPU, retryPlanned, func(r *guard.Record) {
			r.Replicas = 1
		})}}, "", never},

		"one that has never run does not pass":         {scenes{0: {readySince(-100), idle(-100, -110, -100)}}, "", never},
		"nor one that failed to wake":                  {scenes{0: {readySince(-900), idle(-900, -101, -100)}}, "", never},
		"one that served and went idle passes at once": {scenes{0: {readySince(-100), idle(-100, -100, -94)}}, OutcomeStable, 0},
		"so does one that was woken and went idle":     {scenes{0: {readySince(-900), idle(-900, -160, -100)}}, OutcomeStable, 0},
		"the time of an untested one starts with its first Ready pod": {scenes{
			0: {readySince(-100), idle(-100, -100, -100)}, 50: {readySince(-100)}, 60: {readySince(-100), serves(60)},
		}, OutcomeStable, 90},
		"also if that pod is starting at the first look": {scenes{0: {readySince(-100)}, 5: {readySince(-100), serves(5)}}, OutcomeStable, 35},
		"or has just turned Ready":                       {scenes{0: {readySince(-100), serves(-3)}}, OutcomeStable, 28},
		"KEDA leaves one active at zero":                 {scenes{0: {readySince(-100), idle(-100, -100, -100), active}}, OutcomeStable, 0},
		"even one that has never run":                    {scenes{0: {readySince(-100), idle(-100, -100, -100), active, startsAtZero}}, "", never},

		"it waits through a retry, whatever Knative says": {scenes{
			0:  {failedFor(servingv1.ReasonProgressDeadlineExceeded), recorded(stopped, failure.OutOfCPU, retryPlanned)},
			40: {readySince(40), serves(40), recorded(guard.StateRetrying, failure.OutOfCPU)},
		}, OutcomeStable, 70},
		"a stop with no retry is final":            {scenes{0: nil, 4: {recorded(stopped, failure.OutOfCPU)}}, OutcomeStopped, 4},
		"unless a release is asked for":            {scenes{0: {recorded(stopped, failure.OutOfCPU), askedForRelease}}, "", never},
		"a stop for crashes is a loop":             {scenes{0: {recorded(stopped, failure.CrashLoop, retryPlanned)}}, OutcomeCrashLoop, 0},
		"a loop gives the guard a moment":          {scenes{0: {crashed(4, 0)}, 10: {crashed(5, 10)}, 11: nil}, OutcomeCrashLoop, 20},
		"but not one that is in dry-run":           {scenes{0: {crashed(5, 0), set("mode", "dry-run")}}, OutcomeCrashLoop, 0},
		"max-restarts 0 is no limit":               {scenes{0: {crashed(50, 0), set("max-restarts", "0")}}, "", never},
		"a pod that is up again is let be":         {scenes{0: {readySince(0), serves(0, exited(7, -1)...)}}, OutcomeStable, 30},
		"until it exits once more":                 {scenes{0: {readySince(0), serves(0, exited(7, -1)...)}, 9: {readySince(0), serves(9, exited(8, 9)...)}}, OutcomeCrashLoop, 19},
		"the last allowed restart gets its chance": {scenes{0: {restarted}, 20: {readySince(20), serves(20)}}, OutcomeStable, 50},
		"a rollback is told when it is done": {scenes{
			0: {crashed(5, 0)},
			1: {recorded(stopped, failure.CrashLoop, rollback(guard.RollbackMoving))},
			7: {recorded(stopped, failure.CrashLoop, rollback(guard.RollbackDone))},
		}, OutcomeRolledBack, 7},

		"an unguarded storm of the workload's own": {scenes{0: {set("mode", "disabled"), ended(failure.EphemeralStorageExceeded, -3, -2, -1)}}, OutcomeStorm, 0},
		"one that a node makes may yet end":        {scenes{0: {set("mode", "disabled"), ended(failure.OutOfCPU, -3, -2, -1)}}, "", never},
		"a missing image":                          {scenes{0: {failedFor(servingv1.ReasonContainerMissing), atZero}}, OutcomeFailed, 10},
		"a registry that was away":                 {scenes{0: {failedFor(servingv1.ReasonContainerMissing), atZero}, 5: {readySince(5), serves(5)}}, OutcomeStable, 35},
		"the progress deadline":                    {scenes{0: {failedFor(servingv1.ReasonProgressDeadlineExceeded)}}, OutcomeFailed, 10},
		"Knative takes back its word on one exit":  {scenes{0: {failedFor("ExitCode1"), crashed(1, 0)}}, "", never},
	} {
		t.Run(name, func(t *testing.T) {
			gate, v, at := Gate{Stable: 30 * time.Second}, Verdict{}, never
			var traits []trait
			for i := 0; i < 300 && v.Outcome == ""; i++ {
				next, changed := tc.scenes[i]
				if changed {
					traits = next
				}
				due := v.Again
				r := Diagnose(subjectWith(traits...), config.Defaults(), second(i))
				// A controller would have published the same.
				r.Published = r.Snapshot.Settings.Mode != config.Disabled
				gate, v = gate.Judge(&r, second(i))
				if gate.pending != "" && v.Obstacle == ObstacleNone {
					t.Errorf("At %d it promises a pass, and is about to fail", i)
				}
				if v.Outcome != "" {
					if at = i; !changed && !due.Equal(second(i)) {
						t.Errorf("It asked for a look at %v, and time alone decided at %v", due, second(i))
					}
				}
			}
			if v.Outcome != tc.want || at != tc.at {
				t.Errorf("Got %q at %d, want %q at %d", v.Outcome, at, tc.want, tc.at)
			}
		})
	}
}

func TestGateRemembersWhatFailed(t *testing.T) {
	var gate Gate
	served := withPod(failure.Pod{UID: "served", WasReady: true, Failures: exited(2, 0)})
	blocked := withPod(failure.Pod{UID: "pending", Failures: []failure.Failure{{Cause: failure.Unschedulable, Effect: failure.Blocks, At: second(0)}}})
	for i, look := range []struct {
		what  string
		pods  trait
		cause guard.Cause
		count int64
	}{
		{"a blocked pod", blocked, failure.Unschedulable, 1},
		{"which is then removed", atZero, failure.Unschedulable, 1},
		{"a pod that is not blocked", withPod(failure.Pod{UID: "starting"}), "", 0},
		{"the last exit of one that has long served", served, failure.CrashLoop, 1},
		{"one in back-off, though another is stable", func(s *Subject) { serves(-40)(s); crashed(1, -60)(s) }, failure.CrashLoop, 2},
		{"which is then replaced", withPod(failure.Pod{UID: "starting"}), failure.CrashLoop, 2},
	} {
		var v Verdict
		r := Diagnose(subjectWith(look.pods), config.Defaults(), second(i))
		if gate, v = gate.Judge(&r, second(i)); failure.Lead(v.Causes) != look.cause || ledger.Total(v.Causes) != look.count {
			t.Errorf("%s: got %+v", look.what, v.Causes)
		}
	}
}

func TestNewestIsNeverThePreviousRevision(t *testing.T) {
	type objects struct {
		service *servingv1.Service
		config  *servingv1.Configuration
	}
	says := func(kind apis.ConditionType, status corev1.ConditionStatus, reason, message string) func(objects) {
		return func(o objects) {
			o.service.Status.Conditions = []apis.Condition{{Type: kind, Status: status, Reason: reason, Message: message}}
		}
	}
	var creation servingv1.ConfigurationStatus
	creation.MarkRevisionCreationFailed("quota")
	var outOfDate servingv1.ServiceStatus
	outOfDate.MarkConfigurationNotReconciled()
	const passedOn = servingv1.ServiceConditionConfigurationsReady

	for name, tc := range map[string]struct {
		edit           func(objects)
		found, refused bool
	}{
		"all have caught up":                 {edit: func(objects) {}, found: true},
		"the Service has not been seen":      {edit: func(o objects) { o.service.Generation++ }},
		"its reconcile failed":               {edit: says(apis.ConditionReady, corev1.ConditionUnknown, reasonUnreconciled, "")},
		"it waits for its Configuration":     {edit: func(o objects) { o.service.Status.Status = outOfDate.Status }},
		"that has not been seen":             {edit: func(o objects) { o.config.Generation++ }},
		"that has made no revision yet":      {edit: func(o objects) { o.config.Generation++; o.config.Status.ObservedGeneration++ }},
		"the two disagree":                   {edit: func(o objects) { o.config.Status.LatestCreatedRevisionName = "app-2" }},
		"the template names another":         {edit: func(o objects) { o.service.Spec.Template.Name = "app-next" }},
		"the revision cannot be made":        {edit: func(o objects) { o.service.Status.PropagateConfigurationStatus(&creation) }, refused: true},
		"a container says that it cannot be": {edit: says(passedOn, corev1.ConditionFalse, "RevisionFailed", `Revision "app-1" failed with message: `+creationFailed), found: true},
		"the template names an earlier one": {edit: func(o objects) {
			o.service.Spec.Template.Name, o.config.Generation, o.config.Status.ObservedGeneration = "app-1", 3, 3
		}, found: true},
	} {
		o := objects{&servingv1.Service{}, &servingv1.Configuration{}}
		o.service.Status.LatestCreatedRevisionName, o.config.Status.LatestCreatedRevisionName = "app-1", "app-1"
		tc.edit(o)
		previous := subjectWith(func(s *Subject) { s.Revision.Labels = map[string]string{serving.ConfigurationGenerationLabelKey: "0"} })
		if newest, refusal := Newest(o.service, o.config, []*servingv1.Revision{previous.Revision}); (newest != nil) != tc.found || (refusal != "") != tc.refused {
			t.Errorf("%s: found %v, with the refusal %q", name, newest != nil, refusal)
		}
	}
}
