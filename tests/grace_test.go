package tests

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

func TestShutdownWithinRunsWhatIsDueInTimeAndCancelsTheRestAtOnce(t *testing.T) {
	oneShotMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		soon, log := m.launch(f, 3*time.Second, Sleeps(time.Second))
		atTheEnd, _ := m.launch(f, 10*time.Second, Nop)
		later, _ := m.launch(f, time.Hour, Nop)
		periodic := Must(f.ScheduleAtFixedRate(time.Second, time.Second, Nop))
		time.AfterFunc(1, func() {
			assert.ErrorIs(t, errorOf(f.Submit(Nop)), scheduler.ErrShutdown)
			assert.Equal(t, []scheduler.State{scheduler.Canceled, scheduler.Canceled, scheduler.Canceled}, pluck([]*scheduler.Task{atTheEnd, later, periodic}, (*scheduler.Task).State))
		})
		assert.NoError(t, f.ShutdownWithin(10*time.Second))
		assert.Equal(t, 4*time.Second, f.Elapsed())
		assert.True(t, HasClosed(f.Done()))
		assert.Equal(t, AtSeconds(3), log.starts.All())
		AssertOutcome(t, soon, scheduler.Succeeded)
		assertEndedByShutdown(t, later)
	})
}

func TestShutdownWithinFollowsThePolicyUntilTheGraceEnds(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 3*time.Second, Nop)
		delayed := Must(f.Schedule(time.Second, Nop))
		assert.NoError(t, f.ShutdownWithin(10*time.Second))
		assert.Equal(t, AtSeconds(3, 6, 9), log.starts.All())
		assert.Equal(t, 9*time.Second, f.Elapsed())
		assertEndedByShutdown(t, task)
		assertEndedByShutdown(t, delayed)
	}, scheduler.WithPolicy(scheduler.Policy{ContinuePeriodicAfterShutdown: true, CancelDelayedOnShutdown: true}))
}

func TestShutdownWithinCancelsATaskThatResetMovesPastTheGrace(t *testing.T) {
	oneShotMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 5*time.Second, Nop)
		time.AfterFunc(3*time.Second, func() { assert.True(t, task.Reset(5*time.Second)) })
		time.AfterFunc(6*time.Second, func() { assert.False(t, task.Reset(5*time.Second)) })
		assert.NoError(t, f.ShutdownWithin(10*time.Second))
		assert.Equal(t, 6*time.Second, f.Elapsed())
		assert.Empty(t, log.slots())
		assertEndedByShutdown(t, task)
	})
}

func TestShutdownWithinCancelsARetryThatIsDueAfterTheGrace(t *testing.T) {
	oneShotMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, time.Second, Fail, retryEvery(4*time.Second))
		assert.NoError(t, f.ShutdownWithin(10*time.Second))
		assert.Equal(t, AtSeconds(1, 5, 9), log.starts.All())
		assert.Equal(t, 9*time.Second, f.Elapsed())
		assertEndedByShutdown(t, task)
	})
}

func TestShutdownWithinFlushesWhatIsDueAfterTheGrace(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		_, log := m.launch(f, time.Hour, atFirst(Fail), scheduler.FlushOnShutdown(), retryEvery(time.Second))
		assert.NoError(t, f.ShutdownWithin(10*time.Second))
		assert.Equal(t, AtSeconds(0, 1), log.starts.All())
	})
}

func TestShutdownWithinInterruptsARunAtTheEndAndDoesNotWaitForIt(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, _ := m.launch(f, time.Second, slowToCancel, scheduler.Name("upload"))
		Advance(time.Second)
		err := f.ShutdownWithin(10 * time.Second)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "upload")
		assert.Equal(t, 11*time.Second, f.Elapsed())
		AssertUnfinished(t, task, scheduler.Running)
		<-f.Done()
		assertEndedByShutdown(t, task)
	})
}

func TestShutdownWithinNamesWhatItCutShortAndNothingElse(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		Must(f.Submit(Nop, scheduler.Name("finished")))
		Must(f.Submit(UntilCanceled))
		due := Must(f.Schedule(time.Second, Nop, scheduler.Name("starved")))
		Must(f.Schedule(time.Hour, Nop, scheduler.Name("unsaved"), scheduler.FlushOnShutdown()))
		Must(f.Schedule(time.Hour, Nop, scheduler.Name("distant")))
		k, _ := logKeyed(f, Nop, scheduler.Name("sessions"))
		require.NoError(t, k.Set("secret-token", 0))

		err := f.ShutdownWithin(10 * time.Second)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		for _, name := range []string{inKit + "UntilCanceled", "starved", "unsaved", "sessions"} {
			assert.ErrorContains(t, err, name)
		}
		for _, name := range []string{"finished", "distant", "secret-token"} {
			assert.NotContains(t, err.Error(), name)
		}
		assertEndedByShutdown(t, due)
	})
}

func TestShutdownWithinNamesOnlyTheFirstFew(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		for i := range Throng {
			Must(f.Submit(UntilCanceled, scheduler.Name(fmt.Sprintf("job-%03d", i))))
		}
		err := f.ShutdownWithin(time.Second)
		require.ErrorContains(t, err, "job-000")
		assert.ErrorContains(t, err, "job-001")
		assert.LessOrEqual(t, strings.Count(err.Error(), "job-"), 10)
	})
}

func TestShutdownWithinReportsAFlushWhoseRetryItDropped(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, _ := m.launch(f, time.Hour, Fail, scheduler.Name("save"), scheduler.FlushOnShutdown(), retryEvery(time.Minute))
		err := f.ShutdownWithin(10 * time.Second)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "save")
		assert.Zero(t, f.Elapsed())
		assertEndedByShutdown(t, task)
	})
}

func TestShutdownWithinIsNilThoughARunFailedOrATaskWasDroppedByItsOwnRule(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		Must(f.Submit(FailsAfter(2*time.Second, ErrBoom)))
		Must(f.Submit(Nop, scheduler.DropOnShutdown()))
		Must(f.ScheduleAtFixedRate(0, time.Second, Nop))
		Must(f.Submit(Nop, scheduler.FlushOnShutdown())).Pause()
		Advance(time.Second)
		assert.NoError(t, f.ShutdownWithin(time.Minute))
	})
}

func TestShutdownWithinWithoutGraceIsNilIfNothingIsLost(t *testing.T) {
	for _, grace := range []time.Duration{0, Forever} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			Must(f.Schedule(Forever, Nop))
			assert.NoError(t, f.ShutdownWithin(grace))
			<-f.Done()
			assert.NoError(t, f.ShutdownWithin(grace))
			assert.Zero(t, f.Elapsed())
		})
	}
}

func TestShutdownWithinCutsAnEarlierDrainShort(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		soon, middle, later := Must(f.Schedule(time.Second, Nop)), Must(f.Schedule(time.Minute, Nop)), Must(f.Schedule(oneDay, Nop))
		startDrain(f)
		go func() { assert.NoError(t, f.ShutdownWithin(time.Hour)) }()
		synctest.Wait()
		assertEndedByShutdown(t, later)
		assert.NoError(t, f.ShutdownWithin(10*time.Second))
		assert.Equal(t, time.Second, f.Elapsed())
		AssertOutcome(t, soon, scheduler.Succeeded)
		assertEndedByShutdown(t, middle)
	})
}

func TestShutdownWithinNamesAKeyByItsLogValue(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		k := Must(scheduler.NewKeyed(f.Scheduler, func(ctx context.Context, _ publicKey) error { return UntilCanceled(ctx) }))
		require.NoError(t, k.Set(publicKey{"ada", "secret"}, 0))
		err := f.ShutdownWithin(time.Second)
		require.ErrorContains(t, err, "ada")
		assert.NotContains(t, err.Error(), "secret")
	})
}

func TestShutdownWithinIsNilIfShutdownNowCancelsOnlyWhatWasNotYetDue(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task := Must(f.Schedule(5*time.Second, Nop))
		time.AfterFunc(time.Second, func() { f.ShutdownNow() })
		assert.NoError(t, f.ShutdownWithin(10*time.Second))
		assert.Equal(t, time.Second, f.Elapsed())
		assertEndedByShutdown(t, task)
	})
}
