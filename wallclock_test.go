package scheduler

import (
	"context"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var wallMakers = makers{viaAt, viaTrigger}

func inMinutes(ns ...int) []time.Duration {
	return pluck(ns, func(n int) time.Duration { return time.Duration(n) * time.Minute })
}

// assertPrompt checks that each run started at its wanted time, by the monotonic
// clock, or at most a minute later.
func (l *runLog) assertPrompt(t *testing.T, want []time.Duration) {
	t.Helper()
	starts := l.starts.all()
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
			wallMakers.each(t, func(t *testing.T, f *fixture, m maker) {
				_, log := m.launch(f, time.Hour, nop)
				advance(c.at)
				f.stepWall(c.step)
				advance(c.want - c.at + time.Minute)
				log.assertPrompt(t, []time.Duration{c.want})
				assert.Equal(t, inMinutes(60), log.slots())
			})
		})
	}
}

func TestWallClockStepLeavesDelaysAndTimeoutsAlone(t *testing.T) {
	for _, step := range []time.Duration{oneYear, -oneYear} {
		makers{viaSchedule, viaKey, viaRate, viaDelay}.each(t, func(t *testing.T, f *fixture, m maker) {
			must(f.ScheduleAt(f.start.Add(2*oneYear), nop)) // keeps the wall clock watched
			task, log := m.launch(f, 5*time.Minute, func(ctx context.Context) error {
				f.stepWall(step)
				return untilCanceled(ctx)
			}, Timeout(2*time.Minute))
			f.stepWall(-step)
			<-task.Done()
			assert.Equal(t, inMinutes(5), log.starts.all())
			assert.Equal(t, 7*time.Minute, f.elapsed())
		})
	}
}

func TestWallClockStepIsFollowedByTasksMadeBeforeAndAfterIt(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		_, before := viaAt.launch(f, time.Hour, nop)
		f.stepWall(-time.Hour)
		_, between := viaAt.launch(f, 30*time.Minute, nop)
		f.stepWall(time.Hour + 10*time.Minute)
		_, after := viaAt.launch(f, 40*time.Minute, nop)
		advance(time.Hour)
		before.assertPrompt(t, inMinutes(50))
		between.assertPrompt(t, inMinutes(20))
		after.assertPrompt(t, inMinutes(30))
	})
}

func TestWallClockIsWatchedOnlyWhileATaskFollowsIt(t *testing.T) {
	// Each look at the clock starts a goroutine.
	goroutinesStarted := func() uint64 {
		sample := []metrics.Sample{{Name: "/sched/goroutines-created:goroutines"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	bubble(t, 1, func(t *testing.T, f *fixture) {
		must(f.ScheduleAt(f.start, nop))
		before := goroutinesStarted()
		advance(1000 * time.Minute)
		assert.Less(t, goroutinesStarted()-before, uint64(100))

		_, log := viaAt.launch(f, oneDay, nop)
		f.stepWall(oneDay)
		advance(time.Minute)
		log.assertPrompt(t, inMinutes(1000))
	})
}

func TestWallClockStepReachesEveryTaskOfMany(t *testing.T) {
	bubble(t, 2, func(t *testing.T, f *fixture) {
		for _, due := range gridOf(time.Hour, 500) {
			viaAt.launch(f, due, nop)
		}
		f.stepWall(300 * time.Hour)
		advance(time.Minute)
		assert.Equal(t, Stats{Workers: 2, Pending: 200, Accepted: 500, Runs: 300}, f.Stats())
	})
}

func TestWallClockStepBackHoldsATaskThatWasWaitingForAWorker(t *testing.T) {
	wallMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		must(f.Submit(sleeps(15 * time.Minute)))
		_, log := m.launch(f, 10*time.Minute, nop)
		advance(12 * time.Minute)
		f.stepWall(-20 * time.Minute)
		advance(20 * time.Minute)
		log.assertPrompt(t, inMinutes(30))
	})
}

func TestWallClockStepKeepsATasksJitter(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		fn, log := f.logRuns(nop)
		for range jitterSamples {
			must(viaAt.make(f, time.Hour, fn, Jitter(30*time.Minute)))
		}
		f.stepWall(50 * time.Minute)
		advance(time.Hour)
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
	running, retrying := sleeps(5*time.Minute), fail
	for name, c := range map[string]struct {
		first         Func
		policy        MissedPolicy
		step          time.Duration
		starts, slots []int
	}{
		"waiting, ahead, CatchUp":  {nop, CatchUp, ahead, []int{30, 32, 32, 32, 50, 80}, []int{30, 60, 90, 120, 150, 180}},
		"waiting, ahead, Coalesce": {nop, Coalesce, ahead, []int{30, 32, 50, 80}, []int{30, 120, 150, 180}},
		"waiting, ahead, Skip":     {nop, Skip, ahead, []int{30, 32, 50, 80}, []int{30, 60, 150, 180}},
		"waiting, back":            {nop, Coalesce, back, []int{30, 80}, []int{30, 60}},
		"waiting, corrected":       {nop, CatchUp, correction, []int{30, 60, 90}, []int{30, -180, -150}},

		"running, ahead, CatchUp":  {running, CatchUp, ahead, []int{30, 35, 35, 35, 50, 80}, []int{30, 60, 90, 120, 150, 180}},
		"running, ahead, Coalesce": {running, Coalesce, ahead, []int{30, 35, 50, 80}, []int{30, 120, 150, 180}},
		"running, ahead, Skip":     {running, Skip, ahead, []int{30, 50, 80}, []int{30, 150, 180}},
		"running, back":            {running, Skip, back, []int{30, 80}, []int{30, 60}},
		"running, corrected":       {running, Skip, correction, []int{30, 60, 90}, []int{30, -180, -150}},

		"retrying, ahead, Coalesce": {retrying, Coalesce, ahead, []int{30, 40, 40, 50, 80}, []int{30, 30, 120, 150, 180}},
		"retrying, ahead, Skip":     {retrying, Skip, ahead, []int{30, 40, 50, 80}, []int{30, 30, 150, 180}},
		"retrying, back":            {retrying, Coalesce, back, []int{30, 40, 80}, []int{30, 30, 60}},
		"retrying, corrected":       {retrying, Coalesce, correction, []int{30, 40, 60, 90}, []int{30, 30, -180, -150}},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, 1, func(t *testing.T, f *fixture) {
				_, log := viaTrigger.launch(f, 30*time.Minute, atFirst(c.first), OnMissed(c.policy), retryEvery(10*time.Minute))
				advance(32 * time.Minute)
				f.stepWall(c.step)
				advance(68 * time.Minute)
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
		for _, policy := range []MissedPolicy{CatchUp, Coalesce, Skip} {
			t.Run(name+"/"+policy.String(), func(t *testing.T) {
				bubble(t, 1, func(t *testing.T, f *fixture) {
					task, log := viaTrigger.launch(f, 30*time.Minute, nop, OnMissed(policy))
					task.Pause()
					advance(c.at)
					f.stepWall(c.step)
					advance(40*time.Minute - c.at)
					assert.Equal(t, Paused, task.State())
					task.Resume()
					advance(25 * time.Minute)
					log.assertPrompt(t, inMinutes(c.starts...))
					assert.Equal(t, inMinutes(c.slots...), log.slots())
				})
			})
		}
	}
}

func TestResumeRightAfterASuspendReplaysNothing(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task, log := viaTrigger.launch(f, 30*time.Minute, nop, OnMissed(CatchUp))
		task.Pause()
		advance(time.Second)
		f.stepWall(100 * time.Minute)
		task.Resume()
		advance(2 * time.Minute)
		assert.Equal(t, inMinutes(90), log.slots())
	})
}

func TestWallClockStepBackIsACorrectionOnlyBeyondThreeHours(t *testing.T) {
	for step, want := range map[time.Duration][]time.Duration{
		-3 * time.Hour:             inMinutes(60, 120),
		-3*time.Hour - time.Second: inMinutes(60, -60),
	} {
		bubble(t, 1, func(t *testing.T, f *fixture) {
			task, log := viaTrigger.launch(f, time.Hour, nop, MaxRuns(2))
			advance(70 * time.Minute)
			f.stepWall(step)
			<-task.Done()
			assert.Equal(t, want, log.slots())
			assert.Equal(t, Stats{Workers: 1, Accepted: 1, Runs: 2}, f.Stats(), "a correction is neither a run nor a miss")
		})
	}
}

func TestWallClockCorrectionDoesNotBringScheduleAtForward(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task, log := viaAt.launch(f, time.Minute, nop)
		f.stepWall(-4 * time.Hour)
		<-task.Done()
		log.assertPrompt(t, inMinutes(241))
	})
}

func TestWallClockBrieflyAYearAheadDoesNotSilenceADailyTask(t *testing.T) {
	for _, policy := range []MissedPolicy{CatchUp, Coalesce, Skip} {
		for name, fn := range map[string]Func{"waiting": nop, "running": sleeps(5 * time.Minute), "retrying": fail} {
			t.Run(policy.String()+"/"+name, func(t *testing.T) {
				bubble(t, 1, func(t *testing.T, f *fixture) {
					task, log := viaTrigger.launch(f, oneDay, atFirst(fn), OnMissed(policy), retryEvery(5*time.Minute))
					f.stepWall(oneYear)
					advance(3 * time.Minute)
					require.NotEmpty(t, log.slots())
					f.stepWall(-oneYear)
					advance(7 * time.Minute)
					assert.Equal(t, Pending, task.State())
					// The slot that ran ahead of its time may be left out.
					assert.Contains(t, []time.Duration{oneDay, 2 * oneDay}, f.elapsed()+task.Delay())
				})
			})
		}
	}
}

func TestWallClockCorrectionAsksATriggerThatMayBreakOrEnd(t *testing.T) {
	for want, past := range map[State]nextFunc{
		Failed:    brokenTriggers["panics"].next,
		Succeeded: func(time.Time) time.Time { return time.Time{} },
	} {
		bubble(t, 1, func(t *testing.T, f *fixture) {
			task := must(f.ScheduleOn(nextFunc(func(after time.Time) time.Time {
				if after.Before(f.start) {
					return past(after)
				}
				return Every(time.Hour).Next(after)
			}), nop))
			f.stepWall(-oneDay)
			advance(time.Minute)
			assert.Equal(t, want, task.State())
			assert.Zero(t, f.Stats().Runs)
		})
	}
}

func TestWallClockStepDoesNotMoveARunThatResetPlaced(t *testing.T) {
	for _, step := range []time.Duration{time.Hour, -time.Hour, -oneYear} {
		wallMakers.each(t, func(t *testing.T, f *fixture, m maker) {
			task, log := m.launch(f, 30*time.Minute, nop)
			task.Reset(10 * time.Minute)
			f.stepWall(step)
			advance(15 * time.Minute)
			assert.Equal(t, inMinutes(10), log.starts.all())
		})
	}
}

func TestWallClockStepBackAndResetRunNoSlotTwice(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task, log := viaTrigger.launch(f, 10*time.Minute, nop, MaxRuns(4))
		advance(22 * time.Minute)
		f.stepWall(-15 * time.Minute)
		task.Reset(0)
		<-task.Done()
		assert.Equal(t, inMinutes(10, 20, 7, 30), log.slots())
	})
}

func TestWallClockIsStillFollowedDuringShutdown(t *testing.T) {
	for step, want := range map[time.Duration]int{20 * time.Minute: 10, -20 * time.Minute: 50} {
		bubble(t, 1, func(t *testing.T, f *fixture) {
			_, log := viaAt.launch(f, 30*time.Minute, nop)
			time.AfterFunc(90*time.Second, func() { f.stepWall(step) })
			f.drainWithin(t, time.Hour)
			log.assertPrompt(t, inMinutes(want))
		})
	}
}

func TestWallClockStepBackDuringShutdownMakesADueTaskADelayedOne(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		must(f.Submit(sleeps(10 * ms)))
		task, _ := viaAt.launch(f, ms, nop)
		advance(5 * ms)
		startDrain(f)
		f.stepWall(-time.Hour)
		advance(5 * ms)
		assertEndedByShutdown(t, task)
	}, strictPolicy)
}

func TestWallClockCorrectionForgetsTheSlotsThatRanAhead(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task, _ := viaTrigger.launch(f, oneDay, nop)
		for _, step := range []time.Duration{oneYear, -oneYear} {
			f.stepWall(step)
			advance(2 * time.Minute)
		}
		task.Reset(0)
		advance(time.Minute)
		assert.Equal(t, oneDay, f.elapsed()+task.Delay())
	})
}

func TestWallClockStepDuringASlowHookIsNotLost(t *testing.T) {
	var f *fixture
	bubble(t, 1, func(t *testing.T, made *fixture) {
		f = made
		viaAt.launch(f, oneDay, nop) // keeps the wall clock watched
		_, log := viaAt.launch(f, time.Hour, nop, Name("slow"))
		advance(time.Hour)
		log.assertPrompt(t, inMinutes(10))
	}, WithDecorateTask(onEachTask(func(task *Task) {
		if task.Name() == "slow" {
			f.stepWall(50 * time.Minute)
			time.Sleep(2 * time.Minute)
		}
	})))
}

func TestWallClockStepDuringASlowTriggerIsNotLost(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		fn, log := f.logRuns(nop)
		task := must(f.ScheduleOn(nextFunc(func(after time.Time) time.Time {
			if f.elapsed() == time.Hour {
				f.stepWall(50 * time.Minute)
				time.Sleep(2 * time.Minute)
			}
			return Every(time.Hour).Next(after)
		}), fn, MaxRuns(2)))
		<-task.Done()
		log.assertPrompt(t, inMinutes(60, 70))
	})
}

func TestWallClockStepLongAfterAResumeIsCaughtUpInFull(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task, log := viaTrigger.launch(f, 30*time.Minute, nop, OnMissed(CatchUp))
		task.Pause()
		advance(40 * time.Minute)
		task.Resume()
		advance(5 * time.Minute)
		f.stepWall(2 * time.Hour)
		advance(time.Minute)
		assert.Equal(t, inMinutes(30, 60, 90, 120, 150), log.slots())
	})
}

func TestWallClockStepLeavesAnOverdueTaskItsPlaceInLine(t *testing.T) {
	wallMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		busy := must(f.Submit(untilCanceled))
		first, _ := m.launch(f, 10*time.Minute, nop)
		second := must(f.Schedule(11*time.Minute, nop))
		advance(12 * time.Minute)
		f.stepWall(time.Second)
		advance(time.Minute)
		assertSameTasks(t, []*Task{busy, first, second}, f.Tasks())
	})
}

func TestWallClockStepBackThatTheWatchSeesDoesNotHoldUpShutdown(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		must(f.Submit(sleeps(2 * time.Minute)))
		task, _ := viaAt.launch(f, ms, nop)
		advance(5 * ms)
		startDrain(f)
		f.stepWall(-time.Hour)
		<-f.Done()
		assertEndedByShutdown(t, task)
		assert.Equal(t, 2*time.Minute, f.elapsed())
	}, strictPolicy)
}
