package policy

import (
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// maxNodeTallies bounds a record, however many nodes fail.
const maxNodeTallies = 16

// counted returns a copy of the record, or a new one, with the ledger's failures added to it.
func counted(s Snapshot) *guard.Record {
	record := guard.Record{Version: guard.RecordVersion, RevisionUID: string(s.UID)}
	if s.Record != nil {
		record = *s.Record
	}
	news := slices.Clone(s.Pods.Failures)
	for i := range news {
		t := &news[i]
		t.First, t.Last = t.First.UTC(), t.Last.UTC()
		if t.Last.After(record.CountedUntil) {
			record.CountedUntil = t.Last
		}
	}
	record.Causes = bounded(ledger.Merge(record.Causes, news))
	return &record
}

// bounded counts all but the latest nodes together.
func bounded(tallies []guard.Tally) []guard.Tally {
	if len(tallies) <= maxNodeTallies {
		return tallies
	}
	slices.SortStableFunc(tallies, func(a, b guard.Tally) int { return b.Last.Compare(a.Last) })
	named := 0
	for i := range tallies {
		if tallies[i].Node == "" {
			continue
		}
		if named++; named > maxNodeTallies {
			tallies[i].Node = ""
		}
	}
	return ledger.Merge(tallies)
}

// sinceRetry returns the causes that have struck since the last retry began.
func sinceRetry(record *guard.Record) []guard.Tally {
	return talliesAfter(record.Causes, record.RetriedAt)
}

func talliesAfter(tallies []guard.Tally, t time.Time) []guard.Tally {
	return slices.DeleteFunc(slices.Clone(tallies), func(tally guard.Tally) bool { return !tally.Last.After(t) })
}
