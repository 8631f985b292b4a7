package scheduler

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTasksAtEveryDistanceStartExactlyOnTimeAndInOrder(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		type start struct {
			at time.Duration
			id int
		}
		var got record[start]
		var want []start
		rng := rand.New(rand.NewPCG(1, 2))
		distance := func() time.Duration { return time.Duration(math.Exp2(rng.Float64() * 61)) }
		for id := range 5000 {
			delay := distance()
			task := must(f.Schedule(time.Hour, func(context.Context) error {
				got.add(start{f.elapsed(), id})
				return nil
			}))
			require.True(t, task.Reset(delay))
			if id%3 == 0 {
				require.True(t, task.Stop())
			} else {
				want = append(want, start{delay, id})
			}
		}
		require.NoError(t, f.Shutdown(t.Context()))
		slices.SortStableFunc(want, func(a, b start) int { return cmp.Compare(a.at, b.at) })
		assert.Equal(t, want, got.all())
	})
}
