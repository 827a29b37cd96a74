package revision

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/kmeta"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

func (f *fixture) setMode(mode string) {
	f.settings.Update(f.ctx, &corev1.ConfigMap{Data: map[string]string{"mode": mode}})
}

func (f *fixture) annotateNamespace(key, value string) {
	f.must(f.informers.Namespaces.GetStore().Update(watch.Trim(&corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: namespace, Annotations: map[string]string{guard.AnnotationPrefix + key: value}},
	})))
}

func TestANamespaceEnforcesUntilTheClusterIsDisabled(t *testing.T) {
	f := newFixture(t, slowRetry)
	f.setMode("dry-run")
	f.fail(3, failure.OutOfCPU)
	for _, step := range []struct {
		change  func()
		stopped bool
	}{
		{func() {}, false},
		{func() { f.annotateNamespace("mode", "enforce") }, true},
		{func() { f.setMode("disabled") }, false},
	} {
		step.change()
		if f.reconcile(); strings.Contains(f.state(), "stopped") != step.stopped {
			t.Fatalf("it is %q, want stopped = %t", f.state(), step.stopped)
		}
	}
}

func TestTheFailuresOfADisabledNamespaceAreNotCounted(t *testing.T) {
	f := newFixture(t)
	counted := f.counts(id, failure.OutOfCPU)
	if f.annotateNamespace("mode", "disabled"); !counted || f.counts(id, failure.OutOfCPU) {
		t.Error("the namespace's mode does not decide")
	}
}

func TestANamespacesMistakeIsToldOnceAndNotForEachRevision(t *testing.T) {
	f := newFixture(t)
	f.annotateNamespace("max-failures", "many")
	f.reconcile()
	f.warnOfSettings()
	if got := f.told(); !slices.Equal(got, []string{"InvalidSetting"}) {
		t.Errorf("it tells %v", got)
	}
	f.setMode("disabled")
	if f.warnOfSettings(); len(f.told()) > 0 {
		t.Error("a disabled guard warns")
	}
}

func TestASettingOnAServiceIsToldOnceItsTemplateHasHadTimeToFollow(t *testing.T) {
	const key = guard.AnnotationPrefix + "max-failures"
	f := newFixture(t)
	deploy := func(generation int, annotations map[string]string) {
		f.must(f.revisions.Add(watch.Trim(&servingv1.Revision{ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: fmt.Sprint("shop-", generation), Annotations: annotations,
			Labels: map[string]string{serving.ConfigurationLabelKey: "shop", serving.ConfigurationGenerationLabelKey: fmt.Sprint(generation)},
		}})))
	}
	check := func(when string, want int) {
		t.Helper()
		for _, rev := range watch.RevisionsOf(f.revisions, namespace, "shop") {
			_ = f.ReconcileKind(f.ctx, rev)
		}
		if got := f.told(); len(got) != want {
			t.Errorf("%s, it tells %v", when, got)
		}
		f.now = f.now.Add(misplacedDelay)
	}
	deploy(1, nil)
	f.must(f.informers.Routes.GetStore().Add(watch.Trim(&servingv1.Route{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: "shop", Annotations: map[string]string{key: "5"},
		OwnerReferences: []metav1.OwnerReference{*kmeta.NewControllerRef(&servingv1.Service{})},
	}})))
	check("before the revision is made", 0)
	deploy(2, map[string]string{key: "5"})
	check("when the template has it too", 0)
	deploy(3, nil)
	check("when the template has just lost it", 0)
	check("later", 1)
	check("again", 0)
}
