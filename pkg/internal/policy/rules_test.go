package policy

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

const (
	cpu, storage, pressure = failure.OutOfCPU, failure.EphemeralStorageExceeded, failure.NodePressureEvicted

	stopped      = "Stopped: stopped at 0, retry in 30s, fail"
	stillStopped = "stopped at 0, retry in 25s, fail"
	final        = "stopped at 0, fail"
	firstTrial   = "Retrying: trial 1, keep at 1"
	handedBack   = "Released: hand back at 1, lift"
)

var (
	bound         = ledger.LivePod{Node: "good"}
	admitted      = ledger.LivePod{Node: "good", Admitted: true}
	ready         = ledger.LivePod{Node: "good", Admitted: true, Ready: true}
	unschedulable = ledger.LivePod{Unschedulable: true}
	steered       = ledger.LivePod{Steered: true}
	stranded      = ledger.LivePod{Steered: true, Unschedulable: true}
)

func noRetries(s *Snapshot) { s.Settings.MaxRetries = 0 }

func maxScale5(s *Snapshot) { s.MaxScale = 5 }

func firstBlamed(seconds int) option {
	return func(s *Snapshot) { s.Pods.Blamed = []guard.Tally{{Node: "bad", First: ago(seconds), Last: ago(1)}} }
}

func atLimitFor(seconds int) option { return func(s *Snapshot) { s.AtLimitSince = ago(seconds) } }

func wouldHaveStopped(seconds int) option {
	return func(s *Snapshot) {
		s.Stored.DryRun = &v1alpha1.DryRun{Action: v1alpha1.ActionStop, Time: metav1.NewTime(ago(seconds))}
	}
}

// Unless a row says otherwise, retry-delay is 30s, and the revision is new and wants one pod.
var rules = []struct {
	name string
	s    Snapshot
	want string
}{
	// Limits.
	{"two failures are under the limit", snapshot(failed(2, cpu)), ""},
	{"three failures stop a new revision", snapshot(failed(3, cpu)), stopped},
	{"max-failures 0 is off", snapshot(failed(9, cpu), func(s *Snapshot) { s.Settings.MaxFailures = 0 }), ""},
	{"transient failures are under the rate", snapshot(failed(9, pressure)), ""},
	{"transient failures meet the rate", snapshot(failed(10, pressure)), stopped},
	{"max-failure-rate 0 is off", snapshot(failed(99, pressure), func(s *Snapshot) { s.Settings.MaxFailureRate.Count = 0 }), ""},
	{"old dead pods trip nothing", snapshot(failed(99, cpu), func(s *Snapshot) { s.Pods.EndWitnessed = time.Time{} }), ""},
	{"a failure does not stay fresh", snapshot(failed(99, cpu), func(s *Snapshot) { s.Pods.EndWitnessed = ago(60) }), ""},
	{"a revision that wants no pods does not trip", snapshot(failed(99, cpu), wants(0)), ""},
	{"an established revision may lose all its pods", snapshot(failed(29, pressure), wants(20), established), ""},
	{"an established revision trips past that", snapshot(failed(30, pressure), wants(20), established), stopped},
	{"the allowance is the pods that ran at the first failure", snapshot(failed(5, storage), wants(20), established, func(s *Snapshot) { s.Pods.RunningAtFirst = 2 }), stopped},
	{"rejections get no allowance", snapshot(failed(3, cpu), wants(20), established), stopped},
	{"twenty containers that restart twice trip nothing", snapshot(crashing(20, 2), wants(20)), ""},
	{"one that restarts five times stops a new revision", snapshot(crashing(1, 5)), stopped},
	{"restarts never trip an established one", snapshot(crashing(1, 500), established), ""},

	// Steering.
	{"pods made before their node was blamed count as one", snapshot(failed(14, cpu), repeats(13), steering), ""},
	{"but only while pods can be steered", snapshot(failed(14, cpu), repeats(13)), stopped},
	{"later ones count in full", snapshot(failed(14, cpu), repeats(11), steering), stopped},
	{"a steered pod that cannot be scheduled is deleted", snapshot(failed(1, cpu), pods(1, stranded)), "delete 1"},
	{"one that was not steered is left to wait", snapshot(failed(1, cpu), pods(1, unschedulable), pods(1, steered)), ""},

	// A cap, or a stop.
	{"Ready pods make it a cap, even on the bad node", snapshot(failed(3, cpu), wants(5), serving(2), gated(3)), "Capped: capped at 2, retry in 30s"},
	{"so do pods that were Ready", snapshot(failed(3, storage), pods(1, ledger.LivePod{Node: "bad", WasReady: true})), "Capped: capped at 1, retry in 30s"},
	{"and slow ones that are admitted", snapshot(failed(3, cpu), wants(4), pods(3, admitted)), "Capped: capped at 3, retry in 30s"},
	{"but not those that crash", snapshot(crashing(1, 5), pods(1, ledger.LivePod{Admitted: true, Crashed: true})), stopped},
	{"pods on their way to a node are waited for", snapshot(failed(3, cpu), pods(1, bound), gated(1)), ""},
	{"for five seconds", snapshot(failed(3, cpu), pods(1, bound), atLimitFor(5)), stopped},
	{"gated and unschedulable ones are not", snapshot(failed(3, cpu), gated(1), pods(1, unschedulable)), stopped},
	{"a Ready pod that only the Deployment knows is waited for", snapshot(failed(3, cpu), func(s *Snapshot) { s.ReadyReplicas = 1 }), ""},
	{"and then kept", snapshot(failed(3, cpu), atLimitFor(5), func(s *Snapshot) { s.ReadyReplicas = 1 }), "Capped: capped at 1, retry in 30s"},
	{"the workload's fault is not retried", snapshot(failed(3, storage)), "Stopped: " + final},
	{"a mix of faults is retried", snapshot(failed(1, storage), failed(2, cpu)), stopped},
	{"a shared Route keeps an established revision unmarked", snapshot(failed(4, cpu), established, sharesRoute), "Stopped: stopped at 0, retry in 30s, lift"},
	{"a new one is marked all the same", snapshot(failed(3, cpu), sharesRoute), stopped},
	{"one that storms in reserve is capped", snapshot(failed(9, cpu), serving(1), reserve), "Capped: capped at 1, retry in 30s"},

	// While held.
	{"a cap writes no scale when demand rises", snapshot(held(2, cpu, 5), serving(2), wants(40), gated(38)), "capped at 2, retry in 25s"},
	{"nor when it falls", snapshot(held(8, cpu, 5), serving(8), wants(1)), "capped at 8, retry in 25s"},
	{"nor for a roll's surge pods", snapshot(held(8, cpu, 5), serving(12), wanted(10), maxScale5), "capped at 12, retry in 25s"},
	{"a cap whose last pod has failed is a stop", snapshot(held(1, cpu, 5), gated(1)), "Stopped: " + stillStopped},
	{"a stop that is due comes before any retry", snapshot(held(1, cpu, 30), gated(1)), "Stopped: stopped at 0, retry in 0s, fail"},
	{"a cap that the autoscaler takes to zero is no stop", snapshot(held(1, cpu, 5), wants(0)), "capped at 1, retry in 25s"},
	{"a stop gives way to a pod that turned Ready", snapshot(held(0, cpu, 5), serving(1), wants(1)), "Capped: capped at 1, retry in 25s, hand back at 1"},
	{"even one that only the Deployment knows of yet", snapshot(held(0, cpu, 5), wants(1), func(s *Snapshot) { s.ReadyReplicas = 1 }), "Capped: capped at 1, retry in 25s, hand back at 1"},
	{"a scale by hand is undone", snapshot(held(0, cpu, 5), wants(7)), stillStopped},
	{"but not while the guard backs off", snapshot(held(0, cpu, 5), wants(7), func(s *Snapshot) { s.BackingOff = true }), "stopped at 0, retry in 25s, scale to zero false, fail"},
	{"an older replica's pinned cap is left while that may lead", snapshot(held(2, cpu, 5), serving(2), func(s *Snapshot) { s.ClassHeld, s.OlderReplica = true, true }), "capped at 2, retry in 25s"},
	{"and then becomes a paced one", snapshot(held(2, cpu, 5), serving(2), func(s *Snapshot) { s.ClassHeld = true }), "capped at 2, retry in 25s, hand back at 2"},

	// Waits.
	{"a retry comes when due", snapshot(held(0, cpu, 30)), firstTrial},
	{"and when it is its turn", snapshot(held(0, cpu, 30), func(s *Snapshot) { s.AwaitsTurn = true }), "stopped at 0, retry in 0s, fail"},
	{"the wait doubles", snapshot(held(0, cpu, 0), usualDelay, retried(2, 1)), "stopped at 0, retry in 8s, fail"},
	{"up to ten seconds", snapshot(held(0, cpu, 0), usualDelay, retried(1000, 1), established), "stopped at 0, retry in 10s, fail"},
	{"or a tenth of the trouble's age", snapshot(held(0, cpu, 0), usualDelay, retried(1000, 1), established, began(400)), "stopped at 0, retry in 40s, fail"},
	{"within max-retry-delay", snapshot(held(0, cpu, 0), usualDelay, retried(1000, 1), established, began(9000)), "stopped at 0, retry in 2m0s, fail"},
	{"a retry that has blamed a new node waits the least", snapshot(held(0, cpu, 0), usualDelay, retried(4, 2), steering, firstBlamed(1)), "stopped at 0, retry in 2s, fail"},
	{"not if the node was known", snapshot(held(0, cpu, 0), usualDelay, retried(4, 2), steering, firstBlamed(3)), "stopped at 0, retry in 10s, fail"},
	{"nor if no other fits", snapshot(held(0, cpu, 0), usualDelay, retried(4, 2), firstBlamed(1)), "stopped at 0, retry in 10s, fail"},
	{"nor once as many are avoided as can be", snapshot(held(0, cpu, 0), usualDelay, retried(4, 2), firstBlamed(1), func(s *Snapshot) { s.Avoid = make([]string, ledger.MaxBlamed) }), "stopped at 0, retry in 10s, fail"},
	{"a longer retry-delay wins", snapshot(held(0, cpu, 5), retried(3, 6)), stillStopped},
	{"ten seconds of serving start the wait over", snapshot(retrying(20), usualDelay, retried(4, 20), failed(3, cpu), pods(1, ledger.LivePod{Ready: true, ReadySince: ago(10)})), "Capped: capped at 1, retry in 2s"},
	{"nine do not", snapshot(retrying(20), usualDelay, retried(4, 20), failed(3, cpu), pods(1, ledger.LivePod{Ready: true, ReadySince: ago(9)})), "Capped: capped at 1, retry in 10s"},
	{"nor do pods from before the retry", snapshot(retrying(20), usualDelay, retried(4, 20), failed(3, cpu), pods(1, ledger.LivePod{Ready: true, ReadySince: ago(99)})), "Capped: capped at 1, retry in 10s"},
	{"a new revision's last retry comes at its progress deadline", snapshot(held(0, cpu, 5), retried(5, 6), began(590)), "stopped at 0, retry in 10s, fail"},
	{"and none follows", snapshot(held(0, cpu, 5), retried(6, 6), began(610)), final},
	{"but it gets some retries first", snapshot(held(0, cpu, 5), func(s *Snapshot) { s.ProgressDeadline = time.Second }), stillStopped},
	{"a number of retries runs out", snapshot(held(0, cpu, 5), retried(2, 6), func(s *Snapshot) { s.Settings.MaxRetries = 2 }), final},
	{"max-retries 0 makes the first stop final", snapshot(held(0, cpu, 500), noRetries), final},
	{"but never for an established revision", snapshot(held(0, storage, 5000), established, noRetries), firstTrial},
	{"nor for a cap", snapshot(held(1, storage, 30), pods(1, admitted), noRetries), "Retrying: trial 1"},
	{"the newest revision is retried with no Route", snapshot(held(0, cpu, 30), reserve, newest), firstTrial},
	{"an older one waits", snapshot(held(0, cpu, 5000), established, reserve), final},

	// News.
	{"news of the blamed node retries at once", snapshot(held(0, cpu, 5), nodeChanged("bad", 1)), firstTrial},
	{"even if the retries had run out", snapshot(held(0, cpu, 900), retried(9, 901), nodeChanged("bad", 1)), "Retrying: trial 10, keep at 1"},
	{"but not if there are to be none", snapshot(held(0, cpu, 5), noRetries, nodeChanged("bad", 1)), final},
	{"nor for the workload's fault", snapshot(held(0, storage, 5), nodeChanged("bad", 1)), final},
	{"nor for a fault that is not the node's", snapshot(held(0, failure.PodFailed, 5), nodeChanged("bad", 1)), stillStopped},
	{"nor for another node", snapshot(held(0, cpu, 5), nodeChanged("good", 1)), stillStopped},
	{"nor for news from before the failures", snapshot(held(0, cpu, 5), nodeChanged("bad", 9)), stillStopped},
	{"nor twice for the same news", snapshot(held(0, cpu, 5), retried(1, 6), nodeChanged("bad", 7), began(9)), stillStopped},
	{"a blamed node that admits any pod is news", snapshot(held(0, cpu, 5), usualDelay, retried(3, 6), nodeAdmitted(1)), "Retrying: trial 4, keep at 1"},
	{"once in a hold", snapshot(held(0, cpu, 5), usualDelay, retried(3, 6), nodeAdmitted(1), func(s *Snapshot) { s.AdmissionTried = true }), "stopped at 0, retry in 5s, fail"},
	{"not if it has rejected one since", snapshot(held(0, cpu, 5), usualDelay, retried(3, 6), nodeAdmitted(6)), "stopped at 0, retry in 5s, fail"},
	{"nor if it evicts what it admits", snapshot(held(0, pressure, 5), usualDelay, retried(3, 6), nodeAdmitted(1)), "stopped at 0, retry in 5s, fail"},
	{"and a longer retry-delay wins", snapshot(held(0, cpu, 5), nodeAdmitted(1)), stillStopped},

	// The trial of a cap.
	{"a retry of a cap writes no scale", snapshot(held(2, cpu, 30), serving(2), wants(12), gated(10)), "Retrying: trial 1"},
	{"it opens one gate, and steers that pod", snapshot(pacedTrial, gated(10), steering), "trial 1, open 1, avoiding [bad]"},
	{"and waits for it", snapshot(pacedTrial, opened(1, bound), gated(9)), "trial 1"},
	{"after rejections, an admitted pod opens two more", snapshot(pacedTrial, opened(1, admitted), gated(9)), "trial 1, open 2"},
	{"and so does each of those", snapshot(pacedTrial, opened(3, admitted), gated(7)), "trial 1, open 4"},
	{"a failure ends the retry", snapshot(pacedTrial, failed(1, cpu), gated(10)), "Capped: capped at 2, retry in 30s"},
	{"unless an admitted pod forgives it", snapshot(pacedTrial, opened(2, admitted), failed(1, cpu), gated(8)), "trial 1, open 2"},
	{"it has passed when no pod waits", snapshot(pacedTrial, opened(10, admitted)), "retry 1"},
	{"after anything else, an admitted pod opens none", snapshot(pacedTrial, because(pressure), opened(1, admitted), gated(9)), "trial 1"},
	{"and a Ready one opens all", snapshot(pacedTrial, because(pressure), opened(1, ready), gated(9)), "retry 1, open 9"},
	{"so does an unschedulable one", snapshot(pacedTrial, opened(1, unschedulable), gated(9)), "retry 1, open 9"},
	{"unless it was steered", snapshot(pacedTrial, opened(1, stranded), gated(9)), "trial 1, open 1, delete 1"},

	// The trial of a stop.
	{"a trial waits for its pod", snapshot(retrying(5), onTrial, pods(1, bound)), "trial 1, keep at 1"},
	{"which a guard that died has yet to ask for", snapshot(retrying(5), onTrial, wants(0)), "trial 1, keep at 1"},
	{"one failure ends it", snapshot(retrying(5), onTrial, failed(1, pressure)), stopped},
	{"so does a crash loop, even of an established revision", snapshot(retrying(5), onTrial, established, crashing(1, 5)), stopped},
	{"and the progress deadline", snapshot(retrying(600), onTrial), "Stopped: stopped at 0, retry in 1m0s, fail"},
	{"after rejections, an admitted pod passes", snapshot(retrying(5), onTrial, pods(1, admitted)), "retry 1, hand back at 1"},
	{"after evictions it does not", snapshot(retrying(5), onTrial, because(pressure), pods(1, admitted)), "trial 1, keep at 1"},
	{"unless rejections followed them", snapshot(retrying(5), onTrial, pods(1, admitted), earlier(pressure)), "retry 1, hand back at 1"},
	{"and the workload is not to blame", snapshot(retrying(5), onTrial, pods(1, admitted), earlier(storage)), "trial 1, keep at 1"},
	{"but a Ready one does", snapshot(retrying(5), onTrial, because(pressure), serving(1)), "retry 1, hand back at 1"},
	{"and one that cannot be scheduled", snapshot(retrying(5), onTrial, pods(1, unschedulable)), "retry 1, hand back at 1"},
	{"once the revision's own pods have stopped", snapshot(retrying(5), onTrial, pods(1, unschedulable), func(s *Snapshot) { s.Pods.Stopping = 1 }), "trial 1, keep at 1"},
	{"an established revision goes back at its min-scale", snapshot(retrying(5), onTrial, established, minScale3, pods(1, admitted)), "retry 1, hand back at 3"},
	{"a new one is kept there while it is marked", snapshot(retrying(5), onTrial, minScale3, pods(1, admitted)), "retry 1, keep at 3"},
	{"or at its initial scale, within max-scale", snapshot(retrying(5), onTrial, wanted(9), maxScale5, pods(1, admitted)), "retry 1, keep at 5"},
	{"and while its autoscaler thinks so", snapshot(retrying(5), growing, func(s *Snapshot) { s.Failed = false }), "retry 1, keep at 3"},
	{"under the usual limits", snapshot(retrying(5), growing, failed(2, cpu)), "retry 1, keep at 3"},
	{"and no longer", snapshot(retrying(5), growing, func(s *Snapshot) { s.Failed, s.Unreachable = false, false }), "retry 1, hand back at 3"},
	{"nor past the progress deadline", snapshot(retrying(600), growing), "retry 1, hand back at 3"},
	{"nor in reserve", snapshot(retrying(5), onTrial, minScale3, pods(1, admitted), reserve), "retry 1, hand back at 1"},
	{"a stable pod does not cut that short", snapshot(retrying(100), growing, serving(1), stable(40)), "retry 1, keep at 3"},

	// The end of a hold.
	{"a retry has a fresh count", snapshot(retrying(5), failed(2, cpu)), "retry 1"},
	{"a failed retry stops again", snapshot(retrying(5), failed(3, cpu)), stopped},
	{"a retry that only the workload fails is the last", snapshot(retrying(5), failed(3, storage)), "Stopped: " + final},
	{"a stable pod ends a retry", snapshot(retrying(40), serving(1), stable(35)), "Recovered: lift"},
	{"and a trial", snapshot(pacedTrial, gated(10), stable(31)), "Recovered: lift, open 10"},
	{"and a cap", snapshot(held(1, cpu, 40), serving(1), gated(2), stable(35)), "Recovered: lift, open 2"},
	{"unless failures have followed it", snapshot(held(1, cpu, 5), serving(1), stable(40)), "capped at 1, retry in 25s"},
	{"even those that the record has yet to count", snapshot(retrying(40), serving(1), stable(35), failed(3, cpu), gated(5)), "Capped: capped at 1, retry in 30s"},
	{"a retry that needs no new pod ends", snapshot(retrying(30), serving(1)), "Recovered: lift"},
	{"one whose pod is still starting goes on", snapshot(retrying(300), pods(1, bound)), "retry 1"},
	{"one that the autoscaler gave up is stopped, to be retried", snapshot(retrying(700), wants(0), established), "Stopped: stopped at 0, retry in 1m0s, fail"},
	{"the annotation releases", snapshot(held(0, storage, 5), askRelease), handedBack},
	{"a release opens every gate, and deletes steered pods with no node", snapshot(held(2, cpu, 5), gated(3), pods(1, steered), steering, askRelease), "Released: lift, open 3, delete 1"},
	{"a held class with no record is released", snapshot(held(0, cpu, 5), func(s *Snapshot) { s.Stored.Hold = nil }), handedBack},
	{"a dry run releases", snapshot(held(0, cpu, 5), dryRun), handedBack},
	{"so does disabling", snapshot(held(2, cpu, 5), gated(1), disabled), "Released: lift, open 1"},

	// Failing open.
	{"a gate that a replica closed in error is opened", snapshot(serving(1), gated(2)), "open 2"},
	{"with no webhook, a revision with working pods storms on", snapshot(failed(9, cpu), serving(1), gated(1), webhookDown), "StormContinues: open 1"},
	{"one with none is stopped all the same", snapshot(failed(3, cpu), webhookDown), stopped},
	{"and a cap's trial opens all", snapshot(pacedTrial, gated(10), webhookDown), "retry 1, open 10"},
	{"gates that may not be opened are deleted", snapshot(held(2, cpu, 5), serving(2), gated(3), patchDenied), "capped at 2, retry in 25s, delete 3, unpaced"},
	{"by a release too", snapshot(held(2, cpu, 5), gated(3), patchDenied, askRelease), "Released: lift, delete 3"},
	{"a refusal of a changed pod ends the changes", snapshot(failed(1, cpu), steering, refused("")), "unpaced"},
	{"not if it is a quota's", snapshot(failed(1, cpu), steering, refused("QuotaExceeded")), ""},
	{"or comes of another's webhook being down", snapshot(failed(1, cpu), steering, refused("WebhookDown")), ""},
	{"nor if the pod was unchanged", snapshot(refused("")), ""},
	{"a release tries them again", snapshot(askRelease, func(s *Snapshot) { s.Stored.Unpaced = true }), "Released"},

	// Dry runs.
	{"a dry run says that it would stop", snapshot(failed(3, cpu), dryRun), "WouldStop"},
	{"or cap", snapshot(failed(9, cpu), serving(1), dryRun), "WouldCap"},
	{"or steer", snapshot(failed(3, cpu), steering, dryRun), "WouldSteer"},
	{"a pod that has yet to be evicted would not have made it a cap", snapshot(failed(10, pressure), pods(1, admitted), dryRun), "WouldStop"},
	{"the pods that follow a stop make it no milder", snapshot(failed(3, cpu), pods(1, admitted), wouldHaveStopped(9), dryRun), "WouldStop"},
	{"a stop for the workload's fault would be for good", snapshot(failed(3, storage), dryRun), "WouldStop: for good"},
	{"so would one whose retries have all met the fault", snapshot(failed(3, cpu), wouldHaveStopped(900), dryRun, func(s *Snapshot) { s.Pods.Failures[0].First = ago(900) }), "WouldStop: for good"},
	{"but never an established revision's", snapshot(failed(9, storage), established, dryRun), "WouldStop"},
	{"disabled does nothing", snapshot(failed(99, cpu), disabled), ""},
}

// growing is a new revision that has passed its trial, and is on its way to a min-scale of 3.
func growing(s *Snapshot) {
	s.ClassHeld, s.AutoscalerHeld, s.Unreachable, s.MinScale, s.Replicas = true, true, true, 3, 3
}
