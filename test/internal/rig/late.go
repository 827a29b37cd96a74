package rig

import "time"

// Late keeps the pod Pending for a while before another fault. It slows a storm that a test must
// leave unguarded, which would otherwise take the processor from all the others.
func Late(d time.Duration, fault Fault) Fault {
	return func(p *simulatedPod) bool { return p.sleep(d) && fault(p) }
}
