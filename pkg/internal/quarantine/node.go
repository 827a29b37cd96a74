// Package quarantine decides which nodes get the guard's taint, and for how long. It is pure: no
// client, no clock.
package quarantine

import (
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// Node is what the guard keeps of a Node. A heartbeat changes nothing in it but ResourceVersion.
type Node struct {
	Name            string
	UID             types.UID
	ResourceVersion string
	Taints          []corev1.Taint
	Cordoned, Ready bool
	// UnderPressure is true while the node is short of disk, memory or process IDs.
	UnderPressure bool
	// Open is true if it is Ready, and neither cordoned nor being deleted.
	Open bool
	// Annotated is true if it has the guard's annotation. Record is nil unless that is valid.
	Annotated bool
	Record    *guard.Quarantine

	readySince time.Time
	offer      offer
}

var pressures = []corev1.NodeConditionType{corev1.NodeDiskPressure, corev1.NodeMemoryPressure, corev1.NodePIDPressure}

// Inspect trims a Node.
func Inspect(node *corev1.Node) Node {
	n := Node{
		Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion,
		Taints: node.Spec.Taints, Cordoned: node.Spec.Unschedulable, offer: offerOf(node),
	}
	for _, c := range node.Status.Conditions {
		switch {
		case c.Status != corev1.ConditionTrue:
		case c.Type == corev1.NodeReady:
			n.Ready, n.readySince = true, c.LastTransitionTime.Time
		case slices.Contains(pressures, c.Type):
			n.UnderPressure = true
		}
	}
	n.Open = n.Ready && !n.Cordoned && node.DeletionTimestamp == nil
	if text, ok := node.Annotations[guard.QuarantineAnnotation]; ok {
		n.Annotated = true
		n.Record, _ = guard.ParseQuarantine(text) // Decide removes a bad one.
	}
	return n
}

// GetObjectMeta gives an informer its key.
func (n *Node) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Name: n.Name, UID: n.UID, ResourceVersion: n.ResourceVersion}
}

// GetObjectKind implements runtime.Object.
func (*Node) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// DeepCopyObject implements runtime.Object.
func (n *Node) DeepCopyObject() runtime.Object {
	clone := *n
	clone.Taints = slices.Clone(n.Taints)
	return &clone
}

// Tainted reports whether the node has the guard's taint.
func (n *Node) Tainted() bool { return slices.ContainsFunc(n.Taints, isOurs) }

// Marked reports whether anything of the guard's is on the node.
func (n *Node) Marked() bool { return n.Annotated || n.Tainted() }

func isOurs(taint corev1.Taint) bool { return taint.Key == guard.QuarantineTaint }

func taintFor(cause guard.Cause) corev1.Taint {
	return corev1.Taint{Key: guard.QuarantineTaint, Value: string(cause), Effect: corev1.TaintEffectNoSchedule}
}

// InForce reports whether there is a record, and its taint has not been lifted.
func InForce(record *guard.Quarantine) bool { return record != nil && record.LiftedAt.IsZero() }

// Patch returns the merge patch that stores a record, with the taint if it is in force. A nil record
// removes both. A patch can only replace the whole list of taints, so it names the resourceVersion
// of n, and fails if anyone has changed the Node since.
func (n *Node) Patch(record *guard.Quarantine) ([]byte, error) {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
		Spec struct {
			Taints []corev1.Taint `json:"taints"`
		} `json:"spec"`
	}
	patch.Metadata.ResourceVersion = n.ResourceVersion
	patch.Metadata.Annotations = map[string]*string{guard.QuarantineAnnotation: nil}
	if record != nil {
		text, err := Format(record)
		if err != nil {
			return nil, err
		}
		patch.Metadata.Annotations[guard.QuarantineAnnotation] = &text
	}
	patch.Spec.Taints = slices.DeleteFunc(slices.Clone(n.Taints), isOurs)
	if InForce(record) {
		patch.Spec.Taints = append(patch.Spec.Taints, taintFor(record.Cause))
	}
	return json.Marshal(patch)
}

// Format writes a record as guard.ParseQuarantine reads it.
func Format(record *guard.Quarantine) (string, error) {
	text, err := json.Marshal(record)
	return string(text), err
}
