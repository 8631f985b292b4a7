package race

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/tests/testkit"
)

// A Reset to a later time takes no lock. These tests set it against all that
// can take the task away at the same moment.

// A lease is a one-shot that its holder keeps postponing.
type lease struct {
	*scheduler.Task
	ranAt time.Time // a plain field, which Done must order
	runs  atomic.Int64
}

func newLease(s *scheduler.Scheduler, delay time.Duration, opts ...scheduler.TaskOption) *lease {
	l := new(lease)
	l.Task = testkit.Must(s.Schedule(delay, func(context.Context) error {
		l.ranAt = time.Now()
		l.runs.Add(1)
		return nil
	}, opts...))
	return l
}

// inEachQueue runs test on a scheduler with shards, and on one that begins without.
func inEachQueue(t *testing.T, test func(*testing.T, *testkit.Fixture)) {
	atEachProcs(t, func(t *testing.T) {
		defer watchdog(t.Name()).Stop()
		for _, f := range []*testkit.Fixture{testkit.NewFixture(t, 2), newSharded(t, 2)} {
			test(t, f)
			require.NoError(t, f.Close())
		}
	})
}

func TestTrueResetHoldsBackATaskThatAWorkerIsTaking(t *testing.T) {
	inEachQueue(t, func(t *testing.T, f *testkit.Fixture) {
		together(4, func(int) {
			for range 100 {
				term := 1 + rand.N(step)
				notBefore := time.Now().Add(term)
				l := newLease(f.Scheduler, term)
				for range 8 {
					dawdle(2 * term)
					due := time.Now().Add(term)
					if !l.Reset(term) {
						assert.NotEqual(t, scheduler.Pending, l.State(), "Reset refused a waiting task")
						break
					}
					notBefore = due
				}
				<-l.Done()
				assert.EqualValues(t, 1, l.runs.Load())
				assert.False(t, l.ranAt.Before(notBefore), "the task ran %v early", notBefore.Sub(l.ranAt))
			}
		})
	})
}

func TestTaskThatIsPostponedAsItLeavesItsShardRunsOnceAndNotEarly(t *testing.T) {
	inEachQueue(t, func(t *testing.T, f *testkit.Fixture) {
		together(64, func(int) {
			term := rand.N(shardDelay)
			notBefore := time.Now().Add(term)
			l := newLease(f.Scheduler, term, scheduler.Name("lease"))
			for range 2 {
				time.Sleep(rand.N(term + 1))
				if due := time.Now().Add(term); l.Reset(term) {
					notBefore = due
				}
			}
			<-l.Done()
			assert.EqualValues(t, 1, l.runs.Load())
			assert.False(t, l.ranAt.Before(notBefore), "the task ran %v early", notBefore.Sub(l.ranAt))
		})
	})
}

func TestResetNeverRevivesAStoppedTask(t *testing.T) {
	const rounds = 200
	inEachQueue(t, func(t *testing.T, f *testkit.Fixture) {
		for range rounds {
			l := newLease(f.Scheduler, time.Hour)
			var stopBegun, stopped atomic.Bool
			together(3, func(actor int) {
				if actor == 0 {
					dawdle(step)
					stopBegun.Store(true)
					assert.True(t, l.Stop())
					stopped.Store(true)
					return
				}
				for i := 0; ; i++ {
					wasStopped := stopped.Load()
					if !l.Reset(time.Hour) {
						assert.True(t, stopBegun.Load(), "Reset refused a waiting task")
						assert.Equal(t, scheduler.Canceled, l.State(), "after a false Reset")
						return
					}
					if !assert.False(t, wasStopped, "Reset is true after Stop") {
						return
					}
					if i%64 == 0 {
						runtime.Gosched()
					}
				}
			})
			assert.Zero(t, l.Delay())
			assert.Zero(t, l.runs.Load())
		}
		assert.Equal(t, scheduler.Stats{Workers: 2, Accepted: rounds, Canceled: rounds}, f.Stats())
	})
}

// Whichever comes first, the shutdown's policy meets the new time, so nothing is left to wait for.
func TestResetCannotCarryATaskPastAShutdown(t *testing.T) {
	atEachProcs(t, func(t *testing.T) {
		defer watchdog(t.Name()).Stop()
		for range 100 {
			s := testkit.Must(scheduler.New(1))
			if coinFlip() {
				openShards(s)
			}
			never := newLease(s, time.Hour)
			flushed := newLease(s, time.Hour, scheduler.FlushOnShutdown())
			together(3, func(actor int) {
				switch dawdle(step / 4); actor {
				case 0:
					assert.NoError(t, s.Shutdown(t.Context()))
				case 1:
					never.Reset(testkit.Forever)
				default:
					for flushed.Reset(time.Hour) && !s.IsShutdown() {
						runtime.Gosched()
					}
				}
			})
			assert.ErrorIs(t, never.Err(), scheduler.ErrShutdown)
			assert.EqualValues(t, 1, flushed.runs.Load())
		}
	})
}
