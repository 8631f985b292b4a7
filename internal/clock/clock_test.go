package clock

import (
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// inBubble runs test with a clock that has just started, in virtual time.
func inBubble(t *testing.T, test func(*testing.T, *Clock)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var c Clock
		c.Start()
		test(t, &c)
	})
}

func TestAddNeverGoesBackAndSaturates(t *testing.T) {
	assert.Equal(t, Instant(7), Instant(5).Add(2))
	assert.Equal(t, Instant(5), Instant(5).Add(0))
	assert.Equal(t, Instant(5), Instant(5).Add(math.MinInt64))
	assert.Equal(t, Never-1, Instant(5).Add(math.MaxInt64-6))
	assert.Equal(t, Never, Instant(5).Add(math.MaxInt64))
	assert.Equal(t, Never, Never.Add(1))
}

func TestClockCountsFromOne(t *testing.T) {
	inBubble(t, func(t *testing.T, c *Clock) {
		assert.Equal(t, Instant(1), c.Now())
		assert.False(t, c.AlwaysAdvances())
		time.Sleep(time.Hour)
		assert.Equal(t, Instant(time.Hour+1), c.Now())
		assert.Equal(t, c.Now(), c.Read().Now)
		assert.WithinDuration(t, time.Now(), c.Monotonic(c.Now()), 0)
	})
}

func TestDriftKeepsTheAnchorAndAStepReplacesIt(t *testing.T) {
	for _, sign := range []time.Duration{1, -1} {
		inBubble(t, func(t *testing.T, c *Clock) {
			first := c.Read().Anchor
			time.Sleep(time.Hour)
			c.Step(sign * maxDrift)
			assert.Same(t, first, c.Read().Anchor)
			assert.WithinDuration(t, time.Now().Add(sign*maxDrift), c.Read().Wall(), 0)

			c.Step(sign)
			assert.Same(t, first, c.Anchor(), "only a reading sees a step")
			now := c.Read()
			assert.Same(t, now.Anchor, c.Anchor())
			assert.Equal(t, 1, now.Anchor.Steps())
			assert.Equal(t, sign*(maxDrift+1), now.Anchor.StepSince(first))
			assert.WithinDuration(t, time.Now().Add(sign*(maxDrift+1)), now.Wall(), 0)
		})
	}
}

func TestReadersThatRaceSeeOneStep(t *testing.T) {
	inBubble(t, func(t *testing.T, c *Clock) {
		c.Read()
		for step := range 100 {
			c.Step(time.Second)
			var wg sync.WaitGroup
			for range 4 {
				wg.Go(func() { assert.Equal(t, step+1, c.Read().Anchor.Steps()) })
			}
			wg.Wait()
		}
	})
}

func TestStepMovesNoDeadline(t *testing.T) {
	inBubble(t, func(t *testing.T, c *Clock) {
		c.Step(time.Hour)
		assert.WithinDuration(t, time.Now().Add(time.Second), c.Deadline(c.Now().Add(time.Second)), 0)
	})
}

func TestAnchorConvertsBothWaysAndSaturates(t *testing.T) {
	inBubble(t, func(t *testing.T, c *Clock) {
		time.Sleep(time.Hour)
		a := c.Read().Anchor
		for _, i := range []Instant{1, c.Now(), 1 << 60} {
			assert.Equal(t, i, a.Instant(a.Time(i)))
		}
		assert.Equal(t, c.Now()+5, a.Instant(time.Now().Add(5).In(time.FixedZone("east", 3600))))
		assert.Zero(t, a.Instant(time.Now().Add(-2*time.Hour)))
		assert.Zero(t, a.Instant(time.Time{}))
		assert.Equal(t, Never, a.Instant(time.Now().AddDate(1000, 0, 0)))
	})
}

func TestWallTimeOfTheRealClockHasNoMonotonicPart(t *testing.T) {
	var c Clock
	c.Start()
	assert.NotContains(t, c.Read().Wall().String(), "m=")
}
