package tests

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

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

const childTestVariable = "SCHEDULER_CHILD_TEST"

// childProcess returns a command that runs the calling test in a process of its
// own, or nil if this is that process.
func childProcess(t *testing.T) *exec.Cmd {
	t.Helper()
	if os.Getenv(childTestVariable) == t.Name() {
		return nil
	}
	cmd := exec.CommandContext(t.Context(), Must(os.Executable()), "-test.run=^"+t.Name()+"$", "-test.timeout=1m", "-test.v")
	// The race detector would otherwise sleep for a second on exit.
	cmd.Env = append(os.Environ(), childTestVariable+"="+t.Name(), "GORACE=atexit_sleep_ms=0")
	return cmd
}

// assertPoolIntact checks that an idle pool has its size, no more and no less.
func assertPoolIntact(t *testing.T, f *Fixture, workers int) {
	t.Helper()
	ScheduleMany(f, workers+1, 0, UntilCanceled)
	assert.Equal(t, workers, goroutinesInBubble())
	assert.Equal(t, workers, f.Stats().Running)
}

func TestPoolKeepsItsSizeAndOtherTasksTheirTimeThroughFaults(t *testing.T) {
	faultyDecorator := func(fault scheduler.Func) scheduler.Option {
		return scheduler.WithDecorateTask(func(task *scheduler.Task, next scheduler.Func) scheduler.Func {
			if task.Name() == "faulty" {
				return fault
			}
			return next
		})
	}
	exitingHandler := scheduler.WithErrorHandler(func(context.Context, scheduler.Failure) { runtime.Goexit() })
	for name, c := range map[string]struct {
		fn   scheduler.Func
		opts []scheduler.Option
	}{
		"panic in a task":       {fn: panicsWith("ouch")},
		"Goexit in a task":      {fn: exitsGoroutine},
		"panic in a decorator":  {Nop, []scheduler.Option{faultyDecorator(panicsWith("ouch"))}},
		"Goexit in a decorator": {Nop, []scheduler.Option{faultyDecorator(exitsGoroutine)}},
		"Goexit in the handler": {Fail, []scheduler.Option{exitingHandler}},
		"Goexit in both":        {exitsGoroutine, []scheduler.Option{exitingHandler}},
		"panic during a Goexit": {fn: func(ctx context.Context) error {
			defer panic("ouch")
			return exitsGoroutine(ctx)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			AloneAndCrowded(t, 2, func(t *testing.T, f *Fixture) {
				var faulty []*scheduler.Task
				for i := range 6 {
					faulty = append(faulty, Must(f.Schedule(time.Duration(i/2)*time.Second, c.fn, scheduler.Name("faulty"))))
				}
				survivor := Must(f.ScheduleAtFixedRate(0, time.Second, c.fn, scheduler.Name("faulty"), scheduler.ContinueOnError()))
				heartbeat, beats := f.Timed(Nop)
				Must(f.ScheduleAtFixedRate(0, time.Second, heartbeat))
				Advance(3 * time.Second)

				assert.Equal(t, AtSeconds(0, 1, 2, 3), beats.All())
				for _, task := range faulty {
					assert.Equal(t, scheduler.Failed, task.State())
					assert.Error(t, task.Wait(t.Context()))
				}
				AssertUnfinished(t, survivor, scheduler.Pending)
				assert.EqualValues(t, 6+4, f.Stats().Failures)
				assertPoolIntact(t, f, 2)
			}, c.opts...)
		})
	}
}

func TestGoexitInTheHandlerKeepsTheTasksErrorAndIsNotReported(t *testing.T) {
	var reports Record[error]
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		assert.Equal(t, ErrBoom, Must(f.Submit(Fail)).Wait(t.Context()))
		assert.Equal(t, []error{ErrBoom}, reports.All())
	}, scheduler.WithErrorHandler(func(_ context.Context, f scheduler.Failure) {
		reports.Add(f.Err)
		runtime.Goexit()
	}))
}

func TestFaultInTheLastRunOfADrainStillEndsIt(t *testing.T) {
	for _, fault := range []scheduler.Func{panicsWith("ouch"), exitsGoroutine} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			task := Must(f.Schedule(time.Second, fault))
			require.NoError(t, f.Shutdown(t.Context()))
			assert.Equal(t, scheduler.Failed, task.State())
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
			var seen *scheduler.Task
			Bubble(t, 2, func(t *testing.T, f *Fixture) {
				recovered := make(chan any)
				go func() {
					defer func() { recovered <- recover() }()
					_, err := f.Submit(Nop, scheduler.Name("faulty"))
					t.Errorf("Submit returned %v", err)
				}()
				assert.Equal(t, c.recovered, <-recovered)
				AssertOutcome(t, seen, scheduler.Canceled, scheduler.ErrCanceled)
				assert.Equal(t, scheduler.Stats{Workers: 2}, f.Stats())
				assertPoolIntact(t, f, 2)
			}, scheduler.WithDecorateTask(onEachTask(func(task *scheduler.Task) {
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
	f := NewFixture(t, 1, scheduler.WithErrorHandler(func(context.Context, scheduler.Failure) { panic("the handler broke") }))
	<-Must(f.Submit(Fail)).Done()
}

func TestTaskThatNeverReturnsCostsOneWorkerAndHoldsUpOnlyTermination(t *testing.T) {
	AloneAndCrowded(t, 2, func(t *testing.T, f *Fixture) {
		release := make(chan struct{})
		defer close(release)
		stuck := Must(f.ScheduleAtFixedRate(0, time.Second, func(context.Context) error {
			<-release
			return nil
		}))
		fn, beats := f.Timed(Nop)
		heartbeat := Must(f.ScheduleAtFixedRate(0, time.Second, fn))
		Advance(3 * time.Second)
		assert.Equal(t, AtSeconds(0, 1, 2, 3), beats.All())

		assert.True(t, stuck.Cancel())
		f.ShutdownNow()
		AssertOutcome(t, heartbeat, scheduler.Canceled, scheduler.ErrShutdown)
		ctx, cancel := context.WithTimeout(t.Context(), oneDay)
		defer cancel()
		assert.Equal(t, context.DeadlineExceeded, f.Shutdown(ctx))
		AssertUnfinished(t, stuck, scheduler.Running)
		AssertSameTasks(t, []*scheduler.Task{stuck}, f.Tasks())
		assert.Equal(t, 1, goroutinesInBubble())
	})
}

func TestLongStallLosesNothingAndStarvesNoTask(t *testing.T) {
	const period, stall = time.Hour, 365 * time.Hour
	FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
		OccupyWorker(f, stall)
		var order Record[int]
		var rateRuns atomic.Int32
		Must(f.ScheduleAtFixedRate(time.Second, period, func(context.Context) error {
			if rateRuns.Add(1) == 2 {
				assert.Len(t, order.All(), n, "one-shots that ran before the first make-up run")
			}
			return nil
		}))
		fn, delayStarts := f.Timed(Nop)
		Must(f.ScheduleWithFixedDelay(period, period, fn))
		for i := n; i > 0; i-- {
			Must(f.Schedule(stall/time.Duration(n)*time.Duration(i), AppendsTo(&order, i)))
		}
		Advance(stall - 1)
		assert.Equal(t, stall-1-time.Second, f.Stats().Lag)

		Advance(1)
		assert.EqualValues(t, 365, rateRuns.Load())
		assert.IsIncreasing(t, order.All())
		Advance(period)
		assert.EqualValues(t, 366, rateRuns.Load())
		assert.Equal(t, []time.Duration{stall, stall + period}, delayStarts.All())
	})
}
