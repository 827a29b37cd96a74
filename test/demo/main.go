// The demo plays knative/serving#13157, a bad release and a bad node on the rig, each without the guard and with it.
package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	corev1 "k8s.io/api/core/v1"
	"knative.dev/pkg/apis"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

// Each storm is watched for samples*sampleInterval.
const (
	samples        = 5
	sampleInterval = 5 * time.Second
)

// outcome is what one storm left behind.
type outcome struct {
	podsMade           [samples]int
	deadPods, replicas int
	ready              apis.Condition
}

func main() {
	rig.Main(rig.Options{}, func(cluster *rig.Rig) int {
		for _, demo := range []func(*rig.Rig) error{demoStorm, demoRollback, demoBadNode} {
			if err := demo(cluster); err != nil {
				fmt.Fprintln(os.Stderr, err)
				return 1
			}
		}
		return 0
	})
}

func demoStorm(cluster *rig.Rig) error {
	fmt.Println("\nA service with 2Mi of ephemeral storage is evicted while it starts.")
	fmt.Println("The simulated nodes then reject each replacement with OutOfcpu.")

	var stock outcome
	if err := rig.Run("stock", func(t rig.T) {
		_, stock = playStorm(cluster.Serial(t), "Without the guard")
	}); err != nil {
		return err
	}
	return rig.Run("guarded", func(t rig.T) {
		s := cluster.Serial(t)
		s.Guard(0).Restart()
		rev, guarded := playStorm(s, "With the guard")
		s.Must(printComparison(stock, guarded))
		printConditions(rev)
		s.Must(printPlugin(s, "why", rev.Name))
	})
}

func playStorm(s *rig.SerialScenario, title string) (*rig.Revision, outcome) {
	fmt.Printf("\n%s, pods made:", title)
	service := s.Service("model")
	service.Play(rig.EvictOverLimit(), rig.OutOfCPU())
	rev := service.Deploy(rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"))

	var result outcome
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for i := range samples {
		<-ticker.C
		result.podsMade[i] = rev.PodsMade()
		fmt.Print(" ", result.podsMade[i])
	}
	fmt.Println()
	result.deadPods, result.replicas, result.ready = len(rev.DeadPods()), rev.Replicas(), rev.Condition(apis.ConditionReady)
	return rev, result
}

func printComparison(stock, guarded outcome) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\n\tStock Knative\tWith the guard")
	for i := range samples {
		fmt.Fprintf(table, "Pods made after %v\t%d\t%d\n", time.Duration(i+1)*sampleInterval, stock.podsMade[i], guarded.podsMade[i])
	}
	fmt.Fprintf(table, "Dead pods left\t%d\t%d\n", stock.deadPods, guarded.deadPods)
	fmt.Fprintf(table, "Replicas wanted\t%d\t%d\n", stock.replicas, guarded.replicas)
	fmt.Fprintf(table, "Ready\t%s\t%s\n", stock.ready.Status, guarded.ready.Status)
	fmt.Fprintf(table, "Reason\t%s\t%s\n", stock.ready.Reason, guarded.ready.Reason)
	return table.Flush()
}

func printConditions(rev *rig.Revision) {
	fmt.Printf("\nThe conditions of %s, with the guard:\n", rev.Name)
	for _, c := range rev.Get().Status.Conditions {
		fmt.Printf("  %s=%s %s\n", c.Type, c.Status, c.Reason)
		if c.Type == apis.ConditionReady {
			fmt.Printf("    %s\n", c.Message)
		}
	}
}

func printPlugin(s *rig.SerialScenario, args ...string) error {
	fmt.Printf("\n$ kn revision guard %s\n", strings.Join(args, " "))
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	plugin := s.Command(ctx, "kn-revision-guard", append(args, "--namespace", s.Namespace)...)
	plugin.Stdout, plugin.Stderr = os.Stdout, os.Stderr
	return plugin.Run()
}
