package quarantine

import (
	"fmt"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
)

// Why a quarantine ends.
const (
	expired       = "its time is up. If the node rejects pods again, the next one is longer"
	removedByHand = "someone removed the taint"
	noValidRecord = "the taint had no valid record of its expiry in the annotation " + guard.QuarantineAnnotation
	nowLastFit    = "no other node is left that fits the pods which this one rejected"
	dryRunIsOver  = "node-quarantine is no longer dry-run"
)

func podsWait(record *guard.Quarantine) string {
	return "pods that fit the node are unschedulable. " + sparedUntil(record)
}

func sparedUntil(record *guard.Quarantine) string {
	return fmt.Sprintf("It is not tainted again before %s, unless another node turns Ready", record.SparedUntil.Format(time.RFC3339))
}

func modeIsOff(mode config.Mode) string { return "node quarantine is now " + string(mode) }

func budgetShrank(budget, nodes int) string {
	return fmt.Sprintf("max-quarantined-nodes now allows only %d of %d nodes", budget, nodes)
}

func messageIf(told bool, message string) string {
	if told {
		return message
	}
	return ""
}

func liftMessage(step Step, why string) string {
	if step == WouldLift {
		return messageIf(why != "", "Dry run: the quarantine would be over: "+why)
	}
	return messageIf(why != "", "The quarantine is over: "+why)
}

func rejections(record *guard.Quarantine) string {
	if record.Count == 1 {
		return fmt.Sprintf("The node rejected a pod (%s)", record.Cause)
	}
	return fmt.Sprintf("The node rejected %d pods in a row (%s)", record.Count, record.Cause)
}

func quarantined(record *guard.Quarantine, node string) string {
	return fmt.Sprintf("%s. It is tainted NoSchedule until %s, and the pods that run on it stay. To end that sooner, run: kn revision guard release --node %s",
		rejections(record), record.ExpiresAt.Format(time.RFC3339), node)
}

func wouldQuarantine(record *guard.Quarantine) string {
	return fmt.Sprintf("%s. Dry run: it would be tainted NoSchedule until %s. To allow that, apply config/node-quarantine/ and set both node-quarantine and mode to enforce",
		rejections(record), record.ExpiresAt.Format(time.RFC3339))
}

const maybeNotTheNodes = "The nodes may not be the cause: look for what they share, such as a recent upgrade or a DaemonSet"

func overBudget(record *guard.Quarantine, qualified, budget, nodes int) string {
	return fmt.Sprintf("%s, but is not tainted: %d of %d nodes reject pods, and max-quarantined-nodes allows %d. %s",
		rejections(record), qualified, nodes, budget, maybeNotTheNodes)
}

func lastFit(record *guard.Quarantine, qualified int) string {
	message := rejections(record) + ", but is not tainted: it is the last node that fits them. Repair it, or add a node that fits"
	return message + messageIf(qualified > 1, fmt.Sprintf(". In all, %d nodes reject pods. %s", qualified, maybeNotTheNodes))
}

func podsWaitAlready(record *guard.Quarantine) string {
	return rejections(record) + ", but is not tainted: pods that fit it are unschedulable. Repair it, or add a node that fits"
}

func othersWereFull(record, before *guard.Quarantine) string {
	return rejections(record) + ", but is not tainted: its last quarantine left pods unschedulable. Repair it, or add a node that fits. " + sparedUntil(before)
}
