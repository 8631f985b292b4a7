package pgclaim

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
)

func TestSlowJobsSpreadOverTheReplicasWithinTwoSeconds(t *testing.T) {
	for name, quick := range map[string]int{"alone": 0, "among quick ones": 300} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, db *database) {
				calls, runs := make(chan call, 100), make(chan scheduler.Run, 1000)
				for i := range 3 {
					r := db.replica(0)
					require.NoError(t, r.s.SetWorkers(4))
					var jitter time.Duration
					if i > 0 {
						jitter = 100 * time.Millisecond // so the first replica is the quickest
					}
					for n := range quick {
						r.start(fmt.Sprint("quick", n), shifted(10*second, -1), recorded(runs), scheduler.Jitter(jitter))
					}
					for n := range 12 {
						r.start(fmt.Sprint("slow", n), scheduler.Every(10*second), steered(calls), scheduler.Jitter(jitter))
					}
					sleepUntil(time.Duration(i+1) * 250 * time.Millisecond)
				}
				sleepUntil(12 * second)
				assert.Len(t, calls, 12)
			})
		})
	}
}

func TestSlotThatFindsNoWorkerIsHandedToAReplicaThatHasOne(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		// The worker goes to another task between the claim and the start.
		r := db.replica(0)
		r.onClaim.Store(new(func() { r.occupy(time.Hour) }))
		r.record(scheduler.Every(10 * second))
		sleepUntil(10 * second)
		runs := db.replica(0).record(scheduler.Every(10 * second))
		sleepUntil(12 * second)
		assert.Equal(t, []slotRun{{10 * second, 0}}, drain(runs))
		assert.Empty(t, r.failures)
	})
}

func TestSchedulerThatIsNeverIdleStillRunsItsSlots(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		r := db.replica(0)
		for range 4 { // so a task waits 9 to 12 seconds for the worker
			_, err := r.s.ScheduleWithFixedDelay(0, 1, func(context.Context) error { time.Sleep(3 * second); return nil })
			require.NoError(t, err)
		}
		run := receive(t, r.record(onceAt(bubbleStart.Add(second))))
		assert.Equal(t, bubbleStart.Add(second), run.Scheduled)
	})
}

func TestFullSchedulerHandsTheSlotBack(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		r := db.replica(longLease, scheduler.WithMaxTasks(1))
		_, err := r.s.Schedule(5*second, func(context.Context) error { return nil })
		require.NoError(t, err)
		runs := r.record(onceAt(bubbleStart.Add(second)))
		r.awaitFailure(scheduler.ErrFull)
		synctest.Wait()
		assert.Equal(t, scheduler.Pending, db.status().State)
		sleepUntil(7 * second)
		assert.Equal(t, []slotRun{{second, 0}}, drain(runs))
	})
}

func TestOneClaimerServesSeveralSchedulersAndRepeatedNames(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		a, b, runs := db.replica(0), db.replica(0), make(chan scheduler.Run, 10)
		b.Claimer = a.Claimer
		for _, r := range []*replica{a, a, b} {
			r.start("job", scheduler.Every(second), recorded(runs))
		}
		sleepUntil(2 * second)
		a.shutdown()
		sleepUntil(3 * second)
		b.shutdown()
		assert.Equal(t, []slotRun{{second, 0}, {2 * second, 0}, {3 * second, 0}}, drain(runs))

		_, err := a.ScheduleOn(a.s, "job", often, recorded(runs))
		assert.ErrorIs(t, err, scheduler.ErrShutdown)
		c := db.replica(0)
		c.Claimer = a.Claimer
		assert.Equal(t, bubbleStart.Add(4*second), receive(t, c.record(scheduler.Every(second))).Scheduled.UTC())
	})
}

func TestManyNamesCostFewGoroutinesQueriesAndConnections(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		const names = 3000
		before := runtime.NumGoroutine()
		runs := make(chan scheduler.Run, 2*names)
		var replicas []*replica
		for range 3 {
			r := db.replica(0)
			require.NoError(t, r.s.SetWorkers(4))
			for n := range names {
				r.start(fmt.Sprint(n), scheduler.Every(20*second), recorded(runs), scheduler.CancelWith(t.Context()))
			}
			replicas = append(replicas, r)
		}
		sleepUntil(5 * second)
		assert.Less(t, runtime.NumGoroutine()-before, 100)
		for _, r := range replicas {
			r.trips.Store(0)
		}
		sleepUntil(15 * second)
		for _, r := range replicas {
			assert.LessOrEqual(t, r.trips.Load(), int32(2*10))
		}

		sleepUntil(22 * second)
		ran := map[string]bool{}
		assert.Len(t, runs, names)
		for len(runs) > 0 {
			ran[(<-runs).Task.Name()] = true
		}
		assert.Len(t, ran, names)
		for _, r := range replicas {
			assert.EqualValues(t, 1, r.dials.Load())
			assert.Less(t, r.trips.Load(), int32(names/2), "statements work in batches")
			assert.Empty(t, r.failures)
		}
	})
}
