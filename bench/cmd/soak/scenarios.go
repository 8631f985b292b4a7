package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler"
)

// An actor plays one scenario at a time. A scenario waits for its tasks and checks how they ended.
type actor struct {
	*soak
	*rand.Rand
	name string
	ctx  context.Context // ends when the scenario counts as stuck
}

var scenarios = []struct {
	name string
	play func(*actor)
}{
	{"one-shot", (*actor).oneShot},
	{"stop race", (*actor).stopRace},
	{"reset", (*actor).reset},
	{"fault", (*actor).fault},
	{"retry", (*actor).retry},
	{"timeout", (*actor).timeout},
	{"cancel", (*actor).cancel},
	{"periodic", (*actor).periodic},
	{"pause", (*actor).pause},
	{"futures", (*actor).futures},
	{"nested", (*actor).nested},
	{"set key", (*actor).setKey},
	{"debounce key", (*actor).debounceKey},
	{"retry key", (*actor).retryKey},
	{"inspect", (*actor).inspect},
	{"change", (*actor).change},
	{"late", (*actor).late},
	{"drain", (*actor).drain},
	{"close", (*actor).closeOnly},
}

func (a *actor) play() {
	s := scenarios[a.IntN(len(scenarios))]
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	a.name, a.ctx = s.name, ctx
	s.play(a)
}

func (a *actor) expect(ok bool, format string, args ...any) {
	if !ok {
		a.fail(fmt.Errorf("%s: %s", a.name, fmt.Sprintf(format, args...)))
	}
}

func (a *actor) succeeds(err error) { a.expect(err == nil, "a call failed: %v", err) }

// accepted returns the handle. There is nothing to go on with after a refusal.
func accepted[T any](handle T, err error) T {
	if err != nil {
		panic(err)
	}
	return handle
}

func (a *actor) delay() time.Duration { return time.Duration(a.Int64N(int64(2 * step))) }

// ends waits for a task and checks its final state.
func (a *actor) ends(t *scheduler.Task, want scheduler.State) {
	err := t.Wait(a.ctx)
	a.expect(t.State() == want, "the task is %v (%v), not %v", t.State(), err, want)
	if want == scheduler.Canceled {
		a.canceled.Add(1)
		a.expect(errors.Is(err, scheduler.ErrCanceled), "a canceled task's error is %v", err)
	}
}

// failure waits for a task that must fail, and returns its error.
func (a *actor) failure(t *scheduler.Task) error {
	a.ends(t, scheduler.Failed)
	return t.Err()
}

// A counter is a task's function that counts its runs.
type counter struct{ runs atomic.Int64 }

func (c *counter) run(context.Context) error {
	c.runs.Add(1)
	return nil
}

func (a *actor) ran(c *counter, want int) {
	a.expect(c.runs.Load() == int64(want), "%d runs, not %d", c.runs.Load(), want)
}

// notBefore is c.run with a check, by our own clock, that delay has passed.
func (a *actor) notBefore(delay time.Duration, c *counter) scheduler.Func {
	due := time.Now().Add(delay)
	return func(ctx context.Context) error {
		early := time.Until(due)
		a.must(early <= 0, "a task ran %v early", early)
		return c.run(ctx)
	}
}

func (a *actor) oneShot() {
	type valueKey struct{}
	var c counter
	delay, slow := a.delay(), a.IntN(50) == 0
	run := a.notBefore(delay, &c)
	task := accepted(a.s.Schedule(delay, func(ctx context.Context) error {
		a.must(ctx.Value(valueKey{}) == &c, "a run lacks its context's value")
		if slow {
			time.Sleep(2 * step)
		}
		return run(ctx)
	}, scheduler.Name("one-shot"), scheduler.Jitter(time.Millisecond), scheduler.Values(context.WithValue(a.ctx, valueKey{}, &c))))
	a.ends(task, scheduler.Succeeded)
	a.ends(accepted(a.s.ScheduleAt(time.Now().Add(a.delay()), c.run)), scheduler.Succeeded)
	a.ran(&c, 2)
}

// stopRace stops a task just as it falls due.
func (a *actor) stopRace() {
	var c counter
	delay := a.delay()
	task := accepted(a.s.Schedule(delay, a.notBefore(delay, &c)))
	time.Sleep(delay)
	state, runs := scheduler.Succeeded, 1
	if task.Stop() {
		state, runs = scheduler.Canceled, 0
	}
	a.ends(task, state)
	a.ran(&c, runs)
}

func (a *actor) reset() {
	var c counter
	delay := a.delay()
	task := accepted(a.s.Schedule(time.Hour, a.notBefore(delay, &c)))
	a.expect(task.Reset(delay), "Reset of a pending task was false")
	time.Sleep(a.delay())
	task.Reset(delay) // races with the run, and may only postpone it
	a.ends(task, scheduler.Succeeded)
	a.ran(&c, 1)
}

var errPlanted = errors.New("a planted fault")

func (k *soak) planted() error {
	k.failures.Add(1)
	return errPlanted
}

func (a *actor) fault() {
	kind := a.IntN(3)
	err := a.failure(accepted(a.s.Submit(func(context.Context) error {
		err := a.planted()
		switch kind {
		case 1:
			panic(err)
		case 2:
			runtime.Goexit()
		}
		return err
	})))
	_, panicked := errors.AsType[*scheduler.PanicError](err)
	a.expect(panicked == (kind > 0) && errors.Is(err, errPlanted) == (kind < 2), "fault %d ended with %v", kind, err)
}

func (a *actor) retry() {
	const attempts = 3
	var c counter
	failures := a.IntN(attempts + 1)
	task := accepted(a.s.Submit(func(context.Context) error {
		if c.runs.Add(1) <= int64(failures) {
			return a.planted()
		}
		return nil
	}, scheduler.Retry(scheduler.ExponentialBackoff(attempts, time.Millisecond, step))))
	state := scheduler.Succeeded
	if failures == attempts {
		state = scheduler.Failed
	}
	a.ends(task, state)
	a.ran(&c, min(failures+1, attempts))
}

func (a *actor) timeout() {
	a.failures.Add(1)
	err := a.failure(accepted(a.s.Submit(untilCanceled, scheduler.Timeout(100*time.Microsecond))))
	a.expect(errors.Is(err, context.DeadlineExceeded), "the task ended with %v", err)
}

func untilCanceled(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// cancel ends a task, through its handle or its context, just before or just after it has started.
func (a *actor) cancel() {
	ctx, cancel := context.WithCancel(a.ctx)
	defer cancel()
	delay := a.delay()
	task := accepted(a.s.Schedule(delay, untilCanceled, scheduler.CancelWith(ctx)))
	time.Sleep(delay)
	if a.IntN(2) == 0 {
		task.Cancel()
	} else {
		cancel()
	}
	a.ends(task, scheduler.Canceled)
}

// periodic has one run of a periodic task fail, panic or finish it, and checks whether the task goes on.
func (a *actor) periodic() {
	const period, fails, panics, finishes = step / 2, 0, 1, 2
	var c counter
	limit := 2 + a.IntN(3)
	odd, how, strict := 1+a.IntN(limit), a.IntN(3), a.IntN(4) == 0
	fn := func(context.Context) error {
		switch {
		case c.runs.Add(1) != int64(odd):
			return nil
		case how == fails:
			return a.planted()
		case how == panics:
			panic(a.planted())
		}
		return fmt.Errorf("wrapped: %w", scheduler.ErrFinished)
	}
	opts := []scheduler.TaskOption{scheduler.MaxRuns(limit)}
	if strict {
		opts = append(opts, scheduler.StopOnError())
	}
	policies := []scheduler.MissedPolicy{scheduler.CatchUp, scheduler.Coalesce, scheduler.Skip}
	missed := scheduler.OnMissed(policies[a.IntN(len(policies))])
	var task *scheduler.Task
	outlivesPanic := false
	switch a.IntN(3) {
	case 0:
		task = accepted(a.s.ScheduleAtFixedRate(a.delay(), period, fn, append(opts, missed)...))
	case 1:
		task = accepted(a.s.ScheduleWithFixedDelay(a.delay(), period, fn, opts...))
	default:
		task, outlivesPanic = accepted(a.s.ScheduleOn(scheduler.Every(period), fn, append(opts, missed)...)), true
	}
	state, runs := scheduler.Succeeded, limit
	switch {
	case how == finishes:
		runs = odd
	case strict, odd == limit, how == panics && !outlivesPanic:
		state, runs = scheduler.Failed, odd
	}
	a.ends(task, state)
	a.ran(&c, runs)
}

// pause holds a periodic task, lets it go on, and stops it, each at any point of its cycle.
func (a *actor) pause() {
	var c counter
	task := accepted(a.s.ScheduleAtFixedRate(0, step/2, c.run))
	time.Sleep(a.delay())
	a.expect(task.Pause(), "Pause was false")
	before := c.runs.Load()
	time.Sleep(a.delay())
	a.expect(c.runs.Load() <= before+1, "a paused task went on") // one run may have started already
	a.expect(task.Resume(), "Resume was false")
	time.Sleep(a.delay())
	a.expect(task.Stop(), "Stop was false")
	a.ends(task, scheduler.Canceled)
}

func (a *actor) futures() {
	want := a.Int()
	good := func(context.Context) (int, error) { return want, nil }
	bad := func(context.Context) (int, error) { return 0, a.planted() }
	got, err := accepted(scheduler.Call(a.s, a.delay(), good)).Get(a.ctx)
	a.expect(got == want && err == nil, "Get gave %d, %v", got, err)
	all := accepted(scheduler.InvokeAll(a.ctx, a.s, good, bad))
	a.ends(all[0].Task, scheduler.Succeeded)
	a.ends(all[1].Task, scheduler.Failed)
	got, err = scheduler.InvokeAny(a.ctx, a.s, good, func(ctx context.Context) (int, error) { return 0, untilCanceled(ctx) })
	a.canceled.Add(1)
	a.expect(got == want && err == nil, "InvokeAny gave %d, %v", got, err)
}

// nested calls InvokeAll from a run, which must work even when every worker does so.
func (a *actor) nested() {
	var c counter
	inner := func(ctx context.Context) (int, error) { return 0, c.run(ctx) }
	a.ends(accepted(a.s.Submit(func(ctx context.Context) error {
		_, err := scheduler.InvokeAll(ctx, a.s, inner, inner, inner)
		return err
	})), scheduler.Succeeded)
	a.ran(&c, 3)
}
