package tests

import (
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/scheduler/scheduler"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	ms     = time.Millisecond
	oneDay = 24 * time.Hour

	// thousands is enough tasks for a walk over them to give up its locks many times.
	thousands = 8192

	// The full names of functions start with these.
	inTests = "github.com/scheduler/scheduler/tests."
	inKit   = "github.com/scheduler/scheduler/tests/testkit."
)

// stopOnErrorByDefault makes a failure end a periodic task, as it ends a one-shot.
var stopOnErrorByDefault = scheduler.WithTaskDefaults(scheduler.StopOnError())

// retryUpTo allows so many attempts in all, d apart.
func retryUpTo(attempts int, d time.Duration) scheduler.TaskOption {
	return scheduler.Retry(func(attempt int, _ error) (time.Duration, bool) { return d, attempt < attempts })
}

// goroutinesStarted returns how many goroutines the process has started so far.
func goroutinesStarted() uint64 {
	sample := []metrics.Sample{{Name: "/sched/goroutines-created:goroutines"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// underRaceDetector reports whether the tests were built with -race.
func underRaceDetector() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
