package main

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"time"

	"codnect.io/chrono"
	"github.com/RussellLuo/timingwheel"
	"github.com/go-co-op/gocron/v2"
	"github.com/google/uuid"
	quartzjob "github.com/reugn/go-quartz/job"
	"github.com/reugn/go-quartz/quartz"
	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/internal/alarm"
	"k8s.io/client-go/util/workqueue"
)

// The names of sides that the code refers to.
const (
	ours      = "scheduler"
	afterFunc = "AfterFunc"
	pooled    = "AfterFunc+pool"
	workQueue = "workqueue"
	wheel     = "timingwheel"
	java      = "Java"
	floor     = "alarm"
)

// workers is the size of every pool, unless a workload is about that.
var workers = runtime.GOMAXPROCS(0)

// A rival is an entry in the table of peers.
type rival struct {
	name   string
	open   opener
	shrink int           // divides the size of headline workloads
	pace   time.Duration // a generous time for one schedule call at that size
}

var rivals = []rival{
	{ours, openOurs, 1, 600 * time.Nanosecond},
	{afterFunc, openAfterFunc, 1, 600 * time.Nanosecond},
	{pooled, openPooled, 1, 600 * time.Nanosecond},
	{workQueue, openWorkqueue, 1, time.Microsecond},
	{wheel, openWheel, 1, 600 * time.Nanosecond},
	{"gocron", openGocron, 100, 20 * time.Microsecond},
	{"go-quartz", openQuartz, 500, 50 * time.Microsecond},
	{"chrono", openChrono, 500, 100 * time.Microsecond},
}

// scheduler returns one of ours that is closed, with all its runs counted, when the trial ends.
func (t *trial) scheduler(workers int, opts ...scheduler.Option) *scheduler.Scheduler {
	s := must(scheduler.New(workers, opts...))
	t.closers = append(t.closers, s.Close)
	return s
}

func openOurs(t *trial) timers { return oursOn(t.scheduler(workers)) }

func oursOn(s *scheduler.Scheduler) *peer[*scheduler.Task] {
	return &peer[*scheduler.Task]{
		after: func(_ int, d time.Duration, j job) *scheduler.Task { return must(s.Schedule(d, j.fn)) },
		every: func(_ int, first, period time.Duration, j job) { must(s.ScheduleAtFixedRate(first, period, j.fn)) },
		reset: func(h *scheduler.Task, d time.Duration, _ job) bool { return h.Reset(d) },
		stop:  func(h *scheduler.Task) bool { return h.Stop() },
	}
}

func openAfterFunc(*trial) timers { return runtimeTimers() }

func runtimeTimers() *peer[*time.Timer] {
	return &peer[*time.Timer]{
		after: func(_ int, d time.Duration, j job) *time.Timer { return time.AfterFunc(d, j.plain) },
		every: func(_ int, first, period time.Duration, j job) {
			l := &loop{f: j.plain, period: period, next: catchUp}
			l.start(first, l.run)
		},
		reset: func(h *time.Timer, d time.Duration, _ job) bool { return h.Reset(d) },
		stop:  func(h *time.Timer) bool { return h.Stop() },
	}
}

func openPooled(*trial) timers {
	work := newPool(workers).work
	p := runtimeTimers()
	p.after = func(_ int, d time.Duration, j job) *time.Timer {
		f := j.plain
		return time.AfterFunc(d, func() { work <- f })
	}
	p.every = func(_ int, first, period time.Duration, j job) {
		l := &loop{f: j.plain, period: period, next: catchUp}
		run := l.run
		l.start(first, func() { work <- run })
	}
	return p
}

// openWorkqueue has no stop, and no reset since an item can only be moved earlier.
func openWorkqueue(t *trial) timers {
	type entry struct {
		f            func()
		slot, period time.Duration
	}
	entries := make([]entry, t.Size)
	clear(entries)
	q := workqueue.NewTypedDelayingQueue[int]()
	for range workers {
		go func() {
			for i, closed := q.Get(); !closed; i, closed = q.Get() {
				e := &entries[i]
				periodic := e.period > 0
				e.f()
				if periodic {
					e.slot += e.period
					q.AddAfter(i, e.slot-now())
				}
				q.Done(i)
			}
		}()
	}
	return &peer[int]{
		after: func(i int, d time.Duration, j job) int {
			entries[i].f = j.plain
			q.AddAfter(i, d)
			return i
		},
		every: func(i int, first, period time.Duration, j job) {
			entries[i] = entry{j.plain, now() + first, period}
			q.AddAfter(i, first)
		},
	}
}

// A grid is a first delay and then a fixed rate, for peers that ask for each next time.
type grid struct{ step, period time.Duration }

func (g *grid) advance() (step time.Duration) {
	step, g.step = g.step, g.period
	return step
}

func (g *grid) Next(prev time.Time) time.Time          { return prev.Add(g.advance()) }
func (g *grid) NextFireTime(prev int64) (int64, error) { return prev + int64(g.advance()), nil }
func (g *grid) Description() string                    { return "grid" }

func openWheel(*trial) timers {
	w := timingwheel.NewTimingWheel(time.Millisecond, 20) // as in its examples and benchmarks
	w.Start()
	return &peer[*timingwheel.Timer]{
		after: func(_ int, d time.Duration, j job) *timingwheel.Timer { return w.AfterFunc(d, j.plain) },
		every: func(_ int, first, period time.Duration, j job) { w.ScheduleFunc(&grid{first, period}, j.plain) },
		stop:  func(h *timingwheel.Timer) bool { return h.Stop() },
	}
}

func openGocron(*trial) timers {
	s := must(gocron.NewScheduler())
	s.Start()
	grace := gocron.WithStartAtGrace(time.Hour) // or it drops a job whose time passes on the way in
	once := func(d time.Duration) gocron.JobDefinition {
		return gocron.OneTimeJob(gocron.OneTimeJobStartDateTime(time.Now().Add(d)))
	}
	return &peer[uuid.UUID]{
		after: func(_ int, d time.Duration, j job) uuid.UUID {
			h, err := s.NewJob(once(d), gocron.NewTask(j.plain), grace)
			if errors.Is(err, gocron.ErrOneTimeJobStartDateTimePast) {
				h, err = s.NewJob(gocron.OneTimeJob(gocron.OneTimeJobStartImmediately()), gocron.NewTask(j.plain))
			}
			return must(h, err).ID()
		},
		every: func(_ int, first, period time.Duration, j job) {
			start := gocron.WithStartAt(gocron.WithStartDateTimePast(time.Now().Add(first)))
			must(s.NewJob(gocron.DurationJob(period), gocron.NewTask(j.plain), start, grace))
		},
		reset: func(h uuid.UUID, d time.Duration, j job) bool {
			_, err := s.Update(h, once(d), gocron.NewTask(j.plain), grace)
			return err == nil
		},
		stop: func(h uuid.UUID) bool { return s.RemoveJob(h) == nil },
	}
}

func openQuartz(*trial) timers {
	s := must(quartz.NewStdScheduler(quartz.WithOutdatedThreshold(time.Hour))) // or it drops late jobs
	s.Start(context.Background())
	replace := quartz.NewDefaultJobDetailOptions()
	replace.Replace = true
	put := func(key *quartz.JobKey, trigger quartz.Trigger, j job) *quartz.JobKey {
		f := quartzjob.NewFunctionJobWithDesc(func(ctx context.Context) (struct{}, error) { return struct{}{}, j.fn(ctx) }, "")
		check(s.ScheduleJob(quartz.NewJobDetailWithOptions(f, key, replace), trigger))
		return key
	}
	key := func(i int) *quartz.JobKey { return quartz.NewJobKey(strconv.Itoa(i)) }
	return &peer[*quartz.JobKey]{
		after: func(i int, d time.Duration, j job) *quartz.JobKey { return put(key(i), quartz.NewRunOnceTrigger(d), j) },
		every: func(i int, first, period time.Duration, j job) { put(key(i), &grid{first, period}, j) },
		reset: func(h *quartz.JobKey, d time.Duration, j job) bool {
			put(h, quartz.NewRunOnceTrigger(d), j)
			return true
		},
		stop: func(h *quartz.JobKey) bool { return s.DeleteJob(h) == nil },
	}
}

// openChrono uses the executor, since the scheduler in front of it rounds to whole seconds.
func openChrono(*trial) timers {
	e := chrono.NewDefaultTaskExecutor()
	task := func(f func()) chrono.Task { return func(context.Context) { f() } }
	return &peer[chrono.ScheduledTask]{
		after: func(_ int, d time.Duration, j job) chrono.ScheduledTask { return must(e.Schedule(task(j.plain), d)) },
		every: func(_ int, first, period time.Duration, j job) {
			must(e.ScheduleAtFixedRate(task(j.plain), first, period))
		},
		stop: func(h chrono.ScheduledTask) bool {
			h.Cancel()
			return true
		},
	}
}

// openFloor is no scheduler: the caller itself sleeps on a Go timer, with the precise alarm behind it.
func openFloor(t *trial) timers {
	var a alarm.Alarm
	t.closers = append(t.closers, func() error { a.Close(); return nil })
	timer := time.NewTimer(time.Hour)
	return &peer[struct{}]{after: func(_ int, d time.Duration, j job) struct{} {
		timer.Reset(d)
		a.Set(d)
		<-timer.C
		j.plain()
		return struct{}{}
	}}
}
