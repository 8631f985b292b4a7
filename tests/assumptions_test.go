package tests

// These tests hold what the library assumes of the standard library and the runtime.

import (
	"bytes"
	"context"
	"io/fs"
	"runtime"
	"runtime/pprof"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

type nilPanic struct{}

func (nilPanic) Next(time.Time) time.Time { panic(nil) }

func TestCoalescedRunIsNotEarlyAfterATinyStepBack(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		const step = 90 * time.Microsecond
		var early Record[time.Duration]
		Must(f.ScheduleOn(scheduler.Every(time.Second), func(ctx context.Context) error {
			run, _ := scheduler.RunInfo(ctx)
			early.Add(run.Scheduled.Sub(time.Now().Add(-step)))
			return nil
		}))
		Must(f.Submit(Sleeps(2 * time.Second)))
		f.StepWall(-step)
		Advance(2 * time.Second)
		assert.LessOrEqual(t, early.All()[0], time.Duration(0))
	})
}

func TestDeadlineIsTheSameAtEveryCall(t *testing.T) {
	f := NewFixture(t, 1)
	require.NoError(t, Must(f.Submit(func(ctx context.Context) error {
		first, _ := ctx.Deadline()
		f.StepWall(time.Hour)
		second, _ := ctx.Deadline()
		assert.Equal(t, first.UnixNano(), second.UnixNano())
		return nil
	}, scheduler.Timeout(time.Minute))).Wait(t.Context()))
}

func TestDefaultHandlerSurvivesANilPointerInAnError(t *testing.T) {
	for _, failure := range []error{(*fs.PathError)(nil), (*scheduler.PanicError)(nil)} {
		lines := defaultLog(t, func(s *scheduler.Scheduler) {
			Must(s.Submit(func(context.Context) error { return failure }, scheduler.Name("n")))
		})
		assert.Equal(t, []loggedFailure{{Level: "ERROR", Task: "n", Error: "<nil>", Final: true}}, lines)
	}
}

func TestTriggerThatPanicsWithNilIsRefused(t *testing.T) {
	t.Setenv("GODEBUG", "panicnil=1")
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		_, err := f.ScheduleOn(nilPanic{}, Nop)
		assert.ErrorIs(t, err, scheduler.ErrInvalid)
	})
}

func TestWorkerKeepsNoProfileLabelsOfTheCaller(t *testing.T) {
	f := NewFixture(t, 1)
	pprof.Do(t.Context(), pprof.Labels("tenant", "first-caller"), func(context.Context) { <-Must(f.Submit(Nop)).Done() })
	var profile bytes.Buffer
	require.NoError(t, Must(f.Submit(func(context.Context) error { return pprof.Lookup("goroutine").WriteTo(&profile, 1) })).Wait(t.Context()))
	assert.False(t, bytes.Contains(profile.Bytes(), []byte("first-caller")))
}

func TestSlowHookLeavesVirtualTimeExact(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		fn, starts := f.Timed(Nop)
		Must(f.Schedule(time.Second+time.Microsecond, fn))
		Must(f.Schedule(ms, Nop, scheduler.Name("slow")))
		Advance(time.Second)
		assert.Equal(t, []time.Duration{time.Second + time.Microsecond}, starts.All())
	}, scheduler.WithDecorateTask(func(t *scheduler.Task, next scheduler.Func) scheduler.Func {
		if t.Name() == "slow" {
			time.Sleep(time.Second)
		}
		return next
	}))
}

func TestTaskThatSchedulesItsSuccessorWithItsValuesKeepsNoChain(t *testing.T) {
	type key struct{}
	f := NewFixture(t, 1)
	successors := make(chan *scheduler.Task, 1)
	first := weak.Make(Must(f.Submit(func(ctx context.Context) error {
		successors <- Must(f.Schedule(time.Hour, Nop, scheduler.Values(ctx)))
		return nil
	}, scheduler.Values(context.WithValue(t.Context(), key{}, "kept")))))
	successor := <-successors
	<-Must(f.Submit(Nop)).Done() // the worker is past the first task
	runtime.GC()
	assert.Nil(t, first.Value())
	assert.Equal(t, "kept", successor.Value(key{}))
}
