package tests

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

func TestMaxRunsEndsATaskAsItsLastRunReturns(t *testing.T) {
	for name, c := range map[string]struct {
		first  []scheduler.Func
		opts   []scheduler.TaskOption
		starts []time.Duration
		want   scheduler.State
	}{
		"three runs":            {nil, nil, Millis(10, 20, 30), scheduler.Succeeded},
		"one run":               {nil, []scheduler.TaskOption{scheduler.MaxRuns(1)}, Millis(10), scheduler.Succeeded},
		"the last fails":        {[]scheduler.Func{Nop, Nop, Fail}, nil, Millis(10, 20, 30), scheduler.Failed},
		"all but the last fail": {[]scheduler.Func{Fail, Fail}, nil, Millis(10, 20, 30), scheduler.Succeeded},
		"the last panics":       {[]scheduler.Func{Nop, Nop, panicsWith("ouch")}, []scheduler.TaskOption{scheduler.ContinueOnError()}, Millis(10, 20, 30), scheduler.Failed},
		"retries do not count":  {[]scheduler.Func{Fail, Nop, Nop, Fail}, []scheduler.TaskOption{retryEvery(0)}, Millis(10, 10, 20, 30, 30), scheduler.Succeeded},
	} {
		t.Run(name, func(t *testing.T) {
			periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
				task, log := m.launch(f, 10*ms, atFirst(c.first...), append([]scheduler.TaskOption{scheduler.MaxRuns(3)}, c.opts...)...)
				Advance(c.starts[len(c.starts)-1])
				assert.Equal(t, c.starts, log.starts.All())
				assert.Equal(t, c.want, task.State())
				assert.Equal(t, c.want == scheduler.Failed, task.Err() != nil)
			})
		})
	}
}

func TestMaxRunsOfZeroOverridesTheDefault(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, Nop, scheduler.MaxRuns(0))
		Advance(40 * ms)
		assert.Equal(t, Millis(10, 20, 30, 40), log.starts.All())
		assert.Equal(t, scheduler.Pending, task.State())
	}, scheduler.WithTaskDefaults(scheduler.MaxRuns(2)))
}

func TestMaxRunsCountsRunsAndNotDroppedSlots(t *testing.T) {
	gridMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		_, log := m.launch(f, 10*ms, Sleeps(25*ms), scheduler.MaxRuns(3), scheduler.OnMissed(scheduler.Skip))
		Advance(time.Second)
		assert.Equal(t, Millis(10, 40, 70), log.starts.All())
	})
}

func TestMaxRunsIsNotRenewedByResetOrPause(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, Sleeps(2*ms), scheduler.MaxRuns(2))
		Advance(15 * ms)
		task.Pause()
		task.Reset(0)
		task.Resume()
		Advance(ms)
		task.Reset(0) // during the last run
		Advance(time.Second)
		assert.Equal(t, Millis(10, 15), log.starts.All())
		assert.Equal(t, scheduler.Succeeded, task.State())
	})
}

func TestMaxRunsMakesAStopCountOnlyIfItPreventsARun(t *testing.T) {
	for runs, want := range map[int]scheduler.State{1: scheduler.Succeeded, 2: scheduler.Canceled} {
		periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
			task, _ := m.launch(f, 10*ms, Sleeps(2*ms), scheduler.MaxRuns(runs))
			Advance(11 * ms)
			assert.True(t, task.Stop())
			<-task.Done()
			assert.Equal(t, want, task.State())
		})
	}
}
