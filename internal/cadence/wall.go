package cadence

import (
	"errors"
	"fmt"
	"time"

	"github.com/scheduler/scheduler/internal/clock"
)

// The queue knows only the monotonic clock, so a wall-clock slot is due at the
// instant when it is expected. Two checks catch a clock that steps. Begin looks
// at the wall clock, so no run is early, and the caller calls Retime when it
// sees a step, so no run is much late.

const (
	maxSetback = 3 * time.Hour // a longer step back is a correction, as in cron
	maxCounted = 1000          // seek visits this many slots one by one, and then bisects
)

// A Trigger names wall-clock slots, like scheduler.Trigger.
type Trigger interface {
	Next(after time.Time) time.Time
}

// An Ask calls trigger.Next, which is a user's code, in whatever way is safe.
type Ask func(trigger Trigger, after time.Time) (time.Time, error)

// Every is the trigger whose slots are the multiples of a period since the Unix
// epoch. It is never put to an Ask.
type Every time.Duration

// Next returns the first multiple that is later than after.
func (e Every) Next(after time.Time) time.Time {
	period := time.Duration(e)
	if period <= 0 || instant(period) == clock.Never {
		return after.Add(period)
	}
	// Truncate counts from the year 1.
	epoch := time.Unix(0, 0)
	phase := epoch.Sub(epoch.Truncate(period))
	return after.Add(-phase).Truncate(period).Add(phase).Add(period)
}

// A wall is the wall-clock part of a Cadence.
type wall struct {
	trigger   Trigger // nil for a one-shot
	slot      time.Time
	following time.Time     // the slot after it, if the trigger has told already
	claimed   *time.Time    // the last slot that had a run
	jitter    time.Duration // drawn for slot
	anchor    *clock.Anchor // the wall clock at its furthest ahead since slot was found
	timedBy   *clock.Anchor // the one that the due time comes from
	successor *wall         // from a SetTrigger during this run

	awaited bool // the next attempt waits for slot + jitter, and not for a backoff, say
	offGrid bool // Reset has put the next run off the trigger's slots
	onSlot  bool // the latest run stands for claimed
	given   bool // someone else has waited for slot
}

// At returns the cadence of a one-shot at a wall-clock time.
func At(at time.Time, now clock.Reading) Cadence {
	return Cadence{rules: &noRules, slot: now.Anchor.Instant(at), wall: &wall{slot: at, anchor: now.Anchor}}
}

// Given returns the cadence of a one-shot that is due now, and stands for a slot
// of someone else's schedule, before which missed slots were dropped.
func Given(slot time.Time, missed int, now clock.Reading) Cadence {
	c := At(slot, now)
	c.wall.given, c.missed = true, missed
	return c
}

// On returns the cadence of a trigger, at its first slot in the future.
func On(trigger Trigger, now clock.Reading, ask Ask) (Cadence, error) {
	if period, ok := trigger.(Every); ok && period <= 0 {
		return Cadence{}, fmt.Errorf("trigger: the period of Every is %v, must be positive", time.Duration(period))
	}
	c := At(now.Wall(), now)
	c.kind, c.wall.trigger = Triggered, trigger
	exhausted, err := c.wall.step(now, ask)
	if exhausted {
		err = errors.New("trigger has no slot in the future")
	}
	c.slot = now.Anchor.Instant(c.wall.slot)
	return c, err
}

// FollowsWall reports whether a step of the wall clock moves c's slots. c may be nil.
func (c *Cadence) FollowsWall() bool { return c != nil && c.wall != nil && !c.wall.given }

// Asks reports whether c may call its Ask. c may be nil.
func (c *Cadence) Asks() bool {
	if c == nil || c.kind != Triggered {
		return false
	}
	_, known := c.wall.trigger.(Every)
	return !known
}

// Release lets go of the trigger, once the task has ended.
func (c *Cadence) Release() {
	if c.wall != nil {
		c.wall.trigger, c.wall.successor = nil, nil
	}
}

// Outdated reports whether the due time comes from another anchor than a, and
// so needs Retime.
func (c *Cadence) Outdated(a *clock.Anchor) bool {
	return c.wall != nil && c.wall.awaited && c.wall.timedBy != a
}

// Retime corrects the due time of a waiting attempt for steps of the wall clock.
func (c *Cadence) Retime(due clock.Instant, now clock.Reading) clock.Instant {
	w := c.wall
	if w == nil || !w.awaited {
		return due
	}
	w.timedBy, c.slot = now.Anchor, now.Anchor.Instant(w.slot)
	switch next := now.Anchor.Instant(w.target()); {
	case w.corrected(now.Anchor):
		return min(due, now.Now) // so that Begin passes, and the trigger is asked anew
	case next <= now.Now && due <= now.Now:
		return due
	case next < now.Now:
		c.shift = 0
		return now.Now
	default:
		return next
	}
}

// Postpone plans the attempt that Begin found Early.
func (c *Cadence) Postpone(now clock.Reading) Plan {
	c.busy = false
	w := c.wall
	w.timedBy = now.Anchor
	return Plan{Due: max(now.Anchor.Instant(w.target()), now.Now.Add(w.target().Sub(now.Wall())))}
}

func (w *wall) target() time.Time { return w.slot.Round(0).Add(w.jitter) }

func (w *wall) isEarly(now clock.Reading) bool { return w.target().After(now.Wall()) }

// hasRun reports whether slot has had its run, as a new trigger's first may have.
func (w *wall) hasRun() bool { return w.claimed != nil && !w.slot.Round(0).After(*w.claimed) }

// corrected reports whether the clock has stepped so far back that the trigger
// is to resume from the present.
func (w *wall) corrected(a *clock.Anchor) bool {
	return w.trigger != nil && a.StepSince(w.anchor) < -maxSetback
}

// claim records that a run begins.
func (w *wall) claim() {
	if w.onSlot = !w.offGrid || w.given; w.onSlot {
		w.claimed = new(w.slot)
	}
}

// next returns the trigger's first slot later than after, or the zero time.
func (w *wall) next(after time.Time, ask Ask) (next time.Time, err error) {
	after = after.Round(0)
	isSlot := after.Equal(w.slot)
	if isSlot && !w.following.IsZero() {
		return w.following, nil
	}
	if every, ok := w.trigger.(Every); ok {
		next = every.Next(after)
	} else if next, err = ask(w.trigger, after); err != nil {
		return time.Time{}, err
	}
	if !next.IsZero() && !next.After(after) {
		return time.Time{}, fmt.Errorf("trigger does not advance: Next(%v) is %v", after, next)
	}
	if isSlot {
		w.following = next
	}
	return next, nil
}

func (w *wall) moveTo(slot time.Time) { w.slot, w.following = slot, time.Time{} }

// step moves to the next slot.
func (w *wall) step(now clock.Reading, ask Ask) (exhausted bool, err error) {
	after := w.slot
	if w.corrected(now.Anchor) {
		after, w.claimed = now.Wall(), nil
	} else if w.offGrid {
		after = now.Wall()
	}
	if w.claimed != nil && w.claimed.After(after.Round(0)) {
		after = *w.claimed
	}
	next, err := w.next(after, ask)
	if next.IsZero() {
		return err == nil, err
	}
	w.moveTo(next)
	w.anchor, w.offGrid = now.Anchor, false
	return false, nil
}

// seek moves to the latest slot that is not after limit. It returns how many
// slots it moved, which past maxCounted is a lower bound.
func (w *wall) seek(limit instant, now clock.Reading, ask Ask) (n int, err error) {
	if w.offGrid {
		return 0, nil
	}
	if now.Anchor != w.anchor && now.Anchor.StepSince(w.anchor) > 0 {
		w.anchor = now.Anchor
	}
	end := now.Anchor.Time(limit).Round(0)
	if wall := now.Wall(); end.After(wall) { // the anchor may be a little ahead
		end = wall
	}
	if every, ok := w.trigger.(Every); ok { // in constant time, so that a backlog does not feed itself
		n := max(end.Sub(w.slot)/time.Duration(every), 0)
		w.moveTo(w.slot.Add(n * time.Duration(every)))
		return clampCount(int64(n)), nil
	}
	// No slot lies between high and end.
	for high := end; w.slot.Before(high); {
		probe := w.slot
		if n >= maxCounted {
			probe = probe.Add(high.Sub(probe) / 2)
		}
		next, err := w.next(probe, ask)
		if err != nil {
			return n, err
		}
		if next.IsZero() || next.After(end) {
			high = probe.Round(0)
		} else {
			w.moveTo(next)
			n++
		}
	}
	return n, nil
}
