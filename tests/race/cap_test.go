package race

import (
	"context"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/tests/testkit"
)

// A holder takes places under the cap, by tasks or by keys, and gives them back.
type holder struct {
	s     *scheduler.Scheduler
	keyed *scheduler.Keyed[*int]
	stops []func() bool
}

func (h *holder) take() error {
	if rand.N(3) == 0 {
		k := new(int)
		err := h.keyed.Set(k, time.Hour)
		if err == nil {
			h.stops = append(h.stops, func() bool { return h.keyed.Stop(k) })
		}
		return err
	}
	task, err := h.s.Schedule(time.Hour, testkit.Nop)
	if err == nil {
		h.stops = append(h.stops, task.Stop)
	}
	return err
}

func (h *holder) giveBack(t *testing.T) {
	for _, stop := range h.stops {
		assert.True(t, stop())
	}
	h.stops = nil
}

func newHolders(t *testing.T, n, limit int) (*testkit.Fixture, []holder) {
	f := newSharded(t, 2, scheduler.WithMaxTasks(limit))
	keyed := testkit.Must(scheduler.NewKeyed(f.Scheduler, func(context.Context, *int) error { return nil }))
	return f, slices.Repeat([]holder{{s: f.Scheduler, keyed: keyed}}, n)
}

func TestContendedCapAdmitsExactlyItsNumber(t *testing.T) {
	atEachProcs(t, func(t *testing.T) {
		defer watchdog(t.Name()).Stop()
		for _, limit := range []int{1, 7, 100, 3000} {
			f, holders := newHolders(t, 16, limit)
			for round := 1; round <= 5; round++ {
				together(len(holders), func(i int) {
					err := holders[i].take()
					for err == nil {
						err = holders[i].take()
					}
					assert.ErrorIs(t, err, scheduler.ErrFull)
				})
				stats := f.Stats()
				assert.Equal(t, limit, stats.Pending)
				assert.EqualValues(t, round*limit, stats.Accepted)
				assert.EqualValues(t, round*len(holders), stats.Rejected)
				together(len(holders), func(i int) { holders[i].giveBack(t) })
			}
			require.NoError(t, f.Close())
		}
	})
}

// The holders together never ask for more than the cap, so none may be refused.
func TestContendedCapRefusesNothingWhileThereIsRoom(t *testing.T) {
	const goroutines = 16
	atEachProcs(t, func(t *testing.T) {
		defer watchdog(t.Name()).Stop()
		for _, share := range []int{1, 3, 100} {
			f, holders := newHolders(t, goroutines, goroutines*share)
			together(goroutines, func(i int) {
				for range 600 / share {
					for range share {
						assert.NoError(t, holders[i].take())
					}
					runtime.Gosched()
					holders[i].giveBack(t)
				}
			})
			require.NoError(t, f.Close())
		}
	})
}

func TestTaskHasGivenBackItsPlaceWhenItIsDone(t *testing.T) {
	const goroutines = 8
	atEachProcs(t, func(t *testing.T) {
		defer watchdog(t.Name()).Stop()
		f := newSharded(t, 2, scheduler.WithMaxTasks(goroutines))
		together(goroutines, func(int) {
			for range 300 {
				if task, err := f.Submit(testkit.Nop); assert.NoError(t, err) {
					assert.NoError(t, task.Wait(t.Context()))
				}
			}
		})
		require.NoError(t, f.Close())
	})
}
