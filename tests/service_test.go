package tests

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/cron"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

// These tests combine the options as services do.

func TestWriteBehindLosesNoEditThoughSavesFailAndTheServiceStops(t *testing.T) {
	for seed := range uint64(20) {
		AloneAndCrowded(t, 3, func(t *testing.T, f *Fixture) {
			var edits, saved, tries [5]atomic.Int32
			save := func(ctx context.Context, doc int) error {
				version := edits[doc].Load()
				time.Sleep(100 * ms)
				switch tries[doc].Add(1) % 4 {
				case 1:
					return ErrBoom
				case 2:
					return UntilCanceled(ctx)
				}
				saved[doc].Store(version)
				return nil
			}
			k := Must(scheduler.NewKeyed(f.Scheduler, save, scheduler.Name("save"), scheduler.Timeout(time.Second), scheduler.FlushOnShutdown(),
				scheduler.Retry(scheduler.ExponentialBackoff(10, 200*ms, 2*time.Second))))
			rng := rand.New(rand.NewPCG(seed, 0))
			for range 100 {
				time.Sleep(time.Duration(rng.IntN(600)) * ms)
				doc := rng.IntN(len(edits))
				edits[doc].Add(1)
				require.NoError(t, k.Debounce(doc, time.Second, 5*time.Second))
			}
			require.NoError(t, f.ShutdownWithin(30*time.Second))
			for doc := range edits {
				assert.Equal(t, edits[doc].Load(), saved[doc].Load(), "seed %d, document %d", seed, doc)
			}
		}, scheduler.WithMaxTasks(25), scheduler.WithDecorateTask(traces(new(Record[string]), "hook")))
	}
}

func TestScrapeLoopsAccountForEverySlotUnderOverload(t *testing.T) {
	AloneAndCrowded(t, 2, func(t *testing.T, f *Fixture) {
		const period = 15 * time.Second
		var logs []*runLog
		for target := range 12 {
			probeTarget := Sleeps(time.Second)
			if target%3 == 0 {
				probeTarget = UntilCanceled
			}
			_, log := viaRate.launch(f, period, probeTarget, scheduler.Timeout(10*time.Second), scheduler.Jitter(period), scheduler.OnMissed(scheduler.Coalesce), scheduler.StartWithin(5*time.Second))
			logs = append(logs, log)
		}
		Advance(time.Hour)
		assert.Len(t, f.PeriodicTasks(), 12)
		assert.NotZero(t, f.Stats().Missed)
		assert.NoError(t, f.ShutdownWithin(11*time.Second))
		for _, log := range logs {
			var slots int
			for _, run := range log.runs.All() {
				slots += 1 + run.Missed
				require.Equal(t, time.Duration(slots)*period, run.Scheduled.Sub(f.Start))
				require.Less(t, run.Started.Sub(run.Scheduled), period+5*time.Second)
			}
			assert.NotZero(t, slots)
		}
	})
}

func TestJobCanBeReloadedPausedAndRunByHandWithoutAnOverlap(t *testing.T) {
	Bubble(t, 4, func(t *testing.T, f *Fixture) {
		tenant, leave := context.WithCancel(context.WithValue(t.Context(), tenantKey{}, "acme"))
		fn, log := logRuns(f, func(ctx context.Context) error {
			assert.Equal(t, "acme", ctx.Value(tenantKey{}))
			return Sleeps(20 * time.Minute)(ctx)
		})
		job := Must(f.ScheduleOn(Must(cron.Parse("0 * * * *", time.UTC)), fn, scheduler.Values(tenant), scheduler.CancelWith(tenant), scheduler.Timeout(time.Hour)))
		at := func(minute int) { Advance(time.Duration(minute)*time.Minute - f.Elapsed()) }
		at(65)
		require.NoError(t, job.SetTrigger(Must(cron.Parse("10 * * * *", time.UTC))))
		at(105)
		job.Reset(0)
		at(126)
		job.Pause()
		at(260)
		job.Resume()
		at(315)
		leave()
		<-job.Done()
		assert.Equal(t, inMinutes(60, 80, 105, 260, 310), log.starts.All())
		assert.Equal(t, inMinutes(60, 70, 105, 250, 310), log.slots())
		assert.Equal(t, 5, job.Info().Runs)
		AssertOutcome(t, job, scheduler.Canceled, scheduler.ErrCanceled)
		assert.Empty(t, f.PeriodicTasks())
	})
}
