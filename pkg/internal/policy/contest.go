package policy

import "time"

const (
	// freeUndos is how often a hold is put back at once. An autoscaler's write in flight, or a
	// person with kubectl, undoes one a few times; a controller does so without end.
	freeUndos = 5

	maxContestDelay = time.Minute
	// contestMemory is how long a hold must stand for its undoings to be forgotten.
	contestMemory = time.Minute
)

// Contest paces the restoring of a hold that something keeps undoing. The zero value is ready to use.
type Contest struct {
	undos int
	next  time.Time
	// left is the scale at which the guard last left the Deployment, if known.
	left  int32
	known bool
}

// Left notes the scale at which the guard has left the Deployment.
func (c *Contest) Left(replicas int32) {
	c.left, c.known = replicas, true
}

// Moved reports whether someone else has set this scale.
func (c *Contest) Moved(replicas int32) bool {
	return c.known && replicas != c.left
}

// NewHold forgets the few undoings that come with any hold.
func (c *Contest) NewHold(now time.Time) {
	if !c.Contested(now) {
		*c = Contest{}
	}
}

// Undone notes that the hold was undone and is being put back.
func (c *Contest) Undone(now time.Time) {
	if now.Sub(c.next) > contestMemory {
		c.undos = 0
	}
	c.undos++
	c.next = now
	if over := c.undos - freeUndos; over >= 0 {
		c.next = now.Add(min(time.Second<<min(over, 16), maxContestDelay))
	}
}

// Contested reports whether the guard is backing off.
func (c *Contest) Contested(now time.Time) bool {
	return c.undos >= freeUndos && now.Sub(c.next) <= contestMemory
}

// Waiting reports whether it is too soon to put the hold back again.
func (c *Contest) Waiting(now time.Time) bool {
	return now.Before(c.next)
}

// Next is when the hold may be put back again.
func (c *Contest) Next() time.Time {
	return c.next
}
