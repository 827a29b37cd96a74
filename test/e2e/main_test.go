//go:build e2e

// Package e2e tests the built guard against real Kubernetes and Knative. See docs/testing.md.
package e2e

import (
	"testing"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

var cluster *rig.Rig

func TestMain(m *testing.M) {
	// Parallel tests share the control plane's request budget, so it gets a larger one.
	rig.Main(rig.Options{StartGuard: true, ControlPlaneQPS: 100}, func(r *rig.Rig) int {
		cluster = r
		return m.Run()
	})
}
