package diagnosis

import (
	"cmp"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/manifest"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

var (
	// verdictTypes are the conditions that tell of a failure when they are False, the most precise first.
	verdictTypes = []string{
		string(guard.ConditionPodsHealthy), "ContainerHealthy", "ResourcesAvailable", "Progressing",
		"ConfigurationsReady", "PredictorConfigurationReady", "TransformerConfigurationReady", "PredictorReady", "Ready", "Active",
	}
	// familiarKinds are in the order in which people know a failure by their names.
	familiarKinds = []string{"Revision", "Deployment", "ReplicaSet", "Service", "Configuration", "InferenceService"}
)

// Finding is a pod of a dump, or a failed workload that stands for pods which the dump lacks.
type Finding struct {
	Pod
	// Family is shared by the pods of one revision, or of any other one owner.
	Family   types.NamespacedName
	Revision string
	// Object is the kind of a workload, and Verdict what its conditions say.
	Object  string
	Verdict failure.Verdict
	// Gone is true if no pod is left to look at.
	Gone bool

	// removal is set for a pod that was deleted before it was ever Ready.
	removal *removal
}

type removal struct {
	failure.Removal
	before Pod
}

// dump is what is kept of a file's objects.
type dump struct {
	findings []Finding
	events   Events
	// workloads are those in the dump, and deadlines the progress deadlines of its revisions.
	workloads sets.Set[types.NamespacedName]
	deadlines map[types.NamespacedName]time.Duration
	// creations has each ReplicaSet's last attempt at a pod.
	creations  map[types.NamespacedName]creation
	otherKinds sets.Set[string]
}

type creation struct {
	at time.Time
	// refusal is the Event of an attempt that failed.
	refusal *corev1.Event
}

// ReadDump judges the objects of a file, in order. otherKinds are those of all but its pods.
func ReadDump(input io.Reader) (findings []Finding, otherKinds []string, err error) {
	d := dump{
		events: Events{}, workloads: sets.New[types.NamespacedName](), otherKinds: sets.New[string](),
		deadlines: map[types.NamespacedName]time.Duration{}, creations: map[types.NamespacedName]creation{},
	}
	err = manifest.ReadDump(input, manifest.Visitor{Pod: d.addPod, Event: d.addEvent, Workload: d.addWorkload, Other: func(kind string) { d.otherKinds.Insert(kind) }})
	if err != nil {
		return nil, nil, err
	}
	d.addRefusals()
	return d.judge(), sets.List(d.otherKinds), nil
}

func nameIn(namespace, name string) types.NamespacedName {
	return types.NamespacedName{Namespace: namespace, Name: name}
}

// deploymentOf takes the hash off a ReplicaSet's name.
func deploymentOf(replicaSet string) string {
	return replicaSet[:max(0, strings.LastIndex(replicaSet, "-"))]
}

func (d *dump) addPod(pod *corev1.Pod) {
	owner := strings.TrimSuffix(pod.GenerateName, "-")
	for _, ref := range pod.OwnerReferences {
		d.addCreation(nameIn(pod.Namespace, ref.Name), creation{at: pod.CreationTimestamp.Time})
		if owner = ref.Name; ref.Kind == "ReplicaSet" {
			owner = deploymentOf(owner)
		}
	}
	revision := pod.Labels[serving.RevisionLabelKey]
	f := Finding{Pod: Inspect(pod), Revision: revision, Family: nameIn(pod.Namespace, cmp.Or(revision, owner))}
	// A revision has no pod that is meant to end, such as a Job's, but a dump may.
	meantToEnd := pod.Spec.RestartPolicy == corev1.RestartPolicyNever || pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure
	if meantToEnd && pod.Status.Phase == corev1.PodSucceeded && f.Vague() {
		f.Failures = nil
	}
	if r, removed := failure.RemovalOf(pod); removed {
		f.removal = &removal{r, Inspect(r.Before)}
	}
	d.findings = append(d.findings, f)
}

func (d *dump) addEvent(e *corev1.Event) {
	d.otherKinds.Insert("Event")
	d.events.Add(e)
	switch about := e.InvolvedObject; {
	case about.Kind == "ReplicaSet" && e.Reason == "SuccessfulCreate":
		d.addCreation(nameIn(about.Namespace, about.Name), creation{at: failure.LastSeen(e)})
	case about.Kind == "ReplicaSet" && e.Reason == "FailedCreate":
		d.addCreation(nameIn(about.Namespace, about.Name), creation{failure.LastSeen(e), e})
	}
}

// addCreation keeps the later attempt, or of two in one second the refusal.
func (d *dump) addCreation(replicaSet types.NamespacedName, c creation) {
	if last := d.creations[replicaSet]; c.at.After(last.at) || c.at.Equal(last.at) && c.refusal != nil {
		d.creations[replicaSet] = c
	}
}

// addRefusals finds the ReplicaSets that cannot create pods, where the dump has only their Events.
func (d *dump) addRefusals() {
	for _, key := range slices.SortedFunc(maps.Keys(d.creations), func(a, b types.NamespacedName) int { return cmp.Compare(a.String(), b.String()) }) {
		if c := d.creations[key]; c.refusal != nil && !d.workloads.HasAny(key, nameIn(key.Namespace, deploymentOf(key.Name))) {
			d.addFailed("ReplicaSet", key, "", key.Name, failure.Verdict{Failure: failure.Refusal(key.Name, c.refusal.Message, c.at)})
		}
	}
}

func (d *dump) addWorkload(w *manifest.Workload) {
	key := nameIn(w.Metadata.Namespace, w.Metadata.Name)
	d.otherKinds.Insert(w.Kind)
	d.workloads.Insert(key)
	revision, owner := cmp.Or(w.Metadata.Labels[serving.RevisionLabelKey], w.Status.LatestCreatedRevisionName), key.Name
	if strings.EqualFold(w.Kind, "Revision") {
		revision = key.Name
	}
	for _, ref := range w.Metadata.OwnerReferences {
		if ref.Kind == "Deployment" {
			owner = ref.Name
		}
	}
	if seconds := w.Spec.ProgressDeadlineSeconds; seconds > 0 {
		d.deadlines[nameIn(key.Namespace, revision)] = time.Duration(seconds) * time.Second
	}
	if v, failed := verdictOf(key.Name, w.Status.Conditions); failed {
		d.addFailed(w.Kind, key, cmp.Or(v.Revision, revision), owner, v)
	}
}

func (d *dump) addFailed(kind string, workload types.NamespacedName, revision, owner string, v failure.Verdict) {
	d.findings = append(d.findings, Finding{
		Pod:    Pod{Pod: failure.Pod{Name: workload.Name, Failures: []failure.Failure{v.Failure}, Output: v.Output}, Namespace: workload.Namespace},
		Family: nameIn(workload.Namespace, cmp.Or(revision, owner)), Revision: revision, Object: kind, Verdict: v, Gone: true,
	})
}

// verdictOf reads a workload's most telling condition.
func verdictOf(name string, conditions []manifest.Condition) (failure.Verdict, bool) {
	for _, c := range conditions {
		if c.Is("ReplicaFailure", corev1.ConditionTrue) && c.Reason != "FailedDelete" {
			return failure.Verdict{Failure: failure.Refusal(name, c.Message, time.Time{})}, true
		}
	}
	var verdicts []failure.Verdict
	for _, kind := range verdictTypes {
		for _, c := range conditions {
			// A revision is also inactive for want of traffic.
			if c.Is(kind, corev1.ConditionFalse) && (kind != "Active" || c.Reason == "TimedOut") {
				verdicts = append(verdicts, failure.InspectCondition(name, c.Reason, c.Message))
			}
		}
	}
	if len(verdicts) == 0 {
		return failure.Verdict{}, false
	}
	best := slices.MinFunc(verdicts, func(a, b failure.Verdict) int { return vagueness(a) - vagueness(b) })
	for _, v := range verdicts {
		best.Output = cmp.Or(best.Output, v.Output)
	}
	return best, true
}

func vagueness(v failure.Verdict) int {
	switch {
	case !v.Explained():
		return 2
	case v.PastDeadline():
		return 1
	}
	return 0
}

// judge keeps every pod, and for each family the one workload that tells what no pod does.
func (d *dump) judge() (kept []Finding) {
	best := map[types.NamespacedName]*Finding{}
	for i := range d.findings {
		if f := &d.findings[i]; f.Object != "" && (best[f.Family] == nil || f.tellsMoreThan(best[f.Family])) {
			best[f.Family] = f
		}
	}
	hasFailedPod := sets.New[types.NamespacedName]()
	for i := range d.findings {
		if f := &d.findings[i]; f.Object == "" {
			if d.judgePod(f, best[f.Family]); len(f.Failures) > 0 && failure.KindOf(f.Failures[0].Cause) != failure.Benign {
				hasFailedPod.Insert(f.Family)
			}
		}
	}
	for i := range d.findings {
		// A refusal is about other pods than those that exist.
		if f := &d.findings[i]; f.Object == "" || best[f.Family] == f && (!hasFailedPod.Has(f.Family) || f.Verdict.Cause == failure.PodCreationRefused) {
			kept = append(kept, *f)
		}
	}
	return kept
}

func (f *Finding) tellsMoreThan(other *Finding) bool {
	return cmp.Or(vagueness(f.Verdict)-vagueness(other.Verdict), slices.Index(familiarKinds, f.Object)-slices.Index(familiarKinds, other.Object)) < 0
}

// judgePod takes in the pod's Events, and whether the progress deadline has passed over it. workload may be nil.
func (d *dump) judgePod(f, workload *Finding) {
	failed := workload != nil && workload.Verdict.Explained()
	overdue := failed && workload.Verdict.PastDeadline()
	if r := f.removal; r != nil {
		overdue = overdue || f.Revision != "" && r.AtDeadline(cmp.Or(d.deadlines[f.Family], f.progressDeadline))
		if overdue || failed && len(r.before.Failures) > 0 {
			f.Pod, f.Gone = r.before, true
		}
	}
	f.Refine(d.events)
	f.JudgeReadiness(d.events)
	onlyLate := len(f.Failures) == 0 || f.Gone && f.Failures[0].Cause == failure.NeverReady
	if overdue && onlyLate && f.Wait != nil && !f.WasReady {
		f.Failures = []failure.Failure{failure.PastDeadline(f.Wait.Detail)}
	}
}

// Target is what the commands of a hint are to look at.
func (f *Finding) Target() failure.Pods {
	target := failure.Pods{Namespace: f.Namespace, Revision: f.Revision, Gone: f.Gone}
	if f.Object == "" {
		target.Name = f.Name
	}
	return target
}
