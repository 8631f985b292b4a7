package tests

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

var wallMakers = makers{viaAt, viaTrigger}

func inMinutes(ns ...int) []time.Duration {
	return pluck(ns, func(n int) time.Duration { return time.Duration(n) * time.Minute })
}

// assertPrompt checks that each run started at its wanted time, by the monotonic
// clock, or at most a minute later.
func (l *runLog) assertPrompt(t *testing.T, want []time.Duration) {
	t.Helper()
	starts := l.starts.All()
	require.Len(t, starts, len(want), "starts: %v", starts)
	for i, start := range starts {
		assert.GreaterOrEqual(t, start, want[i])
		assert.LessOrEqual(t, start, want[i]+time.Minute)
	}
}

func TestWallClockStepMovesAWaitingTask(t *testing.T) {
	for name, c := range map[string]struct{ at, step, want time.Duration }{
		"forward":                  {10 * time.Minute, 20 * time.Minute, 40 * time.Minute},
		"forward, past its time":   {10*time.Minute + 1, 55 * time.Minute, 10*time.Minute + 1},
		"back":                     {10 * time.Minute, -20 * time.Minute, 80 * time.Minute},
		"back, at the last moment": {time.Hour - 1, -time.Second, time.Hour + time.Second},
		"back by a nanosecond":     {time.Hour - 1, -1, time.Hour + 1},
	} {
		t.Run(name, func(t *testing.T) {
			wallMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
				_, log := m.launch(f, time.Hour, Nop)
				Advance(c.at)
				f.StepWall(c.step)
				Advance(c.want - c.at + time.Minute)
				log.assertPrompt(t, []time.Duration{c.want})
				assert.Equal(t, inMinutes(60), log.slots())
			})
		})
	}
}

func TestWallClockStepLeavesDelaysAndTimeoutsAlone(t *testing.T) {
	for _, step := range []time.Duration{Year, -Year} {
		makers{viaSchedule, viaKey, viaRate, viaDelay}.each(t, func(t *testing.T, f *Fixture, m maker) {
			Must(f.ScheduleAt(f.Start.Add(2*Year), Nop)) // keeps the wall clock watched
			task, log := m.launch(f, 5*time.Minute, func(ctx context.Context) error {
				f.StepWall(step)
				return UntilCanceled(ctx)
			}, scheduler.Timeout(2*time.Minute))
			f.StepWall(-step)
			<-task.Done()
			assert.Equal(t, inMinutes(5), log.starts.All())
			assert.Equal(t, 7*time.Minute, f.Elapsed())
		}, stopOnErrorByDefault)
	}
}

func TestWallClockStepIsFollowedByTasksMadeBeforeAndAfterIt(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		_, before := viaAt.launch(f, time.Hour, Nop)
		f.StepWall(-time.Hour)
		_, between := viaAt.launch(f, 30*time.Minute, Nop)
		f.StepWall(time.Hour + 10*time.Minute)
		_, after := viaAt.launch(f, 40*time.Minute, Nop)
		Advance(time.Hour)
		before.assertPrompt(t, inMinutes(50))
		between.assertPrompt(t, inMinutes(20))
		after.assertPrompt(t, inMinutes(30))
	})
}

func TestWallClockIsWatchedOnlyWhileATaskFollowsIt(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		Must(f.ScheduleAt(f.Start, Nop))
		before := goroutinesStarted() // each look at the clock starts one
		Advance(1000 * time.Minute)
		assert.Less(t, goroutinesStarted()-before, uint64(100))

		_, log := viaAt.launch(f, oneDay, Nop)
		f.StepWall(oneDay)
		Advance(time.Minute)
		log.assertPrompt(t, inMinutes(1000))
	})
}

func TestWallClockStepReachesEveryTaskOfMany(t *testing.T) {
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		for _, due := range gridOf(time.Hour, 500) {
			viaAt.launch(f, due, Nop)
		}
		f.StepWall(300 * time.Hour)
		Advance(time.Minute)
		assert.Equal(t, scheduler.Stats{Workers: 2, Pending: 200, Accepted: 500, Runs: 300}, f.Stats())
	})
}

func TestWallClockStepBackHoldsATaskThatWasWaitingForAWorker(t *testing.T) {
	wallMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		Must(f.Submit(Sleeps(15 * time.Minute)))
		_, log := m.launch(f, 10*time.Minute, Nop)
		Advance(12 * time.Minute)
		f.StepWall(-20 * time.Minute)
		Advance(20 * time.Minute)
		log.assertPrompt(t, inMinutes(30))
	})
}

func TestWallClockStepKeepsATasksJitter(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		fn, log := logRuns(f, Nop)
		for range jitterSamples {
			Must(viaAt.make(f, time.Hour, fn, scheduler.Jitter(30*time.Minute)))
		}
		f.StepWall(50 * time.Minute)
		Advance(time.Hour)
		assertSpread(t, log.lateness(), 30*time.Minute)
	})
}

// The slots of these triggers are 30 minutes apart. The clock steps at minute 32,
// and the test ends at minute 100.
func TestWallClockStepWhereverATriggerStands(t *testing.T) {
	const (
		ahead      = 100 * time.Minute
		back       = -20 * time.Minute
		correction = -4 * time.Hour
	)
	running, retrying := Sleeps(5*time.Minute), Fail
	for name, c := range map[string]struct {
		first         scheduler.Func
		policy        scheduler.MissedPolicy
		step          time.Duration
		starts, slots []int
	}{
		"waiting, ahead, CatchUp":  {Nop, scheduler.CatchUp, ahead, []int{30, 32, 32, 32, 50, 80}, []int{30, 60, 90, 120, 150, 180}},
		"waiting, ahead, Coalesce": {Nop, scheduler.Coalesce, ahead, []int{30, 32, 50, 80}, []int{30, 120, 150, 180}},
		"waiting, ahead, Skip":     {Nop, scheduler.Skip, ahead, []int{30, 32, 50, 80}, []int{30, 60, 150, 180}},
		"waiting, back":            {Nop, scheduler.Coalesce, back, []int{30, 80}, []int{30, 60}},
		"waiting, corrected":       {Nop, scheduler.CatchUp, correction, []int{30, 60, 90}, []int{30, -180, -150}},

		"running, ahead, CatchUp":  {running, scheduler.CatchUp, ahead, []int{30, 35, 35, 35, 50, 80}, []int{30, 60, 90, 120, 150, 180}},
		"running, ahead, Coalesce": {running, scheduler.Coalesce, ahead, []int{30, 35, 50, 80}, []int{30, 120, 150, 180}},
		"running, ahead, Skip":     {running, scheduler.Skip, ahead, []int{30, 50, 80}, []int{30, 150, 180}},
		"running, back":            {running, scheduler.Skip, back, []int{30, 80}, []int{30, 60}},
		"running, corrected":       {running, scheduler.Skip, correction, []int{30, 60, 90}, []int{30, -180, -150}},

		"retrying, ahead, Coalesce": {retrying, scheduler.Coalesce, ahead, []int{30, 40, 40, 50, 80}, []int{30, 30, 120, 150, 180}},
		"retrying, ahead, Skip":     {retrying, scheduler.Skip, ahead, []int{30, 40, 50, 80}, []int{30, 30, 150, 180}},
		"retrying, back":            {retrying, scheduler.Coalesce, back, []int{30, 40, 80}, []int{30, 30, 60}},
		"retrying, corrected":       {retrying, scheduler.Coalesce, correction, []int{30, 40, 60, 90}, []int{30, 30, -180, -150}},
	} {
		t.Run(name, func(t *testing.T) {
			Bubble(t, 1, func(t *testing.T, f *Fixture) {
				_, log := viaTrigger.launch(f, 30*time.Minute, atFirst(c.first), scheduler.OnMissed(c.policy), retryEvery(10*time.Minute))
				Advance(32 * time.Minute)
				f.StepWall(c.step)
				Advance(68 * time.Minute)
				log.assertPrompt(t, inMinutes(c.starts...))
				assert.Equal(t, inMinutes(c.slots...), log.slots())
			})
		})
	}
}

// The slots are 30 minutes apart. The pause lasts from the start to minute 40.
func TestWallClockStepDuringAPauseReplaysNothing(t *testing.T) {
	for name, c := range map[string]struct {
		at, step      time.Duration
		starts, slots []int
	}{
		"ahead":     {5 * time.Minute, 100 * time.Minute, []int{40, 50}, []int{120, 150}},
		"back":      {5 * time.Minute, -20 * time.Minute, []int{50}, []int{30}},
		"back late": {35 * time.Minute, -20 * time.Minute, []int{50}, []int{30}},
		"corrected": {35 * time.Minute, -4 * time.Hour, []int{60}, []int{-180}},
	} {
		for _, policy := range []scheduler.MissedPolicy{scheduler.CatchUp, scheduler.Coalesce, scheduler.Skip} {
			t.Run(name+"/"+policy.String(), func(t *testing.T) {
				Bubble(t, 1, func(t *testing.T, f *Fixture) {
					task, log := viaTrigger.launch(f, 30*time.Minute, Nop, scheduler.OnMissed(policy))
					task.Pause()
					Advance(c.at)
					f.StepWall(c.step)
					Advance(40*time.Minute - c.at)
					assert.Equal(t, scheduler.Paused, task.State())
					task.Resume()
					Advance(25 * time.Minute)
					starts, slots := c.starts, c.slots
					if policy == scheduler.Skip && starts[0] == 40 { // Skip drops the slot that passed in the pause
						starts, slots = starts[1:], slots[1:]
					}
					log.assertPrompt(t, inMinutes(starts...))
					assert.Equal(t, inMinutes(slots...), log.slots())
				})
			})
		}
	}
}

func TestResumeRightAfterASuspendReplaysNothing(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task, log := viaTrigger.launch(f, 30*time.Minute, Nop, scheduler.OnMissed(scheduler.CatchUp))
		task.Pause()
		Advance(time.Second)
		f.StepWall(100 * time.Minute)
		task.Resume()
		Advance(2 * time.Minute)
		assert.Equal(t, inMinutes(90), log.slots())
	})
}

func TestWallClockStepBackIsACorrectionOnlyBeyondThreeHours(t *testing.T) {
	for step, want := range map[time.Duration][]time.Duration{
		-3 * time.Hour:             inMinutes(60, 120),
		-3*time.Hour - time.Second: inMinutes(60, -60),
	} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			task, log := viaTrigger.launch(f, time.Hour, Nop, scheduler.MaxRuns(2))
			Advance(70 * time.Minute)
			f.StepWall(step)
			<-task.Done()
			assert.Equal(t, want, log.slots())
			assert.Equal(t, scheduler.Stats{Workers: 1, Accepted: 1, Runs: 2}, f.Stats(), "a correction is neither a run nor a miss")
		})
	}
}

func TestWallClockCorrectionDoesNotBringScheduleAtForward(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task, log := viaAt.launch(f, time.Minute, Nop)
		f.StepWall(-4 * time.Hour)
		<-task.Done()
		log.assertPrompt(t, inMinutes(241))
	})
}

func TestWallClockBrieflyAYearAheadDoesNotSilenceADailyTask(t *testing.T) {
	for _, policy := range []scheduler.MissedPolicy{scheduler.CatchUp, scheduler.Coalesce, scheduler.Skip} {
		for name, fn := range map[string]scheduler.Func{"waiting": Nop, "running": Sleeps(5 * time.Minute), "retrying": Fail} {
			t.Run(policy.String()+"/"+name, func(t *testing.T) {
				Bubble(t, 1, func(t *testing.T, f *Fixture) {
					task, log := viaTrigger.launch(f, oneDay, atFirst(fn), scheduler.OnMissed(policy), retryEvery(5*time.Minute))
					f.StepWall(Year)
					Advance(3 * time.Minute)
					require.NotEmpty(t, log.slots())
					f.StepWall(-Year)
					Advance(7 * time.Minute)
					assert.Equal(t, scheduler.Pending, task.State())
					// The slot that ran ahead of its time may be left out.
					assert.Contains(t, []time.Duration{oneDay, 2 * oneDay}, f.Elapsed()+task.Delay())
				})
			})
		}
	}
}

func TestWallClockCorrectionAsksATriggerThatMayBreakOrEnd(t *testing.T) {
	for want, past := range map[scheduler.State]nextFunc{
		scheduler.Failed:    brokenTriggers["panics"].next,
		scheduler.Succeeded: func(time.Time) time.Time { return time.Time{} },
	} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			task := Must(f.ScheduleOn(nextFunc(func(after time.Time) time.Time {
				if after.Before(f.Start) {
					return past(after)
				}
				return scheduler.Every(time.Hour).Next(after)
			}), Nop))
			f.StepWall(-oneDay)
			Advance(time.Minute)
			assert.Equal(t, want, task.State())
			assert.Zero(t, f.Stats().Runs)
		})
	}
}

func TestWallClockStepDoesNotMoveARunThatResetPlaced(t *testing.T) {
	for _, step := range []time.Duration{time.Hour, -time.Hour, -Year} {
		wallMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
			task, log := m.launch(f, 30*time.Minute, Nop)
			task.Reset(10 * time.Minute)
			f.StepWall(step)
			Advance(15 * time.Minute)
			assert.Equal(t, inMinutes(10), log.starts.All())
		})
	}
}

func TestWallClockStepBackAndResetRunNoSlotTwice(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task, log := viaTrigger.launch(f, 10*time.Minute, Nop, scheduler.MaxRuns(4))
		Advance(22 * time.Minute)
		f.StepWall(-15 * time.Minute)
		task.Reset(0)
		<-task.Done()
		assert.Equal(t, inMinutes(10, 20, 7, 30), log.slots())
	})
}

func TestWallClockIsStillFollowedDuringShutdown(t *testing.T) {
	for step, want := range map[time.Duration]int{20 * time.Minute: 10, -20 * time.Minute: 50} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			_, log := viaAt.launch(f, 30*time.Minute, Nop)
			time.AfterFunc(90*time.Second, func() { f.StepWall(step) })
			drainWithin(t, f, time.Hour)
			log.assertPrompt(t, inMinutes(want))
		})
	}
}

func TestWallClockStepBackDuringShutdownMakesADueTaskADelayedOne(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		Must(f.Submit(Sleeps(10 * ms)))
		task, _ := viaAt.launch(f, ms, Nop)
		Advance(5 * ms)
		startDrain(f)
		f.StepWall(-time.Hour)
		Advance(5 * ms)
		assertEndedByShutdown(t, task)
	}, strictPolicy)
}

func TestWallClockCorrectionForgetsTheSlotsThatRanAhead(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task, _ := viaTrigger.launch(f, oneDay, Nop)
		for _, step := range []time.Duration{Year, -Year} {
			f.StepWall(step)
			Advance(2 * time.Minute)
		}
		task.Reset(0)
		Advance(time.Minute)
		assert.Equal(t, oneDay, f.Elapsed()+task.Delay())
	})
}

func TestWallClockStepDuringASlowHookIsNotLost(t *testing.T) {
	var f *Fixture
	Bubble(t, 1, func(t *testing.T, made *Fixture) {
		f = made
		viaAt.launch(f, oneDay, Nop) // keeps the wall clock watched
		_, log := viaAt.launch(f, time.Hour, Nop, scheduler.Name("slow"))
		Advance(time.Hour)
		log.assertPrompt(t, inMinutes(10))
	}, scheduler.WithDecorateTask(onEachTask(func(task *scheduler.Task) {
		if task.Name() == "slow" {
			f.StepWall(50 * time.Minute)
			time.Sleep(2 * time.Minute)
		}
	})))
}

func TestWallClockStepDuringASlowTriggerIsNotLost(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		fn, log := logRuns(f, Nop)
		task := Must(f.ScheduleOn(nextFunc(func(after time.Time) time.Time {
			if f.Elapsed() == time.Hour {
				f.StepWall(50 * time.Minute)
				time.Sleep(2 * time.Minute)
			}
			return scheduler.Every(time.Hour).Next(after)
		}), fn, scheduler.MaxRuns(2)))
		<-task.Done()
		log.assertPrompt(t, inMinutes(60, 70))
	})
}

func TestWallClockStepLongAfterAResumeIsCaughtUpInFull(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task, log := viaTrigger.launch(f, 30*time.Minute, Nop, scheduler.OnMissed(scheduler.CatchUp))
		task.Pause()
		Advance(40 * time.Minute)
		task.Resume()
		Advance(5 * time.Minute)
		f.StepWall(2 * time.Hour)
		Advance(time.Minute)
		assert.Equal(t, inMinutes(30, 60, 90, 120, 150), log.slots())
	})
}

func TestWallClockStepLeavesAnOverdueTaskItsPlaceInLine(t *testing.T) {
	wallMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		busy := Must(f.Submit(UntilCanceled))
		first, _ := m.launch(f, 10*time.Minute, Nop)
		second := Must(f.Schedule(11*time.Minute, Nop))
		Advance(12 * time.Minute)
		f.StepWall(time.Second)
		Advance(time.Minute)
		AssertSameTasks(t, []*scheduler.Task{busy, first, second}, f.Tasks())
	})
}

func TestWallClockStepBackThatTheWatchSeesDoesNotHoldUpShutdown(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		Must(f.Submit(Sleeps(2 * time.Minute)))
		task, _ := viaAt.launch(f, ms, Nop)
		Advance(5 * ms)
		startDrain(f)
		f.StepWall(-time.Hour)
		<-f.Done()
		assertEndedByShutdown(t, task)
		assert.Equal(t, 2*time.Minute, f.Elapsed())
	}, strictPolicy)
}
