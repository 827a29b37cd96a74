package pacing

import (
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

const (
	// sortsLast is above any hash of a ReplicaSet, and no random suffix is above it.
	sortsLast = "zzzzz"
	// digits are those of Kubernetes' random suffixes, in order. They spell no words.
	digits = "2456789bcdfghjklmnpqrstvwxz"
	// stampLength digits count the milliseconds up to the year 2211.
	stampLength = 9
	// maxPrefix is where Kubernetes cuts a generateName, so that the name fits a hostname.
	maxPrefix = 58
)

// GatedNamePrefix returns the generateName for a ReplicaSet's pod that is gated at a given time. The
// API server adds the random part, and draws again if the name is taken.
//
// Serving judges a Deployment by its first pod in the order of names, and takes a gated one for a
// failure. So the name sorts after the plain pods of all the Deployment's ReplicaSets, and after the
// pods that were gated earlier. Open gates in the order of names to keep it so.
func GatedNamePrefix(pod *corev1.Pod, now time.Time) string {
	shared := pod.GenerateName
	if hash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]; hash != "" {
		shared = strings.TrimSuffix(shared, hash+"-")
	}
	suffix := sortsLast + stamp(now) + "-"
	kept := min(len(shared), maxPrefix-len(suffix))
	// What is cut off must sort before what takes its place.
	for kept > 0 && strings.HasPrefix(shared[kept:], sortsLast) {
		kept--
	}
	return shared[:kept] + suffix
}

// stamp spells a time so that a later one sorts later.
func stamp(now time.Time) string {
	const base = int64(len(digits))
	var text [stampLength]byte
	for i, rest := stampLength-1, max(0, now.UnixMilli()); i >= 0; i, rest = i-1, rest/base {
		text[i] = digits[rest%base]
	}
	return string(text[:])
}
