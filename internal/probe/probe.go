// Package probe lets this module's tests do to a scheduler what its public API
// cannot. Package scheduler fills in the functions. Each takes a
// *scheduler.Scheduler, which this package cannot name without an import cycle.
package probe

import "time"

var (
	// StepWall steps the wall clock by d, as s sees it.
	StepWall func(s any, d time.Duration)

	// OpenShards spreads the tasks that s gets from now on over several shards,
	// as contention would.
	OpenShards func(s any)

	// SetSmallHeap sets the size below which the heap takes tasks that are not
	// near. With 0, even a few tasks go through the wheels. Call it before s is used.
	SetSmallHeap func(s any, n int)

	// SetDice replaces the random draws for Jitter. Call it before s is used.
	SetDice func(s any, draw func(limit time.Duration) time.Duration)

	// Check returns the first broken invariant of s, or nil. It changes nothing.
	// Every goroutine of s must be blocked, as after synctest.Wait.
	Check func(s any) error
)
