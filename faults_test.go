package scheduler

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	aYear = 365 * 24 * time.Hour

	childTestVariable = "SCHEDULER_CHILD_TEST"
)

// childProcess returns a command that runs the calling test in a process of its
// own, or nil if this is that process.
func childProcess(t *testing.T) *exec.Cmd {
	t.Helper()
	if os.Getenv(childTestVariable) == t.Name() {
		return nil
	}
	cmd := exec.CommandContext(t.Context(), must(os.Executable()), "-test.run=^"+t.Name()+"$", "-test.timeout=1m", "-test.v")
	// The race detector would otherwise sleep for a second on exit.
	cmd.Env = append(os.Environ(), childTestVariable+"="+t.Name(), "GORACE=atexit_sleep_ms=0")
	return cmd
}

// assertPoolIntact checks that an idle pool has its size, no more and no less.
func assertPoolIntact(t *testing.T, f *fixture, workers int) {
	t.Helper()
	scheduleMany(f, workers+1, 0, untilCanceled)
	assert.Equal(t, workers, goroutinesInBubble())
	assert.Equal(t, workers, f.Stats().Running)
}

func TestPoolKeepsItsSizeAndOtherTasksTheirTimeThroughFaults(t *testing.T) {
	faultyDecorator := func(fault Func) Option {
		return WithDecorateTask(func(task *Task, next Func) Func {
			if task.Name() == "faulty" {
				return fault
			}
			return next
		})
	}
	exitingHandler := WithErrorHandler(func(context.Context, Failure) { runtime.Goexit() })
	for name, c := range map[string]struct {
		fn   Func
		opts []Option
	}{
		"panic in a task":       {fn: panicsWith("ouch")},
		"Goexit in a task":      {fn: exitsGoroutine},
		"panic in a decorator":  {nop, []Option{faultyDecorator(panicsWith("ouch"))}},
		"Goexit in a decorator": {nop, []Option{faultyDecorator(exitsGoroutine)}},
		"Goexit in the handler": {fail, []Option{exitingHandler}},
		"Goexit in both":        {exitsGoroutine, []Option{exitingHandler}},
		"panic during a Goexit": {fn: func(ctx context.Context) error {
			defer panic("ouch")
			return exitsGoroutine(ctx)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			aloneAndCrowded(t, 2, func(t *testing.T, f *fixture) {
				var faulty []*Task
				for i := range 6 {
					faulty = append(faulty, must(f.Schedule(time.Duration(i/2)*time.Second, c.fn, Name("faulty"))))
				}
				survivor := must(f.ScheduleAtFixedRate(0, time.Second, c.fn, Name("faulty"), ContinueOnError()))
				heartbeat, beats := f.timed(nop)
				must(f.ScheduleAtFixedRate(0, time.Second, heartbeat))
				advance(3 * time.Second)

				assert.Equal(t, atSeconds(0, 1, 2, 3), beats.all())
				for _, task := range faulty {
					assert.Equal(t, Failed, task.State())
					assert.Error(t, task.Wait(t.Context()))
				}
				assertUnfinished(t, survivor, Pending)
				assert.EqualValues(t, 6+4, f.Stats().Failures)
				assertPoolIntact(t, f, 2)
			}, c.opts...)
		})
	}
}

func TestGoexitInTheHandlerKeepsTheTasksErrorAndIsNotReported(t *testing.T) {
	var reports record[error]
	bubble(t, 1, func(t *testing.T, f *fixture) {
		assert.Equal(t, errBoom, must(f.Submit(fail)).Wait(t.Context()))
		assert.Equal(t, []error{errBoom}, reports.all())
	}, WithErrorHandler(func(_ context.Context, f Failure) {
		reports.add(f.Err)
		runtime.Goexit()
	}))
}

func TestFaultInTheLastRunOfADrainStillEndsIt(t *testing.T) {
	for _, fault := range []Func{panicsWith("ouch"), exitsGoroutine} {
		bubble(t, 1, func(t *testing.T, f *fixture) {
			task := must(f.Schedule(time.Second, fault))
			require.NoError(t, f.Shutdown(t.Context()))
			assert.Equal(t, Failed, task.State())
			assert.Zero(t, goroutinesInBubble())
		})
	}
}

func TestFaultInAHookReachesTheCallerAndLeavesNoWaiterOrEntry(t *testing.T) {
	for name, c := range map[string]struct {
		fault     func()
		recovered any
	}{
		"panic":  {func() { panic("ouch") }, "ouch"},
		"Goexit": {runtime.Goexit, nil},
	} {
		t.Run(name, func(t *testing.T) {
			var seen *Task
			bubble(t, 2, func(t *testing.T, f *fixture) {
				recovered := make(chan any)
				go func() {
					defer func() { recovered <- recover() }()
					_, err := f.Submit(nop, Name("faulty"))
					t.Errorf("Submit returned %v", err)
				}()
				assert.Equal(t, c.recovered, <-recovered)
				assertOutcome(t, seen, Canceled, ErrCanceled)
				assert.Equal(t, Stats{Workers: 2}, f.Stats())
				assertPoolIntact(t, f, 2)
			}, WithDecorateTask(onEachTask(func(task *Task) {
				if task.Name() == "faulty" {
					seen = task
					c.fault()
				}
			})))
		})
	}
}

func TestPanicInTheHandlerCrashesTheProcess(t *testing.T) {
	if cmd := childProcess(t); cmd != nil {
		out, err := cmd.CombinedOutput()
		assert.ErrorAs(t, err, new(*exec.ExitError))
		assert.Contains(t, string(out), "panic: the handler broke")
		assert.Contains(t, string(out), "faults_test.go", "the trace shows the handler")
		return
	}
	f := newFixture(t, 1, WithErrorHandler(func(context.Context, Failure) { panic("the handler broke") }))
	<-must(f.Submit(fail)).Done()
}

func TestTaskThatNeverReturnsCostsOneWorkerAndHoldsUpOnlyTermination(t *testing.T) {
	aloneAndCrowded(t, 2, func(t *testing.T, f *fixture) {
		release := make(chan struct{})
		defer close(release)
		stuck := must(f.ScheduleAtFixedRate(0, time.Second, func(context.Context) error {
			<-release
			return nil
		}))
		fn, beats := f.timed(nop)
		heartbeat := must(f.ScheduleAtFixedRate(0, time.Second, fn))
		advance(3 * time.Second)
		assert.Equal(t, atSeconds(0, 1, 2, 3), beats.all())

		assert.True(t, stuck.Cancel())
		f.ShutdownNow()
		assertOutcome(t, heartbeat, Canceled, ErrShutdown)
		ctx, cancel := context.WithTimeout(t.Context(), aYear)
		defer cancel()
		assert.Equal(t, context.DeadlineExceeded, f.Shutdown(ctx))
		assertUnfinished(t, stuck, Running)
		assertSameTasks(t, []*Task{stuck}, f.Tasks())
		assert.Equal(t, 1, goroutinesInBubble())
	})
}

func TestStallOfAYearLosesNothingAndStarvesNoTask(t *testing.T) {
	const day = 24 * time.Hour
	fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
		occupyWorker(f, aYear)
		var order record[int]
		var rateRuns atomic.Int32
		must(f.ScheduleAtFixedRate(time.Second, day, func(context.Context) error {
			if rateRuns.Add(1) == 2 {
				assert.Len(t, order.all(), n, "one-shots that ran before the first make-up run")
			}
			return nil
		}))
		fn, delayStarts := f.timed(nop)
		must(f.ScheduleWithFixedDelay(day, day, fn))
		for i := n; i > 0; i-- {
			must(f.Schedule(aYear/time.Duration(n)*time.Duration(i), appendsTo(&order, i)))
		}
		advance(aYear - 1)
		assert.Equal(t, aYear-1-time.Second, f.Stats().Lag)

		advance(1)
		assert.EqualValues(t, 365, rateRuns.Load())
		assert.IsIncreasing(t, order.all())
		advance(day)
		assert.EqualValues(t, 366, rateRuns.Load())
		assert.Equal(t, []time.Duration{aYear, aYear + day}, delayStarts.all())
	})
}
