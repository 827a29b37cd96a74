package view

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
)

// Release is the result of release and of shutdown.
type Release struct {
	Items []cluster.Outcome     `json:"items"`
	Nodes []cluster.NodeOutcome `json:"nodes,omitempty"`
	// OtherGates counts the gates that were opened on pods of no revision in Items.
	OtherGates int `json:"otherGates,omitempty"`
	// DryRun is true if the results are only what would have happened.
	DryRun    bool   `json:"dryRun,omitempty"`
	Namespace string `json:"-"`
}

// Objects are those that it has changed, for -o name.
func (r Release) Objects() (changed []runtime.Object) {
	for _, n := range r.Nodes {
		if n.Result == cluster.Lifted || n.Result == cluster.Cleaned {
			changed = append(changed, NodeRef(n.Name))
		}
	}
	for _, o := range r.Items {
		if o.Result == cluster.Released || o.Result == cluster.HeldAgain || o.Result == cluster.Cleaned {
			changed = append(changed, RevisionRef(o.Name))
		}
	}
	return changed
}

// Draw gives a line to each node and revision.
func (r Release) Draw(page *screen.Page) {
	for _, n := range r.Nodes {
		page.Line(screen.Cell{Text: "Node " + n.Name + " "}, r.nodeResult(n))
	}
	if r.OtherGates > 0 {
		page.Linef("%s the gate of %s that had no hold on record.", r.tense("Opened", "Would open"), Count(r.OtherGates, "pod"))
	}
	if len(r.Items) == 0 && len(r.Nodes)+r.OtherGates > 0 {
		page.Linef("There is no revision to release %s.", cluster.In(r.Namespace))
	} else if len(r.Items) == 0 {
		page.Linef("There is nothing to release %s.", cluster.In(r.Namespace))
	}
	for _, o := range r.Items {
		name := o.Name
		if r.Namespace == metav1.NamespaceAll {
			name = o.Namespace + "/" + name
		}
		page.Line(screen.Cell{Text: "Revision " + name + " "}, r.result(o, page.Program))
	}
	if r.DryRun {
		page.Linef("This is a dry run: nothing was changed.")
	}
}

func (r Release) tense(done, dryRun string) string {
	if r.DryRun {
		return dryRun
	}
	return done
}

func (r Release) result(o cluster.Outcome, plugin string) screen.Cell {
	switch o.Result {
	case cluster.Released:
		text := r.tense("is released.", "would be released.")
		if o.Was != "" {
			text = fmt.Sprintf("%s %s, and %s", r.tense("was", "is"), o.Was, text)
		}
		return screen.Cell{Text: text, Style: screen.Green}
	case cluster.HeldAgain:
		return screen.Cell{Text: fmt.Sprintf("was released, failed again and is held; run: %s why %s -n %s", plugin, o.Name, o.Namespace), Style: screen.Yellow}
	case cluster.NotHeld:
		return screen.Cell{Text: "is not held: there is nothing to release."}
	case cluster.Cleaned:
		return screen.Cell{Text: r.tense("was not held, and now has", "is not held, and would have") + " nothing of the guard's on it."}
	case cluster.Deleted:
		return screen.Cell{Text: "has been deleted."}
	default:
		return screen.Cell{Text: "is not released: " + o.Error, Style: screen.Red}
	}
}

func (r Release) nodeResult(n cluster.NodeOutcome) screen.Cell {
	switch n.Result {
	case cluster.Lifted:
		return screen.Cell{Text: r.tense("was quarantined, and its taint is lifted.", "is quarantined, and its taint would be lifted."), Style: screen.Green}
	case cluster.NotQuarantined:
		return screen.Cell{Text: "is not quarantined."}
	case cluster.Cleaned:
		return screen.Cell{Text: r.tense("was not quarantined, and now has", "is not quarantined, and would have") + " nothing of the guard's on it."}
	case cluster.Deleted:
		return screen.Cell{Text: "has been deleted."}
	default:
		return screen.Cell{Text: "may still be quarantined: " + n.Error, Style: screen.Red}
	}
}

// Err counts what has failed. It is nil if nothing has.
func (r Release) Err() error {
	nodes := len(slices.DeleteFunc(slices.Clone(r.Nodes), func(n cluster.NodeOutcome) bool { return n.Result != cluster.Failed }))
	revisions := len(slices.DeleteFunc(slices.Clone(r.Items), func(o cluster.Outcome) bool { return o.Result != cluster.Failed }))
	switch {
	case nodes > 0 && revisions > 0:
		return fmt.Errorf("could not release %s and %s", Count(nodes, "node"), Count(revisions, "revision"))
	case nodes > 0:
		return fmt.Errorf("could not release %s", Count(nodes, "node"))
	case revisions > 0:
		return fmt.Errorf("could not release %s", Count(revisions, "revision"))
	}
	return nil
}
