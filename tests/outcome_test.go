package tests

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

func panicsWith(value any) scheduler.Func {
	return func(context.Context) error { panic(value) }
}

func exitsGoroutine(context.Context) error {
	runtime.Goexit()
	return nil
}

// A listError cannot be compared with ==.
type listError []string

func (listError) Error() string { return "a list" }

func TestOutcomeSaysWhatTheFunctionDid(t *testing.T) {
	returns := func(err error) scheduler.Func { return FailsAfter(0, err) }
	wraps := func(ctx context.Context) error { return fmt.Errorf("query: %w", ctx.Err()) }
	leave, stop, cancel := func(*scheduler.Task) bool { return false }, (*scheduler.Task).Stop, (*scheduler.Task).Cancel

	for name, c := range map[string]struct {
		meanwhile func(*scheduler.Task) bool
		fn        scheduler.Func
		// The states after that run. Pending means that the task goes on.
		// A periodic task has one if it stops at the failure, and one if it outlives it.
		oneShot, stops, outlives scheduler.State
		reported                 bool
	}{
		"nil":                   {leave, Nop, scheduler.Succeeded, scheduler.Pending, scheduler.Pending, false},
		"nil after Stop":        {stop, Nop, scheduler.Succeeded, scheduler.Canceled, scheduler.Canceled, false},
		"nil after Cancel":      {cancel, Nop, scheduler.Succeeded, scheduler.Canceled, scheduler.Canceled, false},
		"an error":              {leave, Fail, scheduler.Failed, scheduler.Failed, scheduler.Pending, true},
		"an error after Stop":   {stop, Fail, scheduler.Failed, scheduler.Failed, scheduler.Canceled, true},
		"an error after Cancel": {cancel, Fail, scheduler.Failed, scheduler.Failed, scheduler.Canceled, true},
		"an uncomparable error": {leave, returns(listError{}), scheduler.Failed, scheduler.Failed, scheduler.Pending, true},

		"ErrFinished":                      {leave, returns(scheduler.ErrFinished), scheduler.Succeeded, scheduler.Succeeded, scheduler.Succeeded, false},
		"ErrFinished after Cancel":         {cancel, returns(scheduler.ErrFinished), scheduler.Succeeded, scheduler.Succeeded, scheduler.Succeeded, false},
		"ErrFinished wrapped":              {leave, returns(fmt.Errorf("a: %w", fmt.Errorf("b: %w", scheduler.ErrFinished))), scheduler.Succeeded, scheduler.Succeeded, scheduler.Succeeded, false},
		"ErrFinished joined":               {leave, returns(errors.Join(scheduler.ErrFinished, ErrBoom)), scheduler.Failed, scheduler.Failed, scheduler.Pending, true},
		"ErrFinished joined and wrapped":   {leave, returns(fmt.Errorf("a: %w", errors.Join(ErrBoom, scheduler.ErrFinished))), scheduler.Failed, scheduler.Failed, scheduler.Pending, true},
		"ErrFinished wrapped with another": {leave, returns(fmt.Errorf("%w: %w", scheduler.ErrFinished, ErrBoom)), scheduler.Failed, scheduler.Failed, scheduler.Pending, true},
		"ErrFinished joined with nil":      {leave, returns(errors.Join(scheduler.ErrFinished, nil)), scheduler.Succeeded, scheduler.Succeeded, scheduler.Succeeded, false},

		"its context's error after Cancel":    {cancel, UntilCanceled, scheduler.Canceled, scheduler.Canceled, scheduler.Canceled, false},
		"that error wrapped after Cancel":     {cancel, wraps, scheduler.Canceled, scheduler.Canceled, scheduler.Canceled, false},
		"its context's cause after Cancel":    {cancel, context.Cause, scheduler.Canceled, scheduler.Canceled, scheduler.Canceled, false},
		"a deadline of its own after Cancel":  {cancel, returns(context.DeadlineExceeded), scheduler.Failed, scheduler.Failed, scheduler.Canceled, true},
		"another context's cancellation":      {leave, returns(context.Canceled), scheduler.Failed, scheduler.Failed, scheduler.Pending, true},
		"another task's cancellation":         {leave, returns(scheduler.ErrCanceled), scheduler.Failed, scheduler.Failed, scheduler.Pending, true},
		"another's cancellation after a Stop": {stop, returns(context.Canceled), scheduler.Failed, scheduler.Failed, scheduler.Canceled, true},

		"a panic":                               {leave, panicsWith("ouch"), scheduler.Failed, scheduler.Failed, scheduler.Pending, true},
		"a panic with ErrFinished":              {leave, panicsWith(scheduler.ErrFinished), scheduler.Failed, scheduler.Failed, scheduler.Pending, true},
		"a panic with ErrCanceled after Cancel": {cancel, panicsWith(scheduler.ErrCanceled), scheduler.Failed, scheduler.Failed, scheduler.Canceled, true},
		"Goexit":                                {leave, exitsGoroutine, scheduler.Failed, scheduler.Failed, scheduler.Pending, true},
		"Goexit after Cancel":                   {cancel, exitsGoroutine, scheduler.Failed, scheduler.Failed, scheduler.Canceled, true},
	} {
		fn := func(ctx context.Context) error {
			time.Sleep(time.Second)
			return c.fn(ctx)
		}
		check := func(kind string, want scheduler.State, start func(*Fixture) (*scheduler.Task, error)) {
			t.Run(name+"/"+kind, func(t *testing.T) {
				Bubble(t, 1, func(t *testing.T, f *Fixture) {
					task := Must(start(f))
					synctest.Wait()
					c.meanwhile(task)
					Advance(time.Second)

					var failure error
					if failures := f.Failures.All(); c.reported {
						require.Len(t, failures, 1)
						assert.Equal(t, want == scheduler.Failed, failures[0].Final)
						failure = failures[0].Err
						require.Error(t, failure)
					} else {
						assert.Empty(t, failures)
					}
					switch want {
					case scheduler.Pending:
						AssertUnfinished(t, task, scheduler.Pending)
					case scheduler.Succeeded:
						AssertOutcome(t, task, scheduler.Succeeded)
					case scheduler.Canceled:
						AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled)
					default:
						assert.Equal(t, scheduler.Failed, task.State())
						assert.Equal(t, failure, task.Wait(t.Context()))
					}
					Advance(time.Minute + time.Second)
					assert.Equal(t, want == scheduler.Pending, f.Stats().Runs > 1, "whether it ran again")
				})
			})
		}
		check("one-shot", c.oneShot, func(f *Fixture) (*scheduler.Task, error) { return f.Submit(fn) })
		for _, m := range periodicMakers {
			with := func(opts ...scheduler.TaskOption) func(*Fixture) (*scheduler.Task, error) {
				return func(f *Fixture) (*scheduler.Task, error) {
					task, err := m.make(f, time.Minute, fn, opts...)
					time.Sleep(time.Minute)
					return task, err
				}
			}
			byDefault := c.outlives
			if abrupt := strings.HasPrefix(name, "a panic") || strings.HasPrefix(name, "Goexit"); abrupt && m.name != viaTrigger.name {
				byDefault = c.stops
			}
			check(m.name, byDefault, with())
			check(m.name+" with StopOnError", c.stops, with(scheduler.ContinueOnError(), scheduler.StopOnError()))
			check(m.name+" with ContinueOnError", c.outlives, with(scheduler.StopOnError(), scheduler.ContinueOnError()))
		}
	}
}

func TestFailureThatATaskSurvivedIsNotItsOutcome(t *testing.T) {
	RateAndDelay(t, 1, func(t *testing.T, f *Fixture, repeat Repeater) {
		fn, starts := f.Timed(InTurn(Fail, panicsWith("ouch"), Nop, exitsGoroutine, FailsAfter(0, scheduler.ErrFinished)))
		task := Must(repeat(f.Scheduler, 0, time.Second, fn, scheduler.ContinueOnError()))
		Advance(time.Minute)
		assert.Equal(t, AtSeconds(0, 1, 2, 3, 4), starts.All())
		assert.Len(t, f.Failures.All(), 3)
		AssertOutcome(t, task, scheduler.Succeeded)
	})
}

func TestPanicErrorHoldsTheValueAndTheStack(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		outcome := func(fn scheduler.Func) (p *scheduler.PanicError) {
			require.ErrorAs(t, Must(f.Submit(fn)).Wait(t.Context()), &p)
			return p
		}
		p := outcome(panicsWith(42))
		assert.Equal(t, 42, p.Value)
		assert.Contains(t, string(p.Stack), "panicsWith")
		assert.ErrorContains(t, p, "42")
		assert.NoError(t, p.Unwrap())

		assert.ErrorIs(t, outcome(panicsWith(ErrBoom)), ErrBoom)
		assert.ErrorAs(t, outcome(panicsWith(nil)), new(*runtime.PanicNilError))

		p = outcome(exitsGoroutine)
		assert.ErrorContains(t, p, "Goexit")
		assert.Contains(t, string(p.Stack), "exitsGoroutine")
	})
}

func TestHandlerHoldsTheWorkerAndKeepsTheTaskUnfinished(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task := Must(f.Submit(Fail))
		fn, starts := f.Timed(Nop)
		Must(f.Submit(fn))
		Advance(5*time.Second - 1)
		AssertUnfinished(t, task, scheduler.Running)
		assert.False(t, task.Cancel())
		Advance(1)
		AssertOutcome(t, task, scheduler.Failed, ErrBoom)
		assert.Equal(t, AtSeconds(5), starts.All())
	}, scheduler.WithErrorHandler(func(context.Context, scheduler.Failure) { time.Sleep(5 * time.Second) }))
}

func TestFailureDescribesTheRunThatFailed(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		var seen scheduler.Run
		task := Must(f.ScheduleAtFixedRate(time.Second, time.Second, InTurn(Nop, func(ctx context.Context) error {
			seen, _ = scheduler.RunInfo(ctx)
			time.Sleep(time.Second)
			return ErrBoom
		}), scheduler.StopOnError()))
		assert.Equal(t, ErrBoom, task.Wait(t.Context()))
		assert.Equal(t, []scheduler.Failure{{Run: seen, Err: ErrBoom, Final: true}}, f.Failures.All())
	})
}

type loggedFailure struct {
	Level, Task, Error, Stack, Key string
	Final                          bool
}

// defaultLog returns what a scheduler without a handler logs for what start schedules.
func defaultLog(t *testing.T, start func(*scheduler.Scheduler), opts ...scheduler.Option) (lines []loggedFailure) {
	t.Helper()
	defer log.SetFlags(log.Flags()) // slog.SetDefault redirects package log too
	defer log.SetOutput(log.Writer())
	defer slog.SetDefault(slog.Default())
	var out bytes.Buffer
	slog.SetDefault(slog.New(slog.NewJSONHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug})))
	synctest.Test(t, func(t *testing.T) {
		s := Must(scheduler.New(1, opts...))
		start(s)
		Advance(time.Minute)
		require.NoError(t, s.Close())
	})
	for line := range bytes.Lines(out.Bytes()) {
		var l loggedFailure
		require.NoError(t, json.Unmarshal(line, &l))
		lines = append(lines, l)
	}
	return lines
}

func TestDefaultHandlerLogsTheNameTheErrorAndWhetherTheTaskEnded(t *testing.T) {
	lines := defaultLog(t, func(s *scheduler.Scheduler) {
		Must(s.Submit(Nop))
		Must(s.Submit(Fail))
		Must(s.ScheduleAtFixedRate(0, time.Second, Fail, scheduler.Name("ends"), scheduler.StopOnError()))
		Must(s.ScheduleAtFixedRate(0, time.Hour, Fail, scheduler.Name("goes \"on\"\n")))
		Must(s.Submit(UntilCanceled))
	})
	assert.Equal(t, []loggedFailure{
		{Level: "ERROR", Task: inKit + "Fail", Error: "boom", Final: true},
		{Level: "ERROR", Task: "ends", Error: "boom", Final: true},
		{Level: "ERROR", Task: "goes \"on\"\n", Error: "boom"},
	}, lines)
}

func TestDefaultHandlerLogsAPanicWithItsStackEvenInAFuture(t *testing.T) {
	lines := defaultLog(t, func(s *scheduler.Scheduler) {
		Must(s.Submit(panicsWith("ouch")))
		Must(scheduler.Call(s, 0, yields(1, panicsWith("ouch"))))
	})
	require.Len(t, lines, 2)
	for _, line := range lines {
		assert.Equal(t, "ERROR", line.Level)
		assert.Contains(t, line.Error, "ouch")
		assert.Contains(t, line.Stack, "panicsWith")
	}
}

func failsToCount(context.Context) (int, error) { return 0, ErrBoom }

func TestDefaultHandlerLogsAnErrorThatAFutureDeliversAtDebugLevel(t *testing.T) {
	lines := defaultLog(t, func(s *scheduler.Scheduler) {
		Must(scheduler.Call(s, 0, yields(1, Fail), scheduler.Name("named")))
		<-Must(scheduler.Call(s, time.Second, failsToCount)).Done()
		Must(scheduler.InvokeAll(context.WithoutCancel(t.Context()), s, failsToCount))
	})
	unnamed := loggedFailure{Level: "DEBUG", Task: inTests + "failsToCount", Error: "boom", Final: true}
	assert.Equal(t, []loggedFailure{{Level: "DEBUG", Task: "named", Error: "boom", Final: true}, unnamed, unnamed}, lines)
}
