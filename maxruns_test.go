package scheduler

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestMaxRunsEndsATaskAsItsLastRunReturns(t *testing.T) {
	for name, c := range map[string]struct {
		first  []Func
		opts   []TaskOption
		starts []time.Duration
		want   State
	}{
		"three runs":              {nil, nil, millis(10, 20, 30), Succeeded},
		"one run":                 {nil, []TaskOption{MaxRuns(1)}, millis(10), Succeeded},
		"the last fails":          {[]Func{nop, nop, fail}, nil, millis(10, 20, 30), Failed},
		"failures that it allows": {[]Func{fail, fail, fail}, []TaskOption{ContinueOnError()}, millis(10, 20, 30), Succeeded},
		"retries do not count":    {[]Func{fail, nop, nop, fail}, []TaskOption{retryEvery(0)}, millis(10, 10, 20, 30, 30), Succeeded},
	} {
		t.Run(name, func(t *testing.T) {
			periodicMakers.each(t, func(t *testing.T, f *fixture, m maker) {
				task, log := m.launch(f, 10*ms, atFirst(c.first...), append([]TaskOption{MaxRuns(3)}, c.opts...)...)
				advance(c.starts[len(c.starts)-1])
				assert.Equal(t, c.starts, log.starts.all())
				assert.Equal(t, c.want, task.State())
				assert.Equal(t, c.want == Failed, task.Err() != nil)
			})
		})
	}
}

func TestMaxRunsOfZeroOverridesTheDefault(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, 10*ms, nop, MaxRuns(0))
		advance(40 * ms)
		assert.Equal(t, millis(10, 20, 30, 40), log.starts.all())
		assert.Equal(t, Pending, task.State())
	}, WithTaskDefaults(MaxRuns(2)))
}

func TestMaxRunsCountsRunsAndNotDroppedSlots(t *testing.T) {
	gridMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		_, log := m.launch(f, 10*ms, sleeps(25*ms), MaxRuns(3), OnMissed(Skip))
		advance(time.Second)
		assert.Equal(t, millis(10, 40, 70), log.starts.all())
	})
}

func TestMaxRunsIsNotRenewedByResetOrPause(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, 10*ms, sleeps(2*ms), MaxRuns(2))
		advance(15 * ms)
		task.Pause()
		task.Reset(0)
		task.Resume()
		advance(ms)
		task.Reset(0) // during the last run
		advance(time.Second)
		assert.Equal(t, millis(10, 15), log.starts.all())
		assert.Equal(t, Succeeded, task.State())
	})
}

func TestMaxRunsMakesAStopCountOnlyIfItPreventsARun(t *testing.T) {
	for runs, want := range map[int]State{1: Succeeded, 2: Canceled} {
		periodicMakers.each(t, func(t *testing.T, f *fixture, m maker) {
			task, _ := m.launch(f, 10*ms, sleeps(2*ms), MaxRuns(runs))
			advance(11 * ms)
			assert.True(t, task.Stop())
			<-task.Done()
			assert.Equal(t, want, task.State())
		})
	}
}
