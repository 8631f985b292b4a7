package race

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/tests/testkit"
)

// A key is a key of the arena's Keyed, and what its callers and its runs saw.
type key struct {
	work    work
	due     []time.Time    // the earliest time of the run that each actor's last call is owed
	started chan time.Time // holds the start of the latest run
}

func (a *arena) runKey(ctx context.Context, k *key) error {
	select {
	case <-k.started:
	default:
	}
	k.started <- time.Now()
	run, _ := scheduler.RunInfo(ctx)
	assert.Same(a.t, k, run.Task.Key())
	a.do(ctx, &k.work)
	return nil
}

// setKey ends with a Set or a Debounce, so the key is owed a run.
func (a *arena) setKey(actor int, delay time.Duration) {
	k := &a.keys[rand.N(len(a.keys))]
	var withdrawn bool
	switch rand.N(8) {
	case 0:
		withdrawn = a.keyed.Stop(k)
	case 1:
		withdrawn = a.keyed.Cancel(k)
	case 2:
		a.keyed.Reset(k, 0)
	case 3:
		a.refused(a.keyed.SetEarlier(k, 0))
	}
	if withdrawn {
		a.keysWithdrawn.Add(1)
	}
	for {
		var err error
		if now := time.Now(); rand.N(4) == 0 {
			k.due[actor], err = now, a.keyed.Debounce(k, max(delay, 0), max(delay, 0)+step)
		} else {
			k.due[actor], err = now.Add(max(delay, 0)), a.keyed.Set(k, delay)
		}
		if a.refused(err); !errors.Is(err, scheduler.ErrFull) {
			return
		}
		time.Sleep(step)
	}
}

// await waits for the run that the last call is owed, whichever actor's that was.
func (k *key) await() {
	if dues := slices.DeleteFunc(k.due, time.Time.IsZero); len(dues) > 0 {
		for due := slices.MinFunc(dues, time.Time.Compare); (<-k.started).Before(due); {
			continue
		}
	}
}

func (a *arena) checkKeys() {
	seen := map[*key]bool{}
	for k := range a.keyed.Keys() {
		assert.False(a.t, seen[k], "Keys gives a key twice")
		seen[k] = true
		delay, _ := a.keyed.Delay(k)
		assert.LessOrEqual(a.t, delay, shardDelay)
	}
	assert.LessOrEqual(a.t, a.keyed.Len(), len(a.keys))
}

// Whatever calls meet a key's failing runs, it has one run at a time, and its last call is served.
func TestFailingKeysNeitherOverlapNorLoseTheirLastCall(t *testing.T) {
	type state struct {
		asked  atomic.Int64
		served int64 // a plain field, so that the race detector sees runs that overlap
	}
	atEachProcs(t, func(t *testing.T) {
		defer watchdog(t.Name()).Stop()
		f := newSharded(t, 3, scheduler.WithDecorateTask(passThrough))
		keys := make([]state, 4)
		keyed := testkit.Must(scheduler.NewKeyed(f.Scheduler, func(_ context.Context, k *state) error {
			asked, served := k.asked.Load(), k.served
			if dawdle(step); coinFlip() {
				return testkit.ErrBoom
			}
			assert.Equal(t, served, k.served, "runs overlap")
			k.served = asked
			return nil
		}, scheduler.Retry(func(int, error) (time.Duration, bool) { return rand.N(step), true })))

		together(4, func(int) {
			for range 200 {
				k, delay := &keys[rand.N(len(keys))], rand.N(step)
				if rand.N(20) == 0 {
					delay = rand.N(shardDelay)
				}
				if rand.N(8) == 0 {
					keyed.Cancel(k)
				}
				k.asked.Add(1)
				switch rand.N(3) {
				case 0:
					assert.NoError(t, keyed.Set(k, delay))
				case 1:
					assert.NoError(t, keyed.SetEarlier(k, delay))
				default:
					assert.NoError(t, keyed.Debounce(k, delay, 2*delay))
				}
				dawdle(step)
			}
		})
		require.NoError(t, f.Shutdown(t.Context()))
		for i := range keys {
			assert.Equal(t, keys[i].asked.Load(), keys[i].served)
		}
		assert.Zero(t, keyed.Len())
	})
}
