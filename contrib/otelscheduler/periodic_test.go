package otelscheduler_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/contrib/otelscheduler"
)

const (
	firstScheduled = "scheduler.task.first_scheduled.timestamp"
	lastSuccess    = "scheduler.task.last_success.timestamp"
	nextDue        = "scheduler.task.next_due.timestamp"
	ended          = "scheduler.task.ended"

	syncLabel = "scheduler.task.name=sync"
)

// syncAt is the series of a task named sync, at some seconds after a bubble's start.
func syncAt(seconds float64) map[string]float64 {
	return map[string]float64{syncLabel: float64(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).Unix()) + seconds}
}

func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestSeriesFollowAPeriodicTaskThroughItsLife(t *testing.T) {
	inBubble(t, func(t *testing.T, k *sdk) {
		runs := []scheduler.Func{fails, takes(1500 * time.Millisecond), fails, explode}
		advance(5 * time.Second)
		must(k.scheduler().ScheduleAtFixedRate(5*time.Second, time.Minute, func(ctx context.Context) error {
			run := runs[0]
			runs = runs[1:]
			return run(ctx)
		}, scheduler.Name("sync")))
		assert.Equal(t, syncAt(10), k.gauge(nextDue))
		assert.Equal(t, map[string]float64{syncLabel: 0}, k.gauge(ended))

		advance(time.Minute)
		assert.Empty(t, k.gauge(lastSuccess))
		assert.Equal(t, syncAt(70), k.gauge(nextDue))

		advance(2 * time.Minute)
		assert.Equal(t, syncAt(71.5), k.gauge(lastSuccess))
		assert.Equal(t, map[string]float64{syncLabel: 0}, k.gauge(ended))

		for range 2 {
			advance(time.Hour)
			assert.Equal(t, map[string]float64{syncLabel + ",scheduler.task.outcome=failed": 1}, k.gauge(ended))
			assert.Equal(t, syncAt(5), k.gauge(firstScheduled))
			assert.Equal(t, syncAt(71.5), k.gauge(lastSuccess))
			assert.Empty(t, k.gauge(nextDue))
		}
	})
}

func TestTasksThatEndBeforeTheFirstCollectionAreReported(t *testing.T) {
	inBubble(t, func(t *testing.T, k *sdk) {
		s := newScheduler(t, scheduler.WithDecorateTask(otelscheduler.Decorator(k.options(otelscheduler.WithAttributes(attribute.String("pool", "a")))...)))
		must(s.ScheduleAtFixedRate(0, time.Hour, explode, scheduler.Name("crashed")))
		must(s.ScheduleWithFixedDelay(0, time.Hour, nothing, scheduler.Name("done"), scheduler.MaxRuns(1)))
		must(s.ScheduleOn(scheduler.Every(time.Hour), nothing, scheduler.Name("never ran\xff"))).Stop()
		must(s.ScheduleOn(scheduler.Every(time.Hour), nothing, scheduler.Name("paused"))).Pause()
		must(s.ScheduleOn(scheduler.Every(time.Hour), nothing))
		must(s.Submit(nothing, scheduler.Name("one-shot")))
		synctest.Wait()
		runtime.GC()

		assert.Equal(t, map[string]float64{
			"pool=a,scheduler.task.name=crashed,scheduler.task.outcome=failed":           1,
			"pool=a,scheduler.task.name=done,scheduler.task.outcome=succeeded":           1,
			"pool=a,scheduler.task.name=never ran\uFFFD,scheduler.task.outcome=canceled": 1,
			"pool=a,scheduler.task.name=paused":                                          0,
		}, k.gauge(ended))
	})
}

func TestTasksThatShareANameCountAsOne(t *testing.T) {
	inBubble(t, func(t *testing.T, k *sdk) {
		s := k.scheduler()
		hourly := func(first time.Duration) *scheduler.Task {
			return must(s.ScheduleAtFixedRate(first, time.Hour, nothing, scheduler.Name("sync")))
		}
		second, first := hourly(2*time.Second), hourly(time.Second)
		advance(time.Minute)
		assert.Equal(t, syncAt(2), k.gauge(lastSuccess))
		assert.Equal(t, syncAt(3601), k.gauge(nextDue))

		first.Stop()
		assert.Equal(t, syncAt(3602), k.gauge(nextDue))
		assert.Equal(t, map[string]float64{syncLabel: 0}, k.gauge(ended))
		second.Stop()
		assert.Equal(t, map[string]float64{syncLabel + ",scheduler.task.outcome=canceled": 1}, k.gauge(ended))

		hourly(time.Minute)
		assert.Equal(t, map[string]float64{syncLabel: 0}, k.gauge(ended))
		assert.Equal(t, syncAt(0), k.gauge(firstScheduled))
		assert.Equal(t, syncAt(2), k.gauge(lastSuccess))
	})
}

func TestOnlyTheLastThousandEndedNamesAreKept(t *testing.T) {
	inBubble(t, func(t *testing.T, k *sdk) {
		s := k.scheduler()
		schedule := func(name string) *scheduler.Task {
			return must(s.ScheduleAtFixedRate(time.Hour, time.Hour, nothing, scheduler.Name(name)))
		}
		schedule("sync").Stop()
		require.Len(t, k.gauge(ended), 1)
		schedule("sync") // live again, so it must outlast all the others
		for i := range 1500 {
			schedule(fmt.Sprint(i)).Stop()
		}
		series := k.gauge(ended)
		assert.Len(t, series, 1001)
		assert.Subset(t, series, map[string]float64{
			syncLabel: 0,
			"scheduler.task.name=500,scheduler.task.outcome=canceled":  1,
			"scheduler.task.name=1499,scheduler.task.outcome=canceled": 1,
		})
	})
}

func TestEndedTasksAreNotKeptWhereNothingCollects(t *testing.T) {
	const tasks = 50_000
	s := newSDK(t).scheduler()
	churn := func(round int) int64 {
		for i := range tasks {
			must(s.ScheduleAtFixedRate(time.Hour, time.Hour, nothing, scheduler.Name("heartbeat"))).Stop()
			must(s.ScheduleAtFixedRate(time.Hour, time.Hour, nothing, scheduler.Name(fmt.Sprint(round, i)))).Stop()
		}
		return liveHeap()
	}
	before := churn(0)
	assert.Less(t, churn(1)-before, int64(8*tasks), "less than a pointer for each task")
}

func TestTheProviderKeepsNoClosedSchedulerInMemory(t *testing.T) {
	inBubble(t, func(t *testing.T, k *sdk) {
		s := must(scheduler.New(1, scheduler.WithDecorateTask(otelscheduler.Decorator(k.options()...))))
		must(s.ScheduleAtFixedRate(time.Hour, time.Hour, nothing, scheduler.Name("sync")))
		require.Len(t, k.gauge(ended), 1)
		require.NoError(t, s.Close())
		held := weak.Make(s)

		synctest.Wait()
		for i := 0; i < 10 && held.Value() != nil; i++ { // a stopped timer or a pool can hold on for a cycle or two
			runtime.GC()
		}
		assert.Nil(t, held.Value())
		assert.Empty(t, k.gauge(ended))
	})
}
