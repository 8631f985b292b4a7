package statuspage

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestASpanTakesTheUnitThatReadsBest(t *testing.T) {
	for span, want := range map[time.Duration]string{
		0:                         "0 s",
		300 * time.Nanosecond:     "0.3 µs",
		999_700 * time.Nanosecond: "1 ms",
		40 * time.Millisecond:     "40 ms",
		2540 * time.Millisecond:   "2.5 s",
		89 * time.Second:          "89 s",
		90 * time.Second:          "2 min",
		time.Hour:                 "60 min",
		47 * time.Hour:            "47 h",
		7 * 24 * time.Hour:        "7 d",
		math.MaxInt64:             "292 y",
	} {
		assert.Equal(t, want, formatSpan(seconds(span.Seconds())), span)
	}
}

func TestATimeWithinHalfASecondIsNow(t *testing.T) {
	now := time.Date(2030, 1, 1, 9, 0, 0, 0, time.UTC)
	for ahead, want := range map[time.Duration]string{
		-600 * time.Millisecond: ">1 s ago<",
		-400 * time.Millisecond: ">now<",
		400 * time.Millisecond:  ">now<",
		600 * time.Millisecond:  ">in 1 s<",
	} {
		assert.Contains(t, formatWhen(now, now.Add(ahead)), want, ahead)
	}
}

func TestCountsAreGroupedInThrees(t *testing.T) {
	for n, want := range map[uint64]string{0: "0", 999: "999", 1000: "1,000", 12_003_040: "12,003,040"} {
		assert.Equal(t, want, formatCount(n))
	}
}
