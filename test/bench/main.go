// The bench measures the guard on the rig, and prints the tables of docs/performance.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

type measure struct {
	name string
	run  func(*bench, rig.T) []row
}

// Those from "churn" on stop the cluster's controllers for good.
var measures = []measure{
	{"storm", (*bench).oneStorm},
	{"min-scale", (*bench).wideStorm},
	{"fifty", (*bench).fiftyStorms},
	{"outages", (*bench).outages},
	{"steer", (*bench).badNodes},
	{"hiccup", (*bench).hiccup},
	{"patchy", (*bench).patchy},
	{"scale-up", (*bench).rejectedScaleUp},
	{"demand", (*bench).fallingDemand},
	{"roll", (*bench).rejectedRoll},
	{"long", (*bench).longFault},
	{"no-admission", (*bench).withoutKnativesWebhook},
	{"deadline", (*bench).deadline},
	{"revive", (*bench).revive},
	{"lives", (*bench).shortLives},
	{"warning", (*bench).earlyWarning},
	{"failover", (*bench).failover},
	{"healthy", (*bench).healthyRequests},
	{"webhook", (*bench).webhookCost},
	{"quarantine", (*bench).quarantine},
	{"rollback", (*bench).rollback},
	{"stock", (*bench).stockStorms},
	{"one-more", (*bench).oneMoreFailure},
	{"churn", (*bench).churn},
	{"backlog", (*bench).backlog},
	{"nodes", (*bench).manyNodes},
	{"crowd", (*bench).crowd},
	{"limits", (*bench).atTheLimits},
}

type bench struct {
	cluster *rig.Rig
	// stock has what Knative does with no guard, by the label of the row that it belongs in.
	stock     map[string]string
	originals *originals
}

func main() {
	log.SetFlags(0)
	pattern := flag.String("run", ".", "A regular expression that picks measures.")
	flag.Parse()
	picked, err := pick(*pattern)
	if err != nil {
		log.Fatal(err)
	}
	rig.Main(rig.Options{}, func(cluster *rig.Rig) int {
		return (&bench{cluster: cluster, stock: map[string]string{}}).run(picked)
	})
}

func pick(pattern string) (picked []measure, err error) {
	wanted, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("RUN is no regular expression: %w", err)
	}
	var names []string
	for _, m := range measures {
		if names = append(names, m.name); wanted.MatchString(m.name) {
			picked = append(picked, m)
		}
	}
	if len(picked) == 0 {
		return nil, fmt.Errorf("RUN=%s matches none of %q", pattern, names)
	}
	return picked, nil
}

// run fails if a measure could not be taken.
func (b *bench) run(picked []measure) (exitCode int) {
	machine, err := describeMachine(b.cluster)
	if err != nil {
		log.Print(err)
		return 1
	}
	var rows []row
	for _, m := range picked {
		began := time.Now()
		log.Printf("Measuring %s", m.name)
		if err := rig.Run(m.name, func(t rig.T) { rows = append(rows, m.run(b, t)...) }); err != nil {
			log.Print(err)
			rows, exitCode = append(rows, row{section: notMeasured, label: m.name}), 1
		}
		log.Printf("  took %.0fs", time.Since(began).Seconds())
	}
	fmt.Fprintf(os.Stdout, "\n%s\n%s", machine, tables(withStock(rows, b.stock)))
	return exitCode
}

// scenario starts once the scenarios before it are gone, since their deletion takes processor time.
func (b *bench) scenario(t rig.T) *rig.SerialScenario {
	s := b.cluster.Serial(t)
	t.Cleanup(func() {
		s.Must(s.Kube.CoreV1().Namespaces().Delete(context.Background(), s.Namespace, metav1.DeleteOptions{}))
	})
	s.Within(2*rig.Patience, "earlier namespaces are gone", func() bool {
		namespaces, err := s.Kube.CoreV1().Namespaces().List(context.Background(), metav1.ListOptions{})
		s.Must(err)
		return !slices.ContainsFunc(namespaces.Items, func(n corev1.Namespace) bool { return n.DeletionTimestamp != nil })
	})
	return s
}

// guarded is a scenario with one replica of the guard, at its default settings.
func (b *bench) guarded(t rig.T) *rig.SerialScenario {
	s := b.scenario(t)
	s.Guard(0).Restart()
	return s
}
