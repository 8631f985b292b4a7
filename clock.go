package scheduler

import (
	"math"
	"sync/atomic"
	"time"
)

// An instant is a reading of the monotonic clock: nanoseconds since just before
// the scheduler was made. No reading is 0, which can therefore mean "not set".
type instant int64

// never is the instant that does not come. Arithmetic saturates at it.
const never instant = math.MaxInt64

// add returns the instant d after i, which is i itself if d is negative.
func (i instant) add(d time.Duration) instant {
	if d <= 0 {
		return i
	}
	if sum := i + instant(d); sum > i {
		return sum
	}
	return never
}

// A clock reads instants, and converts between them and wall-clock times.
type clock struct {
	base   time.Time // per scheduler, since each synctest bubble has its own time
	anchor atomic.Pointer[anchor]
	skew   atomic.Int64 // added to the wall clock; tests step it
}

// An anchor is one moment as both clocks saw it. Converting through the same
// anchor keeps equal times equal, which two fresh readings would not.
type anchor struct {
	wall time.Time
	at   instant
}

// maxDrift is how far the wall clock may move from the anchor unnoticed.
const maxDrift = 100 * time.Microsecond

// now costs one clock read, where time.Now costs two.
func (c *clock) now() instant { return instant(time.Since(c.base)) }

func (c *clock) read() anchor {
	t := time.Now()
	return anchor{t.Add(time.Duration(c.skew.Load())), instant(t.Sub(c.base))}
}

// sync returns the wall-clock time and an anchor that agrees with it. The
// anchor is replaced only when the wall clock has stepped or drifted.
func (c *clock) sync() (time.Time, *anchor) {
	a, r := c.anchor.Load(), c.read()
	if a == nil || r.stepSince(a).Abs() > maxDrift {
		// A thread preempted between its two clock reads sees a false step.
		if r = c.read(); a == nil || r.stepSince(a).Abs() > maxDrift {
			a = &anchor{r.wall, r.at}
			c.anchor.Store(a)
		}
	}
	return r.wall.Round(0), a
}

// stepSince returns how far the wall clock jumped forward between old and a.
func (a *anchor) stepSince(old *anchor) time.Duration {
	return time.Duration(a.wall.UnixNano()-old.wall.UnixNano()) - time.Duration(a.at-old.at)
}

func (a *anchor) time(i instant) time.Time { return a.wall.Add(time.Duration(i - a.at)) }

// instant converts t by the wall clock. Times before the scheduler's making
// come out as 0.
func (a *anchor) instant(t time.Time) instant {
	d := t.Round(0).Sub(a.wall)
	if d < 0 {
		return max(a.at+instant(d), 0)
	}
	return a.at.add(d)
}

// time converts i for a deadline, which the wall clock's steps must not move.
func (c *clock) time(i instant) time.Time {
	_, a := c.sync()
	return a.time(i).Add(-time.Duration(c.skew.Load()))
}
