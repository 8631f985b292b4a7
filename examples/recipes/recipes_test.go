package recipes

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/cron"
	"github.com/scheduler/scheduler/tests/testkit"
)

// quiet returns a scheduler that logs nothing, and is closed with its bubble.
func quiet(t *testing.T, workers int) *scheduler.Scheduler {
	s := testkit.Must(scheduler.New(workers, scheduler.WithLogger(slog.New(slog.DiscardHandler))))
	t.Cleanup(func() { s.Close() })
	return s
}

// missedProbes probes 1,000 targets, of which a tenth are dead, every 10 seconds.
// It closes s, and returns the share of the healthy targets' probes that did not happen.
func missedProbes(s *scheduler.Scheduler) float64 {
	const targets, period, rounds = 1000, 10 * time.Second, 20
	var made atomic.Int64
	for i := range targets {
		probe := func(context.Context) error {
			made.Add(1)
			time.Sleep(50 * time.Millisecond)
			return nil
		}
		if i%10 == 0 {
			probe = testkit.Sleeps(5 * time.Second)
		}
		testkit.Must(s.ScheduleAtFixedRate(period*time.Duration(i)/targets, period, probe, scheduler.OnMissed(scheduler.Coalesce)))
	}
	time.Sleep(rounds*period - time.Millisecond)
	s.Close()
	return 1 - float64(made.Load())/(rounds*targets*9/10)
}

func TestPoolMissesProbesUnlessItIsSizedForTheDeadTargets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.InDelta(t, 0.7, missedProbes(quiet(t, 16)), 0.02)
		assert.Zero(t, missedProbes(quiet(t, 55)))

		s, err := scheduler.New(math.MaxInt, scheduler.WithIdleTimeout(time.Minute))
		require.NoError(t, err)
		assert.Zero(t, missedProbes(s))
	})
}

func TestOneBeatFollowsAStallInPlaceOf600(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const stall = 10 * time.Minute
		end := time.Now().Add(stall)
		heartbeat := func(context.Context) error {
			time.Sleep(time.Until(end))
			return nil
		}
		beats, err := scheduler.New(1)
		require.NoError(t, err)
		_, err = beats.ScheduleAtFixedRate(0, time.Second, heartbeat, scheduler.OnMissed(scheduler.Coalesce))
		require.NoError(t, err)
		defer beats.Close()
		plain := testkit.Must(quiet(t, 1).ScheduleAtFixedRate(0, time.Second, heartbeat))

		time.Sleep(stall)
		synctest.Wait()
		assert.EqualValues(t, 1+1, beats.Stats().Runs)
		assert.Equal(t, 1+600, plain.Info().Runs)
	})
}

func setJob(s *scheduler.Scheduler, tasks map[string]*scheduler.Task, name, spec string, job scheduler.Func) error {
	trigger, err := cron.Parse(spec, time.UTC)
	if err != nil {
		return fmt.Errorf("job %s: %w", name, err) // the job keeps its old schedule
	}
	if task := tasks[name]; task != nil {
		return task.SetTrigger(trigger)
	}
	task, err := s.ScheduleOn(trigger, job, scheduler.Name(name))
	if err != nil {
		return fmt.Errorf("job %s: %w", name, err)
	}
	tasks[name] = task
	return nil
}

func TestJobFollowsItsConfigAndRunsOnRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // the bubble's clock starts at midnight UTC
		s, tasks := quiet(t, 4), map[string]*scheduler.Task{}
		var starts []string
		job := func(context.Context) error {
			starts = append(starts, time.Now().UTC().Format("15:04"))
			time.Sleep(10 * time.Minute)
			return nil
		}
		require.NoError(t, setJob(s, tasks, "report", "0 * * * *", job))
		time.Sleep(65 * time.Minute)
		require.NoError(t, setJob(s, tasks, "report", "30 * * * *", job))
		assert.ErrorContains(t, setJob(s, tasks, "report", "61 * * * *", job), "job report")
		assert.ErrorContains(t, setJob(s, tasks, "misspelt", "@daily", nil), "job misspelt")
		assert.NotContains(t, tasks, "misspelt")
		time.Sleep(30 * time.Minute)
		assert.True(t, tasks["report"].Reset(0)) // at 01:35, during a run
		time.Sleep(90 * time.Minute)

		require.NoError(t, s.ShutdownWithin(time.Second))
		assert.Equal(t, []string{"01:00", "01:30", "01:40", "02:30"}, starts)
	})
}

func TestSettingAnUnchangedSpecDropsARunThatIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, tasks := quiet(t, 1), map[string]*scheduler.Task{}
		testkit.Must(s.Submit(testkit.Sleeps(70 * time.Minute)))
		for range 2 {
			require.NoError(t, setJob(s, tasks, "backup", "0 1 * * *", testkit.Nop))
			time.Sleep(65 * time.Minute)
		}
		assert.Zero(t, tasks["backup"].Info().Runs)
	})
}

func TestReservedTasksKeepTheRateAndHoldNoWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, limiter, began := quiet(t, 1), rate.NewLimiter(2, 1), time.Now()
		var sent []time.Duration
		send := func(context.Context) error {
			sent = append(sent, time.Since(began))
			return nil
		}
		for range 3 {
			var err error
			reservation := limiter.Reserve() // a *rate.Limiter from golang.org/x/time/rate
			if _, err = s.Schedule(reservation.Delay(), send); err != nil {
				reservation.Cancel()
			}
			require.NoError(t, err)
		}
		synctest.Wait()
		assert.Zero(t, s.Stats().Running)
		require.NoError(t, s.ShutdownWithin(time.Minute))
		assert.Equal(t, []time.Duration{0, 500 * time.Millisecond, time.Second}, sent)
	})
}

func saveTimers(s *scheduler.Scheduler, saved map[string]time.Time) (err error) {
	tasks := s.Tasks()
	err = s.ShutdownWithin(15 * time.Second)
	for _, task := range tasks {
		cutOff := errors.Is(task.Err(), scheduler.ErrShutdown) || task.State() == scheduler.Running
		if key, ok := task.Key().(string); ok && cutOff {
			saved[key] = task.Info().Next // then write the map to a file
		}
	}
	return err
}

func TestTimersThatAShutdownCutsOffRunAfterTheRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, began := quiet(t, 4), time.Now()
		reminders := testkit.Must(scheduler.NewKeyed(s, func(ctx context.Context, key string) error {
			switch key {
			case "interrupted":
				return testkit.UntilCanceled(ctx)
			case "stuck":
				time.Sleep(30 * time.Second)
			case "to be retried":
				return testkit.ErrBoom
			}
			return nil
		}, scheduler.Retry(func(int, error) (time.Duration, bool) { return 10 * time.Minute, true })))
		for _, key := range []string{"done in time", "interrupted", "stuck", "to be retried"} {
			require.NoError(t, reminders.Set(key, time.Second))
		}
		require.NoError(t, reminders.Set("due while down", 30*time.Second))
		require.NoError(t, reminders.Set("due later", time.Hour))

		saved := map[string]time.Time{}
		assert.ErrorIs(t, saveTimers(s, saved), context.DeadlineExceeded)
		time.Sleep(time.Minute - time.Since(began))

		s = quiet(t, 1)
		ran := map[string]time.Duration{}
		reminders = testkit.Must(scheduler.NewKeyed(s, func(_ context.Context, key string) error {
			ran[key] = time.Since(began)
			return nil
		}))
		for key, due := range saved {
			require.NoError(t, reminders.Set(key, time.Until(due)))
		}
		require.NoError(t, s.Shutdown(t.Context()))
		assert.Equal(t, map[string]time.Duration{
			"interrupted":    time.Minute,
			"stuck":          time.Minute,
			"due while down": time.Minute,
			"to be retried":  10*time.Minute + time.Second,
			"due later":      time.Hour,
		}, ran)
	})
}

func TestDayOfBackupsRunsInVirtualTime(t *testing.T) {
	backup := testkit.Nop
	synctest.Test(t, func(t *testing.T) {
		s, _ := scheduler.New(1)
		defer s.Close()
		_, _ = s.ScheduleAtFixedRate(time.Hour, time.Hour, backup)
		time.Sleep(24 * time.Hour)
		synctest.Wait() // lets the run that is due at this instant finish
		assert.EqualValues(t, 24, s.Stats().Runs)
	})
}
