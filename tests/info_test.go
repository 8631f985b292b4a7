package tests

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/internal/probe"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

// An info is a TaskInfo with its times counted from the fixture's start. A zero time is 0.
type info struct {
	State                                  scheduler.State
	Next, Started                          time.Duration
	Attempt, Runs, Failures                int
	LastStarted, LastDuration, LastSuccess time.Duration
	LastErr                                error
}

func infoOf(f *Fixture, task *scheduler.Task) info {
	since := func(at time.Time) time.Duration {
		if at.IsZero() {
			return 0
		}
		return at.Sub(f.Start)
	}
	i := task.Info()
	return info{
		i.State, since(i.Next), since(i.Started), i.Attempt, i.Runs, i.Failures,
		since(i.LastStarted), i.LastDuration, since(i.LastSuccess), i.LastErr,
	}
}

func TestInfoFollowsAOneShotThroughItsAttempts(t *testing.T) {
	oneShotMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, _ := m.launch(f, 10*ms, atFirst(FailsAfter(2*ms, ErrBoom), Sleeps(2*ms)), retryEvery(5*ms))
		for _, step := range []struct {
			at   time.Duration
			want info
		}{
			{ms, info{State: scheduler.Pending, Next: 10 * ms, Attempt: 1}},
			{11 * ms, info{State: scheduler.Running, Started: 10 * ms, Attempt: 1}},
			{13 * ms, info{State: scheduler.Pending, Next: 17 * ms, Attempt: 2}},
			{18 * ms, info{State: scheduler.Running, Started: 17 * ms, Attempt: 2}},
			{20 * ms, info{State: scheduler.Succeeded}},
		} {
			Advance(step.at - f.Elapsed())
			assert.Equal(t, step.want, infoOf(f, task), "at %v", step.at)
		}
	})
}

func TestInfoKeepsAPeriodicTasksHistoryPastItsEnd(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, _ := m.launch(f, 100*ms, atFirst(FailsAfter(2*ms, ErrBoom), Sleeps(3*ms), FailsAfter(4*ms, ErrBoom)), retryUpTo(2, 5*ms))
		second, known := 200*ms, 200*ms // the second slot, and what is known of it during the first run
		if m.name == viaDelay.name {
			second, known = 210*ms, 0
		}
		for _, step := range []struct {
			at   time.Duration
			want info
		}{
			{ms, info{State: scheduler.Pending, Next: 100 * ms, Attempt: 1}},
			{101 * ms, info{State: scheduler.Running, Next: known, Started: 100 * ms, Attempt: 1}},
			{103 * ms, info{scheduler.Pending, 107 * ms, 0, 2, 1, 1, 100 * ms, 2 * ms, 0, ErrBoom}},
			{108 * ms, info{scheduler.Running, known, 107 * ms, 2, 1, 1, 100 * ms, 2 * ms, 0, ErrBoom}},
			{111 * ms, info{scheduler.Pending, second, 0, 1, 2, 1, 107 * ms, 3 * ms, 110 * ms, nil}},
			{second + 5*ms, info{scheduler.Pending, second + 9*ms, 0, 2, 3, 2, second, 4 * ms, 110 * ms, ErrBoom}},
		} {
			Advance(step.at - f.Elapsed())
			assert.Equal(t, step.want, infoOf(f, task), "at %v", step.at)
		}
		task.Stop()
		assert.Equal(t, info{scheduler.Canceled, 0, 0, 0, 3, 2, second, 4 * ms, 110 * ms, ErrBoom}, infoOf(f, task))
	})
}

func TestInfoIsOneSnapshotWhileATaskRuns(t *testing.T) {
	f := NewFixture(t, 2, scheduler.WithErrorHandler(func(context.Context, scheduler.Failure) {}))
	odd := false
	task := Must(f.ScheduleAtFixedRate(0, 1, func(context.Context) error {
		if odd = !odd; odd {
			return ErrBoom
		}
		return nil
	}, scheduler.MaxRuns(5000)))
	for !HasClosed(task.Done()) {
		i := task.Info()
		require.Equal(t, (i.Runs+1)/2, i.Failures)
		require.Equal(t, i.Runs%2 == 1, i.LastErr != nil)
		require.Equal(t, i.State == scheduler.Running, !i.Started.IsZero())
		require.Equal(t, i.State == scheduler.Succeeded, i.Attempt == 0)
	}
	assert.Equal(t, 5000, task.Info().Runs)
}

func expireSession(context.Context, string) error { return ErrBoom }

func TestInfoNamesATaskByItsOptionOrItsFunction(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		Must(f.Submit(UntilCanceled))
		Must(f.Schedule(time.Second, Nop))
		Must(scheduler.Call(f.Scheduler, 2*time.Second, failsToCount))
		require.NoError(t, Must(scheduler.NewKeyed(f.Scheduler, expireSession)).Set("a", 3*time.Second))
		Must(f.ScheduleAtFixedRate(4*time.Second, time.Second, Fail, scheduler.Timeout(time.Second)))
		named := Must(f.Schedule(5*time.Second, Nop, scheduler.Name("backup")))
		synctest.Wait()
		tasks := f.Tasks()
		assert.Equal(t, []string{inKit + "UntilCanceled", inKit + "Nop", inTests + "failsToCount", inTests + "expireSession", inKit + "Fail", "backup"},
			pluck(tasks, func(task *scheduler.Task) string { return task.Info().Name }))
		assert.Equal(t, []string{"", "", "", "", "", "backup"}, pluck(tasks, (*scheduler.Task).Name))
		named.Stop()
		assert.Equal(t, "backup", named.Info().Name)
	})
}

func TestInfoNeverNamesATaskAfterItsDecorator(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		assert.Equal(t, inKit+"Nop", Must(f.ScheduleOn(scheduler.Every(time.Hour), Nop)).Info().Name)
		assert.Contains(t, []string{"", inKit + "Nop"}, Must(f.Schedule(time.Hour, Nop)).Info().Name)
	}, scheduler.WithDecorateTask(traces(new(Record[string]), "hook")))
}

func TestInfoGivesExactlyTheSlotOfAWallClockTask(t *testing.T) {
	f := NewFixture(t, 1) // on the real clock, whose two readings drift apart
	zone := time.FixedZone("odd", 1234)
	nine := time.Date(time.Now().Year()+2, 1, 1, 9, 0, 0, 0, zone)
	tasks := []*scheduler.Task{Must(f.ScheduleAt(nine, Nop)), Must(f.ScheduleOn(nextFunc(func(time.Time) time.Time { return nine }), Nop))}
	for _, step := range []time.Duration{0, -33, time.Hour} {
		f.StepWall(step)
		for _, task := range tasks {
			assert.Equal(t, nine, task.Info().Next)
		}
	}
}

func TestInfoCountsJitterAndResetInNext(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, time.Hour, FailsAfter(0, scheduler.ErrFinished), scheduler.Jitter(time.Minute))
		moved, _ := m.launch(f, time.Hour, Nop)
		moved.Reset(oneDay)
		assert.Equal(t, oneDay, infoOf(f, moved).Next)
		next := infoOf(f, task).Next
		<-task.Done()
		assert.Equal(t, []time.Duration{next}, log.starts.All())
	})
}

func TestInfoHasNoNextWhereNoAttemptIsToCome(t *testing.T) {
	for name, c := range map[string]struct {
		makers makers
		due    time.Duration
		opt    scheduler.TaskOption
		then   func(*scheduler.Task) bool
	}{
		"due never":        {allMakers, time.Hour, scheduler.Name(""), func(task *scheduler.Task) bool { return task.Reset(Forever) }},
		"stopped":          {allMakers, time.Hour, scheduler.Name(""), (*scheduler.Task).Stop},
		"paused":           {allMakers, time.Hour, scheduler.Name(""), (*scheduler.Task).Pause},
		"stopped in a run": {periodicMakers, ms, scheduler.Name(""), (*scheduler.Task).Stop},
		"in its last run":  {periodicMakers, ms, scheduler.MaxRuns(1), (*scheduler.Task).IsPeriodic},
	} {
		t.Run(name, func(t *testing.T) {
			c.makers.each(t, func(t *testing.T, f *Fixture, m maker) {
				task, _ := m.launch(f, c.due, UntilCanceled, c.opt)
				Advance(ms)
				require.True(t, c.then(task))
				assert.Zero(t, task.Info().Next)
			})
		})
	}
}

func TestInfoOfARunningTaskShowsTheTimeThatResetGaveIt(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, _ := m.launch(f, 10*ms, UntilCanceled)
		Advance(11 * ms)
		task.Reset(30 * ms)
		assert.Equal(t, 41*ms, infoOf(f, task).Next)
	})
}

func TestInfoTellsWhenATaskThatAShutdownCanceledWouldHaveBeenDue(t *testing.T) {
	ways := maps.Clone(waysToEnd)
	ways["ShutdownWithin"] = func(s *scheduler.Scheduler) error { return s.ShutdownWithin(time.Second) }
	for name, end := range ways {
		t.Run(name, func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
				task, _ := m.launch(f, time.Hour, Nop)
				Advance(time.Minute)
				require.NoError(t, end(f.Scheduler))
				Advance(time.Minute)
				assert.Equal(t, info{State: scheduler.Canceled, Next: time.Hour}, infoOf(f, task))
			}, strictPolicy)
		})
	}
}

func TestTimersCanBeSavedAtShutdownAndSetAgain(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		var expired Record[string]
		expire := func(_ context.Context, key string) error {
			expired.Add(fmt.Sprint(key, "@", f.Elapsed()))
			return nil
		}
		k := Must(scheduler.NewKeyed(f.Scheduler, expire))
		require.NoError(t, errors.Join(k.Set("a", time.Hour), k.Set("b", time.Hour), k.Set("a", 2*time.Hour)))
		saved := f.ShutdownNow()
		Advance(time.Minute)
		k = Must(scheduler.NewKeyed(NewFixture(t, 1).Scheduler, expire))
		for _, task := range saved {
			require.NoError(t, k.Set(task.Key().(string), time.Until(task.Info().Next)))
		}
		Advance(oneDay)
		assert.Equal(t, []string{"b@1h0m0s", "a@2h0m0s"}, expired.All())
	})
}

func TestKeyIsNilUnlessAKeyedMadeTheTaskAndOutlivesIt(t *testing.T) {
	var hooked Record[any]
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		want := map[string]any{viaKey.name: "key"}[m.name]
		task, _ := m.launch(f, ms, FailsAfter(0, scheduler.ErrFinished))
		assert.Equal(t, want, task.Key())
		assert.Equal(t, want, hooked.All()[len(hooked.All())-1], "in a hook")
		<-task.Done()
		assert.Equal(t, want, task.Key())
	}, scheduler.WithDecorateTask(onEachTask(func(task *scheduler.Task) { hooked.Add(task.Key()) })))
}

func TestRunningTasksListsTheLongestRunningFirst(t *testing.T) {
	AloneAndCrowded(t, 4, func(t *testing.T, f *Fixture) {
		assert.Empty(t, f.RunningTasks())
		OccupyWorker(f, 3*time.Second) // its worker takes the newest run
		third, second := Must(f.Schedule(3*time.Second, UntilCanceled)), Must(f.ScheduleOn(scheduler.Every(2*time.Second), UntilCanceled))
		first, fourth := Must(f.Schedule(time.Second, UntilCanceled)), Must(f.Schedule(4*time.Second, UntilCanceled))
		waiting := Must(f.Schedule(5*time.Second, UntilCanceled))
		Advance(6 * time.Second)
		AssertSameTasks(t, []*scheduler.Task{first, second, third, fourth}, f.RunningTasks())
		first.Cancel()
		synctest.Wait()
		AssertSameTasks(t, []*scheduler.Task{second, third, fourth, waiting}, f.RunningTasks())
		require.NoError(t, f.Close())
		assert.Empty(t, f.RunningTasks())
	})
}

func TestPeriodicTasksListsTheUnfinishedInSchedulingOrder(t *testing.T) {
	FewAndThrong(t, 2, func(t *testing.T, f *Fixture, n int) {
		assert.Empty(t, f.PeriodicTasks())
		var tasks []*scheduler.Task
		for i := range n {
			if i == n/2 {
				probe.OpenShards(f.Scheduler)
			}
			Must(f.Schedule(time.Hour, Nop))
			tasks = append(tasks, Must(periodicMakers[i%3].make(f, time.Duration(n-i)*time.Hour, UntilCanceled)))
		}
		tasks[0].Pause()
		tasks[1].Stop()
		tasks[3].Reset(0)
		Must(f.ScheduleAtFixedRate(0, time.Second, Nop, scheduler.MaxRuns(1)))
		Advance(time.Second)
		AssertSameTasks(t, slices.Delete(tasks, 1, 2), f.PeriodicTasks())
		require.NoError(t, f.Close())
		assert.ErrorIs(t, errorOf(f.ScheduleOn(scheduler.Every(time.Hour), Nop)), scheduler.ErrShutdown)
		assert.Empty(t, f.PeriodicTasks())
	}, scheduler.WithPolicy(scheduler.Policy{KeepCanceled: true}))
}

func TestLookingIntoASchedulerTakesNoMoreMemoryAmongThousands(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task := Must(f.ScheduleAtFixedRate(0, time.Hour, UntilCanceled, scheduler.Name("n")))
		synctest.Wait()
		look := func(int) { _, _, _ = f.RunningTasks(), f.PeriodicTasks(), task.Info() }
		_, few := costPerCall(400, look)
		ScheduleMany(f, thousands, time.Hour, Nop)
		_, many := costPerCall(400, look)
		assert.LessOrEqual(t, many, few)
	})
}

func TestInfoHasNoNextInATriggersLastRun(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task := Must(f.ScheduleOn(slotsAt(f, 10), UntilCanceled))
		Advance(10 * ms)
		assert.Equal(t, info{State: scheduler.Running, Started: 10 * ms, Attempt: 1}, infoOf(f, task))
	})
}

func TestInfoHasNoNextWhileTheHandlerHearsOfAFinalFailure(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, _ := m.launch(f, ms, Fail)
		assert.ErrorIs(t, task.Wait(t.Context()), ErrBoom)
	}, stopOnErrorByDefault, scheduler.WithErrorHandler(func(_ context.Context, failure scheduler.Failure) {
		assert.Zero(t, failure.Task.Info().Next)
	}))
}
