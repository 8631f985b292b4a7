package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"log/slog"
	"sync"
	"time"

	"github.com/scheduler/scheduler"
)

var threeSizes = sizes(100, 10_000, million)

// production measures the calls that look into a running scheduler, change it, or end it.
func production() []workload {
	ns := func(calls ...string) (metrics []metric) {
		for _, name := range calls {
			metrics = append(metrics, metric{key: name, label: name + ", ns", main: true})
		}
		return metrics
	}
	both := func(name, title string, metrics []metric, us, them func(*trial)) workload {
		return workload{name: name, title: title, points: threeSizes, metrics: metrics, sides: []side{{ours, us}, {"by-hand", them}}}
	}
	runs := func(k kind) workload {
		w := k.workload("", soon, cpuOnly)
		w.points, w.audited = threeSizes, true
		return w
	}
	logged := runs(kind{"logged", "WithLogger, and each run fails", loggedOurs, timerOf(loggedByHand)})
	logged.points = sizes(100, 10_000, 100_000)
	return []workload{
		both("period", "fixed-rate tasks that have run once", ns("Info", "SetPeriod"), periodOurs, periodByHand),
		both("trigger", "trigger tasks", ns("SetTrigger"), triggerOurs, triggerByHand),
		both("debounce", "a Keyed; Keys is for each key", ns("Debounce of a new key", "Debounce", "Delay", "Keys", "Cancel"),
			debounceOurs, debounceByHand),
		both("lists", "one-shots, with 100 periodic tasks and 2 runs; Tasks is for each task",
			ns("RunningTasks", "PeriodicTasks", "Stats", "Tasks"), listsOurs, listsByHand),
		both("key", "the key of a Keyed's task, beside a field", ns("Key"), keyOurs, keyByHand),
		{name: "status-page", title: "a request for the status page, with one task in 100 periodic", points: threeSizes,
			metrics: ns("ServeHTTP"), sides: []side{{ours, statusPage}}},
		runs(kind{"start-within", "StartWithin, for a run that is in time",
			withOption(func() scheduler.TaskOption { return scheduler.StartWithin(time.Minute) }), timerOf(startWithinByHand)}),
		ending{end: func(s *scheduler.Scheduler) error { return s.ShutdownWithin(10 * time.Second) }}.
			workload("shutdown-within", "ShutdownWithin, with far-off tasks", threeSizes),
		logged,
	}
}

func startWithinByHand(d time.Duration, fn scheduler.Func) *time.Timer {
	latest := now() + d + time.Minute
	return time.AfterFunc(d, func() {
		if now() <= latest {
			check(fn(context.Background()))
		}
	})
}

var (
	errAlways = errors.New("every run fails")
	discarded = slog.New(slog.NewTextHandler(io.Discard, nil))
)

func loggedOurs(t *trial) timers {
	return call(func(s *scheduler.Scheduler, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
		return s.Schedule(d, func(ctx context.Context) error { return cmp.Or(fn(ctx), errAlways) }, scheduler.Name("task"))
	}).open(scheduler.WithLogger(discarded))(t)
}

func loggedByHand(d time.Duration, fn scheduler.Func) *time.Timer {
	return time.AfterFunc(d, func() {
		discarded.Error("task failed", "task", "task", "error", cmp.Or(fn(context.Background()), errAlways), "attempt", 1, "final", true)
	})
}

// confirm ends the trial if a call gave a wrong answer.
func confirm(ok bool, call string) {
	if !ok {
		log.Fatal(call, " gave a wrong answer")
	}
}

// perCall records the time of a call, where f makes so many.
func (t *trial) perCall(name string, calls int, f func()) {
	settle()
	t.profile()
	start := now()
	calls *= t.times(f)
	t.figures[name] = float64(now()-start) / float64(calls)
}

// A chore is a periodic job with the record of its runs, as an admin page needs it.
type chore struct {
	f func()

	mu      sync.Mutex
	timer   *time.Timer
	period  time.Duration
	trigger scheduler.Trigger // in place of the period
	info    scheduler.TaskInfo
}

func (c *chore) start(first time.Duration) *chore {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.info.Next, c.timer = time.Now().Add(first), time.AfterFunc(first, c.run)
	return c
}

func (c *chore) run() {
	started := time.Now()
	c.f()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.info.Runs++
	c.info.LastStarted, c.info.LastDuration = started, time.Since(started)
	if c.trigger != nil {
		c.moveTo(c.trigger.Next(time.Now()))
	} else {
		c.moveTo(c.info.Next.Add(c.period))
	}
}

func (c *chore) moveTo(next time.Time) {
	c.info.Next = next
	c.timer.Reset(time.Until(next))
}

func (c *chore) Info() scheduler.TaskInfo {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.info
}

func (c *chore) SetPeriod(period time.Duration) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.moveTo(c.info.Next.Add(period - c.period))
	c.period = period
	return nil
}

func (c *chore) SetTrigger(trigger scheduler.Trigger) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trigger = trigger
	c.moveTo(trigger.Next(time.Now()))
	return nil
}

// changeable is what a scheduler.Task and a chore have in common.
type changeable interface {
	Info() scheduler.TaskInfo
	SetPeriod(time.Duration) error
	SetTrigger(scheduler.Trigger) error
}

// several makes n things, and returns them in a random order.
func several[T any](n int, build func(i int) T) []T {
	all := make([]T, n)
	for i := range all {
		all[i] = build(i)
	}
	shuffle(all)
	return all
}

func periodOurs(t *trial) {
	s := t.scheduler(workers)
	t.changePeriods(func(int) changeable { return must(s.ScheduleAtFixedRate(0, time.Hour, t.counted.fn)) })
}

func periodByHand(t *trial) {
	t.changePeriods(func(int) changeable { return (&chore{f: t.counted.plain, period: time.Hour}).start(0) })
}

func (t *trial) changePeriods(start func(int) changeable) {
	t.expect(t.Size)
	tasks := several(t.Size, start)
	t.wait()
	for _, task := range tasks {
		for task.Info().Runs == 0 { // its run has yet to return
			time.Sleep(tick)
		}
	}
	t.perCall("Info", t.Size, func() {
		for _, task := range tasks {
			confirm(task.Info().Runs == 1, "Info")
		}
	})
	periods, turn := uniform(2*time.Hour, 3*time.Hour).table(t.Size+1), 0
	t.perCall("SetPeriod", t.Size, func() {
		turn = 1 - turn
		for i, task := range tasks {
			check(task.SetPeriod(periods[i+turn]))
		}
	})
	for i := 0; i < t.Size; i += 10 {
		confirm((time.Until(tasks[i].Info().Next)-periods[i+turn]).Abs() < time.Minute, "SetPeriod")
	}
}

// A once is a trigger with one slot, which costs next to nothing to ask.
type once struct{ slot time.Time }

func (o *once) Next(after time.Time) time.Time {
	if o.slot.After(after) {
		return o.slot
	}
	return time.Time{}
}

func onceIn(d time.Duration) *once { return &once{time.Now().Add(d).Round(0)} }

func triggerOurs(t *trial) {
	s, first := t.scheduler(workers), onceIn(time.Hour)
	t.changeTriggers(func(int) changeable { return must(s.ScheduleOn(first, never.fn)) })
}

func triggerByHand(t *trial) {
	t.changeTriggers(func(int) changeable { return (&chore{f: never.plain}).start(time.Hour) })
}

func (t *trial) changeTriggers(start func(int) changeable) {
	const distinct = 64
	tasks, turn := several(t.Size, start), 0
	triggers := several(distinct, func(i int) *once { return onceIn(farOff(i, distinct)) })
	t.perCall("SetTrigger", t.Size, func() {
		turn++
		for i, task := range tasks {
			check(task.SetTrigger(triggers[(i+turn)%distinct]))
		}
	})
	for i := 0; i < t.Size; i += 10 {
		confirm(tasks[i].Info().Next.Equal(triggers[(i+turn)%distinct].slot), "SetTrigger")
	}
}
