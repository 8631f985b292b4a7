// Package clock reads the monotonic clock as plain integers, and converts
// between those and wall-clock times.
package clock

import (
	"math"
	"sync/atomic"
	"time"
)

// An Instant is a reading of the monotonic clock, in nanoseconds since just
// before its Clock started. No reading is 0, so 0 can mean "not set".
type Instant int64

// Never is the instant that does not come. Arithmetic saturates at it.
const Never Instant = math.MaxInt64

// Add returns the instant d after i, which is i itself if d is negative.
func (i Instant) Add(d time.Duration) Instant {
	if d <= 0 {
		return i
	}
	if sum := i + Instant(d); sum > i {
		return sum
	}
	return Never
}

// A Clock is safe for concurrent use once it has started. Each scheduler has
// its own, because each testing/synctest bubble has its own time.
type Clock struct {
	base   time.Time
	anchor atomic.Pointer[Anchor]
	skew   atomic.Int64 // added to the wall clock, by tests
}

// Start makes the present the clock's first instant.
func (c *Clock) Start() { c.base = time.Now().Add(-1) }

// Now costs one read of the system's clocks, where time.Now costs two.
func (c *Clock) Now() Instant { return Instant(time.Since(c.base)) }

// AlwaysAdvances reports whether two readings in a row differ. They do not in
// virtual time, or where the system's clock is coarse.
func (c *Clock) AlwaysAdvances() bool {
	last := c.Now()
	for range 8 {
		now := c.Now()
		if now == last {
			return false
		}
		last = now
	}
	return true
}

// Step moves the wall clock by d, as this Clock sees it.
func (c *Clock) Step(d time.Duration) { c.skew.Add(int64(d)) }

// An Anchor is one moment as both clocks saw it. Converting through one anchor
// keeps equal times equal, which two fresh readings would not.
type Anchor struct {
	wall  time.Time
	at    Instant
	steps int // how many anchors came before it
}

// maxDrift is how far the wall clock may move from the anchor unnoticed.
const maxDrift = 100 * time.Microsecond

// A Reading is the present by both clocks. Code that does not follow the wall
// clock may leave all but Now unset.
type Reading struct {
	Now    Instant
	Anchor *Anchor
	drift  time.Duration // of the wall clock from Anchor
}

// Wall returns the exact wall-clock time, with no monotonic part.
func (r Reading) Wall() time.Time { return r.Anchor.Time(r.Now).Round(0).Add(r.drift) }

// Read reads both clocks. It makes a new anchor only if the wall clock has
// stepped or drifted away from the last.
func (c *Clock) Read() Reading {
	// A thread that is preempted between its two reads of the system's clocks
	// sees a false step, so a step counts only when it is seen twice.
	for seen := false; ; seen = true {
		a, t := c.anchor.Load(), time.Now()
		now := Anchor{wall: t.Add(time.Duration(c.skew.Load())), at: Instant(t.Sub(c.base))}
		if a != nil {
			if drift := now.StepSince(a); drift.Abs() <= maxDrift {
				return Reading{now.at, a, drift}
			}
			now.steps = a.steps + 1
		}
		if seen {
			if fresh := new(now); c.anchor.CompareAndSwap(a, fresh) {
				return Reading{Now: now.at, Anchor: fresh}
			}
		}
	}
}

// Anchor returns the anchor of the latest reading, without reading the clocks.
func (c *Clock) Anchor() *Anchor { return c.anchor.Load() }

// Deadline converts i for a context's deadline, which Step must not move.
func (c *Clock) Deadline(i Instant) time.Time {
	return c.Read().Anchor.Time(i).Add(-time.Duration(c.skew.Load()))
}

// Monotonic converts i without regard to any step of the wall clock since Start.
func (c *Clock) Monotonic(i Instant) time.Time { return c.base.Add(time.Duration(i)) }

// Steps returns how many steps of the wall clock were seen up to a.
func (a *Anchor) Steps() int { return a.steps }

// StepSince returns how far the wall clock jumped forward between old and a.
func (a *Anchor) StepSince(old *Anchor) time.Duration {
	return time.Duration(a.wall.UnixNano()-old.wall.UnixNano()) - time.Duration(a.at-old.at)
}

// Time converts i to a time.
func (a *Anchor) Time(i Instant) time.Time { return a.wall.Add(time.Duration(i - a.at)) }

// Instant converts t by the wall clock. A time before Start comes out as 0.
func (a *Anchor) Instant(t time.Time) Instant {
	d := t.Round(0).Sub(a.wall)
	if d < 0 {
		return max(a.at+Instant(d), 0)
	}
	return a.at.Add(d)
}
