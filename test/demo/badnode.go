package main

import (
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

// badNodeWatched is how long the service gets, from its first rejected pod.
const badNodeWatched = 10 * time.Second

// rescue is what became of a service that met a bad node.
type rescue struct {
	podsMade, podsReady int
	readyAfter          string
}

func demoBadNode(cluster *rig.Rig) error {
	fmt.Println("\nOne node of three rejects every pod. It looks emptiest, so the scheduler keeps choosing it.")
	var stock rescue
	if err := rig.Run("stock", func(t rig.T) { stock = playBadNode(cluster.Serial(t)) }); err != nil {
		return err
	}
	return rig.Run("guarded", func(t rig.T) {
		s := cluster.Serial(t)
		s.Guard(0).Restart()
		guarded := playBadNode(s)

		table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
		fmt.Fprintln(table, "\n\tStock Knative\tWith the guard")
		fmt.Fprintf(table, "Pods made in %v\t%d\t%d\n", badNodeWatched, stock.podsMade, guarded.podsMade)
		fmt.Fprintf(table, "Pods Ready\t%d\t%d\n", stock.podsReady, guarded.podsReady)
		fmt.Fprintf(table, "Ready after\t%s\t%s\n", stock.readyAfter, guarded.readyAfter)
		s.Must(table.Flush())
		s.Must(printPlugin(s, "why", "shop"))
	})
}

func playBadNode(s *rig.SerialScenario) rescue {
	rejections := make(chan time.Time, 1)
	s.AddEmptiestNode().Play(rig.Timed(rejections, rig.OutOfCPU()))
	rev := s.Service("shop").Submit(rig.MinScale(1))
	s.Eventually("the node rejects a pod", func() bool { return len(rejections) > 0 })

	result := rescue{readyAfter: "not yet"}
	rejected := <-rejections
	for ; time.Since(rejected) < badNodeWatched; time.Sleep(100 * time.Millisecond) {
		if rev.Get().IsReady() {
			result.readyAfter = time.Since(rejected).Round(100 * time.Millisecond).String()
			break
		}
	}
	time.Sleep(time.Until(rejected.Add(badNodeWatched)))
	result.podsMade, result.podsReady = rev.PodsMade(), len(rev.ReadyPods())
	return result
}
