package tests

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

func cpuTime(t *testing.T) time.Duration {
	t.Helper()
	var now unix.Timespec
	require.NoError(t, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now))
	return time.Duration(now.Nano())
}

// costOfRetiring returns the processor time for each of n idle workers to time out.
func costOfRetiring(t *testing.T, n int) (cost time.Duration) {
	t.Helper()
	Bubble(t, n, func(t *testing.T, f *Fixture) {
		for i := range n {
			Must(f.Submit(Sleeps(time.Second + time.Duration(i))))
		}
		Advance(2 * time.Second)
		runtime.GC()
		goroutines, before := runtime.NumGoroutine(), cpuTime(t)
		Advance(time.Minute)
		cost = (cpuTime(t) - before) / time.Duration(n)
		require.InDelta(t, n, goroutines-runtime.NumGoroutine(), 10)
	}, scheduler.WithIdleTimeout(time.Minute))
	return cost
}

// This compares two sizes on one machine, by processor time, so neither a slow
// machine nor a busy one fails it. A search among the workers does.
func TestRetiringAWorkerCostsAboutTheSameInAHugePool(t *testing.T) {
	if testing.Short() || underRaceDetector() {
		t.Skip("it starts 100,000 goroutines")
	}
	if passesInChild(t) { // the runtime never frees a goroutine, which would slow every later test
		return
	}
	var costs [][2]time.Duration
	for range 3 {
		small, huge := costOfRetiring(t, 5000), costOfRetiring(t, 100_000)
		if huge < 4*small {
			t.Log(small, huge)
			return
		}
		costs = append(costs, [2]time.Duration{small, huge})
	}
	t.Errorf("the cost for each of 5,000 and of 100,000 workers: %v", costs)
}
