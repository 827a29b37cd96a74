package revision

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

// identity tells a revision from an earlier one of the same name.
type identity struct {
	key types.NamespacedName
	uid types.UID
}

// memory is what this process knows of one revision. Losing it costs a few pods at most: whatever
// must last is in the record.
type memory struct {
	identity

	// mu guards this group, which the pod handler and the chores share. It is never held across a request.
	mu          sync.Mutex
	ledger      ledger.Ledger
	keepDead    int
	sweepBefore time.Time
	// uncounted are failures whose metric waits for a more precise cause.
	uncounted      []ledger.Question
	lookingUpSince time.Time
	wantsCordoned  bool
	state          guard.State

	// The rest belongs to the reconcile, of which the queue runs one at a time for a revision.

	unsaved      policy.Unsaved
	reported     bool
	slateCleaned bool
	contest      policy.Contest
	errorDelay   time.Duration
	told         told
	// heldOn is the PodAutoscaler that got the record of a hold which the guard has not ended.
	heldOn types.UID
}

// memories has more than one memory under a name while a deleted revision's pods linger.
type memories struct {
	mu     sync.Mutex
	byName map[types.NamespacedName][]*memory
}

// update calls change with a revision's memory, locked. It cannot be forgotten meanwhile.
func (ms *memories) update(key types.NamespacedName, uid types.UID, change func(*memory)) *memory {
	ms.mu.Lock()
	i := slices.IndexFunc(ms.byName[key], func(m *memory) bool { return m.uid == uid })
	if i < 0 {
		if ms.byName == nil {
			ms.byName = map[types.NamespacedName][]*memory{}
		}
		i = len(ms.byName[key])
		ms.byName[key] = append(ms.byName[key], &memory{identity: identity{key, uid}, keepDead: config.KeepAll})
	}
	m := ms.byName[key][i]
	m.mu.Lock()
	ms.mu.Unlock()

	defer m.mu.Unlock()
	change(m)
	return m
}

// find returns nil for a revision that has been forgotten.
func (ms *memories) find(id identity) *memory {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for _, m := range ms.byName[id.key] {
		if m.uid == id.uid {
			return m
		}
	}
	return nil
}

// current returns the memory of a revision that exists.
func (ms *memories) current(rev *servingv1.Revision) *memory {
	key := types.NamespacedName{Namespace: rev.Namespace, Name: rev.Name}
	ms.forgetAllBut(key, rev.UID)
	return ms.update(key, rev.UID, func(*memory) {})
}

// forgetAllBut drops the memories under a name, but for one UID's. One that still has pods stays,
// since the Revision cache may be behind; the deletion of its last pod brings us back here.
func (ms *memories) forgetAllBut(key types.NamespacedName, uid types.UID) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	kept := slices.DeleteFunc(ms.byName[key], func(m *memory) bool {
		if m.uid == uid {
			return false
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.state, m.keepDead = "", config.KeepAll
		return !m.ledger.HasPods()
	})
	if len(kept) == 0 {
		delete(ms.byName, key)
	} else {
		ms.byName[key] = kept
	}
}

func (ms *memories) all() []*memory {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	all := make([]*memory, 0, len(ms.byName))
	for _, named := range ms.byName {
		all = append(all, named...)
	}
	return all
}
