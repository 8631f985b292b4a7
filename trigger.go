package scheduler

import (
	"time"

	"github.com/scheduler/scheduler/internal/cadence"
	"github.com/scheduler/scheduler/internal/clock"
)

// A Trigger names the wall-clock times, or slots, at which a task runs. Package
// cron makes one from a cron expression.
type Trigger interface {
	// Next returns the first slot that is later than after, or the zero time if
	// there is none. It must be a pure function: it may be asked about any time,
	// more than once, and from several goroutines.
	Next(after time.Time) time.Time
}

// Every returns the trigger whose slots are the multiples of period since the
// Unix epoch, so that all replicas of a service agree on them.
// [Scheduler.ScheduleOn] refuses it unless period is positive.
func Every(period time.Duration) Trigger { return cadence.Every(period) }

// ScheduleAt runs fn once, when the wall clock reaches at, or now if that time
// has passed. If the clock steps or the machine is suspended, the run is still
// never early, and at most a minute late.
func (s *Scheduler) ScheduleAt(at time.Time, fn Func, opts ...TaskOption) (*Task, error) {
	now := s.queue.clock.Read()
	return s.scheduleBy(cadence.At(at, now), oneShot, now.Now, fn, opts)
}

// ScheduleOn runs fn at each slot of trigger, following the wall clock like
// [Scheduler.ScheduleAt], and never twice for one slot. [Run].Scheduled is
// exactly the value that the trigger returned. After the clock steps back by more
// than three hours, the trigger resumes from the present. The task goes on after
// a run that fails or panics.
//
// A trigger that runs out of slots ends the task, as [Succeeded] unless the last
// run failed. One that panics or does not advance ends it as [Failed]. On the
// first slot, all three are [ErrInvalid].
func (s *Scheduler) ScheduleOn(trigger Trigger, fn Func, opts ...TaskOption) (*Task, error) {
	c, err := follow(trigger, s.queue.clock.Read())
	if err != nil {
		return nil, err
	}
	return s.scheduleBy(c, triggered, s.queue.clock.Now(), fn, opts)
}

// SetTrigger changes the trigger of a task from [Scheduler.ScheduleOn]. The next
// run is for the new trigger's first slot in the future, and never overlaps one
// in progress. A waiting retry keeps its time, and a paused task stays paused.
//
// It returns [ErrInvalid], and changes nothing, for any other kind of task, for
// one that is stopped or finished, and for a trigger that ScheduleOn would refuse.
func (t *Task) SetTrigger(trigger Trigger) error {
	if t.config.kind != triggered {
		return invalid("SetTrigger fits only tasks with a trigger")
	}
	other, err := follow(trigger, t.scheduler().queue.clock.Read())
	if err != nil {
		return err
	}
	return t.change(func(c *cadence.Cadence, due, now instant) instant { return c.SetTrigger(other, due, now) })
}

// follow returns the cadence of trigger, at its first slot.
func follow(trigger Trigger, now clock.Reading) (cadence.Cadence, error) {
	if trigger == nil {
		return cadence.Cadence{}, invalid("trigger is nil")
	}
	c, err := cadence.On(trigger, now, ask)
	if panicIn(err) != nil {
		return c, invalid("trigger: %w", err)
	} else if err != nil {
		return c, invalid("%w", err)
	}
	return c, nil
}

// ask calls trigger.Next, and turns a panic into an error. No lock may be held.
func ask(trigger cadence.Trigger, after time.Time) (next time.Time, err error) {
	returned := false
	defer func() {
		if !returned {
			err = newPanicError(recover())
		}
	}()
	next, returned = trigger.Next(after), true
	return next, nil
}

// askAside is ask for a caller that holds sh's lock, which it lets go meanwhile.
// If the trigger calls Goexit, the lock stays free.
func (sh *shard) askAside(trigger cadence.Trigger, after time.Time) (time.Time, error) {
	sh.unlock()
	next, err := ask(trigger, after)
	sh.mu.Lock()
	return next, err
}
