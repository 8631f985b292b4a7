package scheduler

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
)

type nilPanic struct{}

func (nilPanic) Next(time.Time) time.Time { panic(nil) }

func TestCoalescedRunIsNotEarlyAfterATinyStepBack(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		const step = 90 * time.Microsecond
		var early record[time.Duration]
		must(f.ScheduleOn(Every(time.Second), func(ctx context.Context) error {
			run, _ := RunInfo(ctx)
			early.add(run.Scheduled.Sub(time.Now().Add(-step)))
			return nil
		}))
		must(f.Submit(sleeps(2 * time.Second)))
		f.stepWall(-step)
		advance(2 * time.Second)
		assert.LessOrEqual(t, early.all()[0], time.Duration(0))
	})
}

func TestDeadlineIsTheSameAtEveryCall(t *testing.T) {
	f := newFixture(t, 1)
	require.NoError(t, must(f.Submit(func(ctx context.Context) error {
		first, _ := ctx.Deadline()
		f.stepWall(time.Hour)
		second, _ := ctx.Deadline()
		assert.Equal(t, first.UnixNano(), second.UnixNano())
		return nil
	}, Timeout(time.Minute))).Wait(t.Context()))
}

func TestDefaultHandlerSurvivesANilPointerInAnError(t *testing.T) {
	for _, failure := range []error{(*fs.PathError)(nil), (*PanicError)(nil)} {
		lines := defaultLog(t, func(s *Scheduler) { must(s.Submit(func(context.Context) error { return failure })) })
		assert.Equal(t, []loggedFailure{{Level: "ERROR", Error: "<nil>", Final: true}}, lines)
	}
}

func TestTriggerThatPanicsWithNilIsRefused(t *testing.T) {
	t.Setenv("GODEBUG", "panicnil=1")
	bubble(t, 1, func(t *testing.T, f *fixture) {
		_, err := f.ScheduleOn(nilPanic{}, nop)
		assert.ErrorIs(t, err, ErrInvalid)
	})
}

func TestWorkerKeepsNoProfileLabelsOfTheCaller(t *testing.T) {
	f := newFixture(t, 1)
	pprof.Do(t.Context(), pprof.Labels("tenant", "first-caller"), func(context.Context) { <-must(f.Submit(nop)).Done() })
	var profile bytes.Buffer
	require.NoError(t, must(f.Submit(func(context.Context) error { return pprof.Lookup("goroutine").WriteTo(&profile, 1) })).Wait(t.Context()))
	assert.False(t, bytes.Contains(profile.Bytes(), []byte("first-caller")))
}

func TestSlowHookLeavesVirtualTimeExact(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		fn, starts := f.timed(nop)
		must(f.Schedule(time.Second+time.Microsecond, fn))
		must(f.Schedule(ms, nop, Name("slow")))
		advance(time.Second)
		assert.Equal(t, []time.Duration{time.Second + time.Microsecond}, starts.all())
	}, WithDecorateTask(func(t *Task, next Func) Func {
		if t.Name() == "slow" {
			time.Sleep(time.Second)
		}
		return next
	}))
}

func TestTaskThatSchedulesItsSuccessorWithItsValuesKeepsNoChain(t *testing.T) {
	type key struct{}
	f := newFixture(t, 1)
	successors := make(chan *Task, 1)
	first := weak.Make(must(f.Submit(func(ctx context.Context) error {
		successors <- must(f.Schedule(time.Hour, nop, Values(ctx)))
		return nil
	}, Values(context.WithValue(t.Context(), key{}, "kept")))))
	successor := <-successors
	<-must(f.Submit(nop)).Done() // the worker is past the first task
	runtime.GC()
	assert.Nil(t, first.Value())
	assert.Equal(t, "kept", successor.Value(key{}))
}
