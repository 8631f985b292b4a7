package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/scheduler/scheduler"
)

// inspect looks at a task while it waits, while it runs, and after its end.
func (a *actor) inspect() {
	started, release := make(chan struct{}), make(chan struct{})
	task := accepted(a.s.ScheduleWithFixedDelay(time.Hour, time.Hour, func(context.Context) error {
		close(started)
		<-release
		return a.planted()
	}, scheduler.Name("inspected"), scheduler.MaxRuns(1)))
	info := task.Info()
	a.expect(info.Name == "inspected" && info.State == scheduler.Pending && time.Until(info.Next) > time.Hour-patience, "a waiting task is %+v", info)
	if a.IntN(200) == 0 { // the list is long
		a.expect(slices.Contains(a.s.PeriodicTasks(), task), "PeriodicTasks lacks a task")
	}
	a.expect(task.Reset(0), "Reset of a pending task was false")
	a.await(started, "a run")
	info = task.Info()
	a.expect(info.State == scheduler.Running && !info.Started.IsZero() && info.Attempt == 1, "a running task is %+v", info)
	a.expect(slices.Contains(a.s.RunningTasks(), task), "RunningTasks lacks a task")
	close(release)
	a.ends(task, scheduler.Failed)
	info = task.Info()
	a.expect(info.Runs == 1 && info.Failures == 1 && errors.Is(info.LastErr, errPlanted) && info.Next.IsZero(), "an ended task is %+v", info)
}

// distant is a trigger whose slots are always far off.
type distant struct{}

func (distant) Next(after time.Time) time.Time { return after.Add(time.Hour) }

// change makes a slow schedule fast, at any point of its cycle.
func (a *actor) change() {
	const runs = 3
	var c counter
	var task *scheduler.Task
	if a.IntN(2) == 0 {
		task = accepted(a.s.ScheduleAtFixedRate(a.delay(), time.Hour, c.run, scheduler.MaxRuns(runs)))
		time.Sleep(a.delay())
		a.succeeds(task.SetPeriod(step / 2))
	} else {
		task = accepted(a.s.ScheduleOn(distant{}, c.run, scheduler.MaxRuns(runs)))
		a.succeeds(task.SetTrigger(scheduler.Every(step / 2)))
	}
	a.ends(task, scheduler.Succeeded)
	a.ran(&c, runs)
	a.expect(errors.Is(task.SetPeriod(step), scheduler.ErrInvalid), "a finished task took a new period")
}

// own returns a scheduler with one worker, whose tasks are outside the soak's books.
func own() *scheduler.Scheduler {
	return accepted(scheduler.New(1, scheduler.WithErrorHandler(func(context.Context, scheduler.Failure) {})))
}

// late keeps the only worker busy until a task's time to start has passed.
func (a *actor) late() {
	var c counter
	s, release := own(), make(chan struct{})
	defer s.Close()
	accepted(s.Submit(func(context.Context) error { <-release; return nil }))
	task := accepted(s.Submit(c.run, scheduler.StartWithin(time.Millisecond)))
	time.Sleep(step)
	close(release)
	a.expect(errors.Is(a.failure(task), scheduler.ErrLate), "a late task ended with %v", task.Err())
	a.ran(&c, 0)
}

// drain shuts a scheduler down with work that must not be lost: a save that needs a retry, a lease
// that is moved during the drain, and a flush.
func (a *actor) drain() {
	var save, lease, flushed, far counter
	s := own()
	defer s.Close()
	accepted(s.Schedule(a.delay(), func(context.Context) error {
		if save.runs.Add(1) == 1 {
			return errPlanted
		}
		return nil
	}, scheduler.Retry(scheduler.ExponentialBackoff(2, step, step))))
	held := accepted(s.Schedule(2*patience, lease.run))
	accepted(s.Schedule(time.Hour, far.run))
	accepted(s.Schedule(time.Hour, func(ctx context.Context) error {
		a.must(held.Reset(step), "Reset during a drain was false")
		return flushed.run(ctx)
	}, scheduler.FlushOnShutdown()))
	ended := make(chan struct{})
	var err error
	go func() {
		defer close(ended)
		err = s.ShutdownWithin(3 * patience)
	}()
	a.await(ended, "the end of a drain")
	if a.ctx.Err() == nil {
		a.succeeds(err)
	}
	a.ran(&save, 2)
	a.ran(&lease, 1)
	a.ran(&flushed, 1)
	a.ran(&far, 0)
}

// closeOnly checks that Close by itself still flushes.
func (a *actor) closeOnly() {
	var flushed, dropped counter
	s := own()
	accepted(s.Schedule(time.Hour, flushed.run, scheduler.FlushOnShutdown()))
	accepted(s.Schedule(time.Hour, dropped.run))
	a.succeeds(s.Close())
	a.ran(&flushed, 1)
	a.ran(&dropped, 0)
}
