package pgclaim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
)

func TestLatestSlotIsFoundExactlyInFewCalls(t *testing.T) {
	for _, period := range []time.Duration{1, 7, time.Second, day} {
		for _, offset := range []time.Duration{0, period / 2, period - 1} {
			every, calls := scheduler.Every(period), 0
			slot := every.Next(past)
			p, err := locate(triggerFunc(func(after time.Time) time.Time {
				calls++
				return every.Next(after)
			}), slot.Add(offset))
			require.NoError(t, err)
			assert.Equal(t, slot, p.slot.UTC())
			assert.Equal(t, slot.Add(period), p.next.UTC())
			assert.LessOrEqual(t, calls, 64)
		}
	}
}
