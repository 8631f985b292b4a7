package scheduler

import (
	"fmt"
	"time"
)

// A Trigger names the wall-clock times, or slots, at which a task runs. Package
// cron makes one from a cron expression.
type Trigger interface {
	// Next returns the first slot that is later than after, or the zero time if
	// there is none. It must be a pure function: it may be asked about any time,
	// more than once.
	Next(after time.Time) time.Time
}

// Every returns the trigger whose slots are the multiples of period since the
// Unix epoch, so that all replicas of a service agree on them.
// [Scheduler.ScheduleOn] refuses it unless period is positive.
func Every(period time.Duration) Trigger { return every(period) }

type every time.Duration

func (e every) Next(after time.Time) time.Time {
	period := time.Duration(e)
	if period <= 0 || instant(period) == never {
		return after.Add(period)
	}
	// Truncate counts from the year 1.
	epoch := time.Unix(0, 0)
	phase := epoch.Sub(epoch.Truncate(period))
	return after.Add(-phase).Truncate(period).Add(phase).Add(period)
}

// seek is wallPlan.seek in constant time, so that a backlog does not feed itself.
func (e every) seek(slot *time.Time, limit time.Time) int {
	n := max(limit.Sub(*slot)/time.Duration(e), 0)
	*slot = slot.Add(n * time.Duration(e))
	return clampCount(int64(n))
}

// ScheduleAt runs fn once, when the wall clock reaches at, or now if that time
// has passed. If the clock steps or the machine is suspended, the run is still
// never early, and at most a minute late.
func (s *Scheduler) ScheduleAt(at time.Time, fn Func, opts ...TaskOption) (*Task, error) {
	_, a := s.queue.clock.sync()
	w := &wallPlan{clock: &s.queue.clock, anchor: a, slot: at}
	return s.schedule(timing{wall: w}, fn, opts)
}

// ScheduleOn runs fn at each slot of trigger, following the wall clock like
// [Scheduler.ScheduleAt], and never twice for one slot. [Run].Scheduled is
// exactly the value that the trigger returned. After the clock steps back by more
// than three hours, the trigger resumes from the present.
//
// A trigger that runs out of slots ends the task as [Succeeded]. One that panics
// or does not advance ends it as [Failed]. On the first slot, all three are
// [ErrInvalid].
func (s *Scheduler) ScheduleOn(trigger Trigger, fn Func, opts ...TaskOption) (*Task, error) {
	w := &wallPlan{clock: &s.queue.clock, trigger: trigger}
	if err := w.start(); err != nil {
		return nil, err
	}
	return s.schedule(timing{kind: triggered, wall: w}, fn, opts)
}

// start finds the first slot.
func (w *wallPlan) start() (err error) {
	if w.trigger == nil {
		return invalid("trigger is nil")
	}
	if period, ok := w.trigger.(every); ok && period <= 0 {
		return invalid("trigger: the period of Every is %v, must be positive", time.Duration(period))
	}
	returned := false
	defer func() {
		if !returned {
			err = invalid("trigger: %w", newPanicError(recover()))
		}
	}()
	w.slot, w.anchor = w.clock.sync()
	exhausted, err := w.advance()
	returned = true
	if err != nil {
		return invalid("%w", err)
	}
	if exhausted {
		return invalid("trigger has no slot in the future")
	}
	return nil
}

// ask returns the trigger's next slot, or the zero time.
func (w *wallPlan) ask(after time.Time) (time.Time, error) {
	after = after.Round(0)
	next := w.trigger.Next(after)
	if !next.IsZero() && !next.After(after) {
		return time.Time{}, fmt.Errorf("trigger does not advance: Next(%v) is %v", after, next)
	}
	return next, nil
}

// advance moves to the next slot.
func (w *wallPlan) advance() (exhausted bool, err error) {
	now, a := w.clock.sync()
	after := w.slot
	switch {
	case w.corrected(a):
		after, w.claimed = now, nil
	case w.moved && w.claimed != nil && w.claimed.After(now):
		after = *w.claimed
	case w.moved:
		after = now
	}
	next, err := w.ask(after)
	if next.IsZero() {
		return err == nil, err
	}
	w.slot, w.anchor, w.moved = next, a, false
	return false, nil
}

// maxCounted bounds the slots that seek visits one by one.
const maxCounted = 1000

// seek moves to the latest slot that is not after limit. It returns how many
// slots it moved, which past maxCounted is a lower bound.
func (w *wallPlan) seek(limit instant) (n int, err error) {
	if w.moved {
		return 0, nil
	}
	now, a := w.clock.sync()
	w.observe(a)
	end := a.time(limit).Round(0)
	if end.After(now) { // the anchor may be a little ahead
		end = now
	}
	if e, ok := w.trigger.(every); ok {
		return e.seek(&w.slot, end), nil
	}
	// No slot lies between high and end.
	for high := end; w.slot.Before(high); {
		probe := w.slot
		if n >= maxCounted {
			probe = probe.Add(high.Sub(probe) / 2)
		}
		next, err := w.ask(probe)
		if err != nil {
			return n, err
		}
		if next.IsZero() || next.After(end) {
			high = probe.Round(0)
		} else {
			w.slot = next
			n++
		}
	}
	return n, nil
}
