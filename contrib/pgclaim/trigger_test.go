package pgclaim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/cron"
)

func TestLatestSlotIsFoundExactlyInBoundedCalls(t *testing.T) {
	for _, period := range []time.Duration{1, 7, time.Second, time.Hour} {
		for _, passed := range []int64{0, 1, maxCounted, 100_000} {
			for _, offset := range []time.Duration{0, period / 2, period - 1} {
				every, calls := scheduler.Every(period), 0
				slots := timetable{trigger: triggerFunc(func(after time.Time) time.Time {
					calls++
					return every.Next(after)
				})}
				first := every.Next(past).UnixNano()
				want := first + passed*int64(period)
				latest, moved := slots.seek(first, want+int64(offset))
				assert.Equal(t, want, latest)
				assert.LessOrEqual(t, moved, passed)
				assert.GreaterOrEqual(t, moved, min(passed, maxCounted))
				assert.LessOrEqual(t, calls, maxCounted+64)
			}
		}
	}
}

func TestTriggersAreToldApartByTheirSlots(t *testing.T) {
	id := func(spec string, now time.Time) int64 {
		trigger, err := cron.Parse(spec, time.UTC)
		require.NoError(t, err)
		slots, err := newTimetable(trigger, now)
		require.NoError(t, err)
		return slots.id
	}
	seen := map[int64]string{}
	for _, spec := range []string{
		"0 2 * * *", "0 3 * * *", "0 2,3 * * *", "0 2 * * MON-FRI", "0 2 * * MON-SAT", "0 2 1 * *", "0 2 L * *", "0 2 1-30 * *",
		"0 2 * 1-11 *", "0 * * * *", "0 0-22 * * *", "* * * * *", "* * * * MON-SAT", "CRON_TZ=Europe/London 0 2 * * *",
	} {
		assert.Empty(t, seen[id(spec, past)], spec)
		seen[id(spec, past)] = spec
	}
	assert.Equal(t, id("0 0 * * *", past), id("@daily", past.Add(1000*day)))
	assert.Equal(t, int64(4675213834972087117), id("0 2 * * *", past), "tables hold this value")
}
