package main

import (
	"testing"
	"time"
)

func TestTheBusiestSecondMayBeginAtAnyTime(t *testing.T) {
	times := each([]int64{1700, 0, 800, 900, 1100, 1800, 5000}, time.UnixMilli)
	if got := busiestSecond(times); got != 4 {
		t.Errorf("the busiest second has %d, want 4", got)
	}
}
