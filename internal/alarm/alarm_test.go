package alarm

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAlarmDoesNotHoldBackVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a Alarm
		defer a.Close()
		for _, d := range []time.Duration{math.MinInt64, 0, time.Hour, math.MaxInt64} {
			start := time.Now()
			a.Set(d)
			time.Sleep(time.Minute)
			assert.Equal(t, time.Minute, time.Since(start))
		}
	})
}
