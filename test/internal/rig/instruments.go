package rig

import "time"

// Timed plays a fault, and first sends the time to began unless that would block.
func Timed(began chan<- time.Time, fault Fault) Fault {
	return func(p *simulatedPod) bool {
		select {
		case began <- time.Now():
		default:
		}
		return fault(p)
	}
}

// Untouched leaves the pod's status as it is, for a pod that was planted with one.
func Untouched() Fault {
	return func(*simulatedPod) bool { return false }
}
