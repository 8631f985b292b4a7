package scheduler

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func panicsWith(value any) Func {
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
	returns := func(err error) Func { return failsAfter(0, err) }
	wraps := func(ctx context.Context) error { return fmt.Errorf("query: %w", ctx.Err()) }
	leave, stop, cancel := func(*Task) bool { return false }, (*Task).Stop, (*Task).Cancel

	for name, c := range map[string]struct {
		meanwhile func(*Task) bool
		fn        Func
		// The states after that run. Pending means that the task goes on.
		oneShot, periodic, continueOnError State
		reported                           bool
	}{
		"nil":                   {leave, nop, Succeeded, Pending, Pending, false},
		"nil after Stop":        {stop, nop, Succeeded, Canceled, Canceled, false},
		"nil after Cancel":      {cancel, nop, Succeeded, Canceled, Canceled, false},
		"an error":              {leave, fail, Failed, Failed, Pending, true},
		"an error after Stop":   {stop, fail, Failed, Failed, Canceled, true},
		"an error after Cancel": {cancel, fail, Failed, Failed, Canceled, true},
		"an uncomparable error": {leave, returns(listError{}), Failed, Failed, Pending, true},

		"ErrFinished":              {leave, returns(ErrFinished), Succeeded, Succeeded, Succeeded, false},
		"ErrFinished after Cancel": {cancel, returns(ErrFinished), Succeeded, Succeeded, Succeeded, false},
		"ErrFinished wrapped":      {leave, returns(errors.Join(ErrFinished)), Failed, Failed, Pending, true},

		"its context's error after Cancel":    {cancel, untilCanceled, Canceled, Canceled, Canceled, false},
		"that error wrapped after Cancel":     {cancel, wraps, Canceled, Canceled, Canceled, false},
		"its context's cause after Cancel":    {cancel, context.Cause, Canceled, Canceled, Canceled, false},
		"a deadline of its own after Cancel":  {cancel, returns(context.DeadlineExceeded), Failed, Failed, Canceled, true},
		"another context's cancellation":      {leave, returns(context.Canceled), Failed, Failed, Pending, true},
		"another task's cancellation":         {leave, returns(ErrCanceled), Failed, Failed, Pending, true},
		"another's cancellation after a Stop": {stop, returns(context.Canceled), Failed, Failed, Canceled, true},

		"a panic":                               {leave, panicsWith("ouch"), Failed, Failed, Pending, true},
		"a panic with ErrFinished":              {leave, panicsWith(ErrFinished), Failed, Failed, Pending, true},
		"a panic with ErrCanceled after Cancel": {cancel, panicsWith(ErrCanceled), Failed, Failed, Canceled, true},
		"Goexit":                                {leave, exitsGoroutine, Failed, Failed, Pending, true},
		"Goexit after Cancel":                   {cancel, exitsGoroutine, Failed, Failed, Canceled, true},
	} {
		fn := func(ctx context.Context) error {
			time.Sleep(time.Second)
			return c.fn(ctx)
		}
		check := func(kind string, want State, start func(*fixture) (*Task, error)) {
			t.Run(name+"/"+kind, func(t *testing.T) {
				bubble(t, 1, func(t *testing.T, f *fixture) {
					task := must(start(f))
					synctest.Wait()
					c.meanwhile(task)
					advance(time.Second)

					var failure error
					if failures := f.failures.all(); c.reported {
						require.Len(t, failures, 1)
						assert.Equal(t, want == Failed, failures[0].Final)
						failure = failures[0].Err
						require.Error(t, failure)
					} else {
						assert.Empty(t, failures)
					}
					switch want {
					case Pending:
						assertUnfinished(t, task, Pending)
					case Succeeded:
						assertOutcome(t, task, Succeeded)
					case Canceled:
						assertOutcome(t, task, Canceled, ErrCanceled)
					default:
						assert.Equal(t, Failed, task.State())
						assert.Equal(t, failure, task.Wait(t.Context()))
					}
					advance(time.Minute + time.Second)
					assert.Equal(t, want == Pending, f.Stats().Runs > 1, "whether it ran again")
				})
			})
		}
		check("one-shot", c.oneShot, func(f *fixture) (*Task, error) { return f.Submit(fn) })
		check("periodic", c.periodic, func(f *fixture) (*Task, error) { return f.ScheduleAtFixedRate(0, time.Minute, fn) })
		check("ContinueOnError", c.continueOnError, func(f *fixture) (*Task, error) {
			return f.ScheduleWithFixedDelay(0, time.Minute, fn, ContinueOnError())
		})
	}
}

func TestFailureThatATaskSurvivedIsNotItsOutcome(t *testing.T) {
	rateAndDelay(t, 1, func(t *testing.T, f *fixture, repeat repeater) {
		fn, starts := f.timed(inTurn(fail, panicsWith("ouch"), nop, exitsGoroutine, failsAfter(0, ErrFinished)))
		task := must(repeat(f.Scheduler, 0, time.Second, fn, ContinueOnError()))
		advance(time.Minute)
		assert.Equal(t, atSeconds(0, 1, 2, 3, 4), starts.all())
		assert.Len(t, f.failures.all(), 3)
		assertOutcome(t, task, Succeeded)
	})
}

func TestPanicErrorHoldsTheValueAndTheStack(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		outcome := func(fn Func) (p *PanicError) {
			require.ErrorAs(t, must(f.Submit(fn)).Wait(t.Context()), &p)
			return p
		}
		p := outcome(panicsWith(42))
		assert.Equal(t, 42, p.Value)
		assert.Contains(t, string(p.Stack), "panicsWith")
		assert.ErrorContains(t, p, "42")
		assert.NoError(t, p.Unwrap())

		assert.ErrorIs(t, outcome(panicsWith(errBoom)), errBoom)
		assert.ErrorAs(t, outcome(panicsWith(nil)), new(*runtime.PanicNilError))

		p = outcome(exitsGoroutine)
		assert.ErrorContains(t, p, "Goexit")
		assert.Contains(t, string(p.Stack), "exitsGoroutine")
	})
}

func TestHandlerHoldsTheWorkerAndKeepsTheTaskUnfinished(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task := must(f.Submit(fail))
		fn, starts := f.timed(nop)
		must(f.Submit(fn))
		advance(5*time.Second - 1)
		assertUnfinished(t, task, Running)
		assert.False(t, task.Cancel())
		advance(1)
		assertOutcome(t, task, Failed, errBoom)
		assert.Equal(t, atSeconds(5), starts.all())
	}, WithErrorHandler(func(context.Context, Failure) { time.Sleep(5 * time.Second) }))
}

func TestFailureDescribesTheRunThatFailed(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		var seen Run
		task := must(f.ScheduleAtFixedRate(time.Second, time.Second, inTurn(nop, func(ctx context.Context) error {
			seen, _ = RunInfo(ctx)
			time.Sleep(time.Second)
			return errBoom
		})))
		assert.Equal(t, errBoom, task.Wait(t.Context()))
		assert.Equal(t, []Failure{{Run: seen, Err: errBoom, Final: true}}, f.failures.all())
	})
}

type loggedFailure struct {
	Level, Task, Error, Stack string
	Final                     bool
}

// defaultLog returns what a scheduler without a handler logs for what start schedules.
func defaultLog(t *testing.T, start func(*Scheduler)) (lines []loggedFailure) {
	t.Helper()
	defer log.SetFlags(log.Flags()) // slog.SetDefault redirects package log too
	defer log.SetOutput(log.Writer())
	defer slog.SetDefault(slog.Default())
	var out bytes.Buffer
	slog.SetDefault(slog.New(slog.NewJSONHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug})))
	synctest.Test(t, func(t *testing.T) {
		s := must(New(1))
		start(s)
		advance(time.Minute)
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
	lines := defaultLog(t, func(s *Scheduler) {
		must(s.Submit(nop))
		must(s.Submit(fail))
		must(s.ScheduleAtFixedRate(0, time.Second, fail, Name("ends")))
		must(s.ScheduleAtFixedRate(0, time.Hour, fail, Name("goes \"on\"\n"), ContinueOnError()))
		must(s.Submit(untilCanceled))
	})
	assert.Equal(t, []loggedFailure{
		{Level: "ERROR", Error: "boom", Final: true},
		{Level: "ERROR", Task: "ends", Error: "boom", Final: true},
		{Level: "ERROR", Task: "goes \"on\"\n", Error: "boom"},
	}, lines)
}

func TestDefaultHandlerLogsAPanicWithItsStackEvenInAFuture(t *testing.T) {
	lines := defaultLog(t, func(s *Scheduler) {
		must(s.Submit(panicsWith("ouch")))
		must(Call(s, 0, yields(1, panicsWith("ouch"))))
	})
	require.Len(t, lines, 2)
	for _, line := range lines {
		assert.Equal(t, "ERROR", line.Level)
		assert.Contains(t, line.Error, "ouch")
		assert.Contains(t, line.Stack, "panicsWith")
	}
}

func TestDefaultHandlerLogsAnErrorThatAFutureDeliversAtDebugLevel(t *testing.T) {
	lines := defaultLog(t, func(s *Scheduler) {
		must(Call(s, 0, yields(1, fail), Name("named")))
		<-must(Call(s, time.Second, yields(1, fail))).Done()
		must(InvokeAll(context.WithoutCancel(t.Context()), s, yields(1, fail)))
	})
	unnamed := loggedFailure{Level: "DEBUG", Error: "boom", Final: true}
	assert.Equal(t, []loggedFailure{{Level: "DEBUG", Task: "named", Error: "boom", Final: true}, unnamed, unnamed}, lines)
}
