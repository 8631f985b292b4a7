package scheduler

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/scheduler/scheduler/internal/cadence"
)

// A Feed runs the slots of schedules that are kept outside the scheduler, such as
// in a database. It is for modules like pgclaim; a service has no need of one.
// Its methods are safe for concurrent use.
type Feed struct {
	s        *Scheduler
	draining <-chan struct{}
	closed   sync.Once
}

// NewFeed returns a feed, or [ErrShutdown]. The scheduler does not terminate until
// the feed is closed, so the feeder has time to record what came of its runs.
func (s *Scheduler) NewFeed() (*Feed, error) {
	s.queue.lock()
	defer s.queue.unlock()
	if s.IsShutdown() {
		return nil, ErrShutdown
	}
	if s.draining == nil {
		s.draining = make(chan struct{})
	}
	s.holders.Add(1)
	return &Feed{s: s, draining: s.draining}, nil
}

// Close lets the scheduler terminate. It may be called more than once.
func (f *Feed) Close() { f.closed.Do(f.s.letGo) }

// Draining returns a channel that is closed when any kind of shutdown begins.
func (f *Feed) Draining() <-chan struct{} { return f.draining }

// Logger returns the scheduler's logger; see [WithLogger].
func (f *Feed) Logger() *slog.Logger { return f.s.log() }

// Settings are the task options that a feeder has to apply itself.
type Settings struct {
	Name                         string
	OnMissed                     MissedPolicy
	Timeout, Jitter, StartWithin time.Duration
	MaxRuns                      int
	StopOnError                  bool
	CancelWith                   context.Context // or nil
}

// Settings returns what the scheduler's defaults and opts come to for a task with
// a trigger, or [ErrInvalid].
func (f *Feed) Settings(opts ...TaskOption) (Settings, error) {
	var c config
	if err := c.derive(&f.s.defaults, triggered, opts); err != nil {
		return Settings{}, err
	}
	rules := &c.rare.Rules
	return Settings{
		Name: c.name, OnMissed: MissedPolicy(rules.Policy(cadence.Triggered)),
		Timeout: c.timeout, Jitter: rules.Jitter, StartWithin: rules.StartWithin,
		MaxRuns: rules.MaxRuns, StopOnError: c.onError == stopOnError, CancelWith: c.rare.cancelWith,
	}, nil
}

// A Slot is one run of a schedule that a [Feed] serves.
type Slot struct {
	Time   time.Time // for Run.Scheduled, and the first attempt's Run.Due
	Missed int       // for Run.Missed

	// Ended, if set, is called once when the task has ended, under no lock, on
	// whichever goroutine ended it. It must not block.
	Ended func(*Task)
}

// Run is [Scheduler.Submit] for a one-shot that stands for slot. It takes the
// options of a task with a trigger, and ignores those that are the feeder's to
// apply: [Jitter], [StartWithin], [OnMissed], [MaxRuns], [ContinueOnError] and
// [StopOnError].
func (f *Feed) Run(slot Slot, fn Func, opts ...TaskOption) (*Task, error) {
	home, c := &f.s.queue.home, new(config)
	if err := c.derive(&home.plain[oneShot], triggered, opts); err != nil {
		return nil, err
	}
	owner := &fedTask{onEnd: slot.Ended}
	rare := c.editRare()
	c.kind, rare.Rules, rare.owner = oneShot, cadence.Rules{}, owner

	now := f.s.queue.clock.Read()
	t := newTimedTask(c, cadence.Given(slot.Time, slot.Missed, now), fn)
	if _, err := t.schedule(fn, now.Now, now.Now); err != nil {
		return nil, err
	}
	if !owner.queued && slot.Ended != nil { // a hook or its context stopped it first
		slot.Ended(t)
	}
	return t, nil
}

// A fedTask is the owner of one task from Feed.Run.
type fedTask struct {
	onEnd  func(*Task)
	queued bool
}

func (o *fedTask) admitted(*Task) { o.queued = true }

func (*fedTask) waits(_ *Task, due, _ instant) instant { return due }

func (o *fedTask) ended(t *Task) {
	if onEnd := o.onEnd; onEnd != nil {
		o.onEnd = nil
		t.shard().later(func() { onEnd(t) })
	}
}

// Miss adds n dropped slots to [Stats].Missed.
func (f *Feed) Miss(n int) {
	q := &f.s.queue
	q.lock()
	defer q.unlock()
	q.home.missed += uint64(max(n, 0))
}

// Report tells the error handler of err, on the calling goroutine, as the final
// failure of a task with the given name. It works during and after a shutdown.
func (f *Feed) Report(name string, err error) {
	t := &Task{config: &config{shard: &f.s.queue.home, rare: &noRare, name: name, values: f.s.defaults.values}}
	sh := t.lock()
	t.due.seal() // or Reset would move it
	t.finish(failed, err)
	sh.unlock()

	now := f.s.queue.clock.Now()
	r := &run{due: now, started: now}
	r.task.Store(t)
	defer r.end()
	f.s.handler(r, Failure{r.info(), err, true})
}
