package tests

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

func TestOutcomeFunctionAgreesWithTheScheduler(t *testing.T) {
	results := map[string]scheduler.Func{
		"nil":                 Nop,
		"an error":            Fail,
		"ErrFinished":         FailsAfter(0, scheduler.ErrFinished),
		"ErrFinished wrapped": FailsAfter(0, fmt.Errorf("job: %w", scheduler.ErrFinished)),
		"ErrFinished joined":  FailsAfter(0, errors.Join(scheduler.ErrFinished, ErrBoom)),
		"context.Canceled":    FailsAfter(0, context.Canceled),
		"its context's error": func(ctx context.Context) error { return ctx.Err() },
		"its context's cause": context.Cause,
	}
	for name, result := range results {
		for _, meanwhile := range []string{"nothing", "Cancel", "ShutdownNow", "CancelWith", "Timeout"} {
			t.Run(name+"/"+meanwhile, func(t *testing.T) {
				Bubble(t, 1, func(t *testing.T, f *Fixture) {
					group, cancel := context.WithCancelCause(t.Context())
					defer cancel(nil)
					var said []scheduler.State
					task := Must(f.Submit(func(ctx context.Context) error {
						derived, stop := context.WithCancel(context.WithValue(ctx, tenantKey{}, "acme"))
						defer stop()
						time.Sleep(2 * time.Second)
						err := result(ctx)
						said = []scheduler.State{scheduler.Outcome(ctx, err), scheduler.Outcome(derived, err)}
						return err
					}, scheduler.CancelWith(group), scheduler.Timeout(map[string]time.Duration{"Timeout": time.Second}[meanwhile])))
					synctest.Wait()
					switch meanwhile {
					case "Cancel":
						task.Cancel()
					case "ShutdownNow":
						f.ShutdownNow()
					case "CancelWith":
						cancel(io.EOF)
					}
					<-task.Done()
					assert.Equal(t, []scheduler.State{task.State(), task.State()}, said)
				})
			})
		}
	}
}

// openFeed returns a feed that is closed before its scheduler.
func openFeed(t *testing.T, f *Fixture) *scheduler.Feed {
	t.Helper()
	feed := Must(f.NewFeed())
	t.Cleanup(feed.Close)
	return feed
}

func TestFeedHoldsUpTerminationUntilItIsClosed(t *testing.T) {
	for name, end := range waysToEnd {
		t.Run(name, func(t *testing.T) {
			Bubble(t, 1, func(t *testing.T, f *Fixture) {
				first, second := openFeed(t, f), openFeed(t, f)
				assert.False(t, HasClosed(first.Draining()))
				go func() { assert.NoError(t, end(f.Scheduler)) }()
				<-first.Draining()
				<-second.Draining()
				assert.ErrorIs(t, refusalBy(t)(f.NewFeed()), scheduler.ErrShutdown)
				assert.ErrorIs(t, refusalBy(t)(first.Run(scheduler.Slot{Time: f.Start}, Nop)), scheduler.ErrShutdown)

				first.Close()
				first.Close()
				Advance(time.Hour)
				assert.False(t, HasClosed(f.Done()))
				second.Close()
				synctest.Wait()
				assert.True(t, HasClosed(f.Done()))
			})
		})
	}
}

func TestFeedThatStaysOpenDoesNotHoldShutdownWithinPastItsGrace(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		feed := openFeed(t, f)
		assert.NoError(t, f.ShutdownWithin(time.Second))
		assert.Equal(t, time.Second, f.Elapsed())
		assert.True(t, HasClosed(feed.Draining()))
	})
}

func TestFeedRunsASlotNowAndTellsTheRunItsTime(t *testing.T) {
	var events Record[string]
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		feed := openFeed(t, f)
		OccupyWorker(f, 10*ms)
		Must(f.Submit(Sleeps(5 * ms))) // an old slot does not jump the queue
		slot := f.Start.Add(-time.Hour).In(time.FixedZone("odd", 1234))
		fn, log := logRuns(f, atFirst(Fail))
		task := Must(feed.Run(scheduler.Slot{Time: slot, Missed: 3}, fn, scheduler.Name("report"), retryEvery(ms),
			scheduler.Jitter(time.Hour), scheduler.StartWithin(ms), scheduler.OnMissed(scheduler.Skip), scheduler.MaxRuns(5), scheduler.ContinueOnError()))
		assert.False(t, task.IsPeriodic())
		assert.NoError(t, task.Wait(t.Context()))

		require.Equal(t, Millis(15, 16), log.starts.All())
		for _, run := range log.runs.All() {
			assert.Equal(t, slot, run.Scheduled)
		}
		assert.WithinDuration(t, slot, log.runs.All()[0].Due, 0)
		assert.Equal(t, 16*ms, log.runs.All()[1].Due.Sub(f.Start))
		assert.Equal(t, 3, log.missed()[0])
		assert.Len(t, events.All(), 2*4, "the hook wraps each attempt")
		assert.Zero(t, f.Stats().Missed)
		feed.Miss(3)
		assert.EqualValues(t, 3, f.Stats().Missed)
	}, scheduler.WithDecorateTask(traces(&events, "hook")))
}

func TestFeedHearsOnceOfEachAcceptedTasksEndUnderNoLock(t *testing.T) {
	for name, c := range map[string]struct {
		fn   scheduler.Func
		end  func(*Fixture, *scheduler.Task)
		want scheduler.State
	}{
		"success":     {Nop, func(*Fixture, *scheduler.Task) { Advance(time.Second) }, scheduler.Succeeded},
		"failure":     {Fail, func(*Fixture, *scheduler.Task) { Advance(time.Second) }, scheduler.Failed},
		"Goexit":      {exitsGoroutine, func(*Fixture, *scheduler.Task) { Advance(time.Second) }, scheduler.Failed},
		"Stop":        {Nop, func(_ *Fixture, task *scheduler.Task) { task.Stop() }, scheduler.Canceled},
		"Cancel":      {UntilCanceled, func(_ *Fixture, task *scheduler.Task) { Advance(time.Second); task.Cancel() }, scheduler.Canceled},
		"ShutdownNow": {Nop, func(f *Fixture, _ *scheduler.Task) { f.ShutdownNow() }, scheduler.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			Bubble(t, 1, func(t *testing.T, f *Fixture) {
				var ended Record[scheduler.State]
				slot := scheduler.Slot{Time: f.Start, Ended: func(task *scheduler.Task) {
					f.Tasks()
					assert.False(t, task.Stop())
					ended.Add(task.State())
				}}
				feed := openFeed(t, f)
				OccupyWorker(f, ms)
				task := Must(feed.Run(slot, c.fn, retryUpTo(2, ms)))
				assert.ErrorIs(t, refusalBy(t)(feed.Run(slot, Nop)), scheduler.ErrFull)
				assert.ErrorIs(t, refusalBy(t)(feed.Run(slot, nil)), scheduler.ErrInvalid)
				assert.Empty(t, ended.All())
				c.end(f, task)
				Advance(time.Second)
				assert.Equal(t, []scheduler.State{c.want}, ended.All())
			}, scheduler.WithMaxTasks(2), scheduler.WithDecorateTask(onEachTask(func(*scheduler.Task) {})))
		})
	}
}

func TestFeedHearsOfATaskThatEndsBeforeItIsQueued(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		over, cancel := context.WithCancel(t.Context())
		cancel()
		for _, opt := range []scheduler.TaskOption{scheduler.CancelWith(over), scheduler.Name("vetoed")} {
			var ended Record[*scheduler.Task]
			task := Must(openFeed(t, f).Run(scheduler.Slot{Time: f.Start, Ended: ended.Add}, Nop, opt))
			synctest.Wait()
			AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled)
			AssertSameTasks(t, []*scheduler.Task{task}, ended.All())
		}
	}, scheduler.WithDecorateTask(onEachTask(func(task *scheduler.Task) {
		if task.Name() == "vetoed" {
			task.Stop()
		}
	})))
}

func TestFeedSettingsAreWhatTheDefaultsAndOptionsComeTo(t *testing.T) {
	assert.Equal(t, scheduler.Settings{OnMissed: scheduler.Coalesce}, Must(openFeed(t, NewFixture(t, 1)).Settings()))

	feed := openFeed(t, NewFixture(t, 1, scheduler.WithTaskDefaults(scheduler.Name("default"), scheduler.Timeout(ms), scheduler.MaxRuns(7), scheduler.StopOnError())))
	assert.Equal(t, scheduler.Settings{Name: "default", OnMissed: scheduler.Coalesce, Timeout: ms, MaxRuns: 7, StopOnError: true}, Must(feed.Settings()))
	assert.Equal(t,
		scheduler.Settings{Name: "own", OnMissed: scheduler.CatchUp, Timeout: ms, Jitter: 2 * ms, StartWithin: 3 * ms, CancelWith: t.Context()},
		Must(feed.Settings(scheduler.Name("own"), scheduler.OnMissed(scheduler.CatchUp), scheduler.Jitter(2*ms), scheduler.StartWithin(3*ms), scheduler.MaxRuns(0), scheduler.ContinueOnError(), scheduler.CancelWith(t.Context()))))
	for _, bad := range []scheduler.TaskOption{nil, scheduler.Timeout(-1)} {
		assert.ErrorIs(t, errorOf(feed.Settings(bad)), scheduler.ErrInvalid)
		assert.ErrorIs(t, errorOf(feed.Run(scheduler.Slot{Time: time.Now()}, Nop, bad)), scheduler.ErrInvalid)
	}
}

func TestFeedReportsToTheHandlerEvenAfterAShutdown(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		feed := openFeed(t, f)
		for reports := 1; reports <= 2; reports++ {
			feed.Report("nightly", ErrBoom)
			require.Len(t, f.Failures.All(), reports)
			failure := f.Failures.All()[reports-1]
			assert.Equal(t, ErrBoom, failure.Err)
			assert.Equal(t, "nightly", failure.Task.Name())
			AssertOutcome(t, failure.Task, scheduler.Failed, ErrBoom)
			feed.Close()
			require.NoError(t, f.Close())
		}
	})
}

func TestFeedLogsWhereItsSchedulerDoes(t *testing.T) {
	book := new(logBook)
	use := func(s *scheduler.Scheduler) {
		feed := Must(s.NewFeed())
		defer feed.Close()
		feed.Logger().Info("claimed")
		feed.Report("nightly", ErrBoom)
	}
	assert.Len(t, defaultLog(t, use), 2)
	assert.Empty(t, defaultLog(t, use, book.option()))
	require.Len(t, book.lines.All(), 2)
	assert.Contains(t, book.lines.All()[1], "task=nightly")
}

func TestResetIsFalseForTheTaskOfAReport(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		feed := Must(f.NewFeed())
		defer feed.Close()
		feed.Report("job", ErrBoom)
		task := f.Failures.All()[0].Task
		assert.Equal(t, scheduler.Failed, task.State())
		assert.False(t, task.Reset(time.Second))
	})
}

func TestPoolKeepsItsSizeIfEndedCallsGoexit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := Must(scheduler.New(1))
		feed := Must(s.NewFeed())
		Must(feed.Run(scheduler.Slot{Time: time.Now(), Ended: func(*scheduler.Task) { runtime.Goexit() }}, Nop))
		feed.Close()
		synctest.Wait()
		next := Must(s.Submit(Nop))
		synctest.Wait()
		assert.Equal(t, scheduler.Succeeded, next.State())
		s.ShutdownNow()
		synctest.Wait()
		assert.True(t, HasClosed(s.Done()))
	})
}
