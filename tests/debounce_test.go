package tests

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

// Each call asks for 3 s of quiet, and a wait of 10 s at most.
func TestDebounceRunsAfterTheQuietOrTheLongestWait(t *testing.T) {
	for name, c := range map[string]struct {
		takes         time.Duration
		calls, starts []int
	}{
		"one call":       {0, []int{0}, []int{3}},
		"a burst":        {0, []int{0, 1, 2, 4}, []int{7}},
		"two bursts":     {0, []int{0, 2, 20, 22}, []int{5, 25}},
		"constant input": {0, []int{0, 1, 3, 5, 7, 9, 11, 12, 14, 16, 18, 20, 22}, []int{10, 21, 25}},
		"during a run":   {4, []int{0, 4, 6, 8, 10, 12, 13}, []int{3, 14}},
		"a long run":     {30, []int{0, 4, 6, 32}, []int{3, 33}},
	} {
		t.Run(name, func(t *testing.T) {
			AloneAndCrowded(t, 2, func(t *testing.T, f *Fixture) {
				k, log := logKeyed(f, Sleeps(c.takes*time.Second))
				for _, at := range AtSeconds(c.calls...) {
					Advance(at - f.Elapsed())
					require.NoError(t, k.Debounce("a", 3*time.Second, 10*time.Second))
				}
				Advance(time.Hour)
				assert.Equal(t, AtSeconds(c.starts...), log.starts.All())
				assert.Zero(t, k.Len())
			})
		})
	}
}

func TestDebounceKeepsItsBoundUnderJitter(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		k, log := logKeyed(f, Nop, scheduler.Jitter(Forever/2))
		require.NoError(t, k.Debounce("a", time.Second, 2*time.Second))
		Advance(ms)
		require.NoError(t, k.Debounce("a", time.Second, 2*time.Second))
		Advance(2*time.Second - ms)
		assert.Len(t, log.slots(), 1)
	})
}

func TestDebounceCountsEachKeyOnItsOwnAndAfreshAfterAStop(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		k, log := logKeyed(f, Nop)
		debounce := func(keys ...string) {
			for _, key := range keys {
				require.NoError(t, k.Debounce(key, 10*time.Second, 11*time.Second))
			}
			Advance(2 * time.Second)
		}
		debounce("first", "stopped")
		debounce("second")
		k.Stop("stopped")
		debounce("stopped")
		debounce("first", "second", "stopped")
		Advance(time.Minute)
		assert.Equal(t, AtSeconds(11, 13, 15), log.starts.All())
	})
}

func TestDebounceReplacesAWaitingRetryAsSetDoes(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		k, log := logKeyed(f, atFirst(Fail), retryEvery(time.Hour))
		require.NoError(t, k.Debounce("a", time.Second, 2*time.Second))
		Advance(5 * time.Second)
		require.NoError(t, k.Debounce("a", time.Second, Forever))
		Advance(oneDay)
		assert.Equal(t, AtSeconds(1, 6), log.starts.All())
		assert.Equal(t, []int{1, 1}, log.attempts())
	})
}

func TestDebounceRefusesALongestWaitBelowTheQuiet(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		k, log := logKeyed(f, Nop)
		require.NoError(t, k.Debounce("a", 5*ms, 5*ms))
		for _, key := range []string{"a", "b"} {
			err := k.Debounce(key, ms, ms-1)
			assert.ErrorIs(t, err, scheduler.ErrInvalid)
			assert.ErrorContains(t, err, "longest")
		}
		drainWithin(t, f, time.Second)
		assert.Equal(t, Millis(5), log.starts.All())
		assert.ErrorIs(t, k.Debounce("a", ms, ms), scheduler.ErrShutdown)
	})
}

func TestKeyedDelayIsThatOfThePendingRunOrRetry(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		k, _ := logKeyed(f, atFirst(FailsAfter(5*ms, ErrBoom), Sleeps(5*ms)), retryEvery(20*ms))
		delayAt := func(at time.Duration) string {
			Advance(at - f.Elapsed())
			return fmt.Sprint(k.Delay("a"))
		}
		assert.Equal(t, "0s false", delayAt(0), "idle")
		require.NoError(t, k.Set("a", 10*ms))
		assert.Equal(t, "7ms true", delayAt(3*ms), "pending")
		assert.Equal(t, "0s false", delayAt(11*ms), "running")
		assert.Equal(t, "19ms true", delayAt(16*ms), "retrying")
		assert.Equal(t, "0s false", delayAt(36*ms), "running again")
		require.NoError(t, k.Set("a", 9*ms))
		assert.Equal(t, "8ms true", delayAt(37*ms), "pending behind the run")
		assert.Equal(t, "0s false", delayAt(50*ms), "idle again")
	})
}

func TestKeyedCancelDropsWhatIsPendingAndCancelsTheRun(t *testing.T) {
	for _, setAgain := range []bool{false, true} {
		Bubble(t, 2, func(t *testing.T, f *Fixture) {
			k, log := logKeyed(f, UntilCanceled, retryEvery(ms))
			require.NoError(t, errors.Join(k.Set("a", 0), k.Set("other", ms), k.Set("pending", time.Hour)))
			Advance(ms)
			if setAgain {
				require.NoError(t, k.Set("a", 0))
			}
			assert.False(t, k.Cancel("idle"))
			assert.True(t, k.Cancel("pending"))
			assert.Equal(t, setAgain, k.Cancel("a"))
			Advance(oneDay)
			require.Len(t, log.runs.All(), 2)
			AssertOutcome(t, log.runs.All()[0].Task, scheduler.Canceled, scheduler.ErrCanceled)
			assert.Equal(t, []string{"other"}, slices.Collect(k.Keys()))
			assert.Empty(t, f.Failures.All())
		})
	}
}

func TestKeysListsEachLiveKeyOnceAndItsLoopMayCallTheKeyed(t *testing.T) {
	FewAndThrong(t, 2, func(t *testing.T, f *Fixture, n int) {
		k, _ := logKeyed(f, atFirst(Nop, UntilCanceled))
		assert.Empty(t, slices.Collect(k.Keys()))
		var want []string
		require.NoError(t, k.Set("finished", 0))
		for i := range n {
			want = append(want, strconv.Itoa(i))
			require.NoError(t, k.Set(want[i], time.Second+time.Duration(i)*time.Hour))
		}
		Advance(time.Second)
		require.NoError(t, k.Set("0", time.Hour)) // both running and pending

		var got []string
		for key := range k.Keys() {
			got = append(got, key)
			assert.True(t, k.Stop(key))
			require.NoError(t, k.Set(key, time.Hour))
		}
		assert.ElementsMatch(t, want, got)
		for range k.Keys() {
			break
		}
		assert.Equal(t, n, k.Len(), "leaving the loop early holds no lock")
	})
}
