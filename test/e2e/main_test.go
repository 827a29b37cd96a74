//go:build e2e

// Package e2e tests the built guard against real Kubernetes and Knative. See DEVELOPMENT.md.
package e2e

import (
	"testing"
	"time"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

const (
	hpaPeriod = 4 * time.Second
	// autoscalerPeriod is long enough for an autoscaler of either class to act.
	autoscalerPeriod = hpaPeriod + 2*time.Second
)

var cluster *rig.Rig

func TestMain(m *testing.M) {
	// Parallel tests share the control plane's request budget, so it gets a larger one.
	rig.RunTests(m, rig.Options{StartGuard: true, ControlPlaneQPS: 100, HPAPeriod: hpaPeriod}, func(r *rig.Rig) { cluster = r })
}
