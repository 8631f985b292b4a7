package cron

import (
	"math"
	"time"
)

// Instants here are Unix seconds. An instant plus its zone's offset is a clock
// reading, which is what a calendar matches.
const (
	day = 24 * 60 * 60

	// lookBack exceeds every gap and repeat. The longest are a day, where a
	// zone has crossed the date line.
	lookBack = 2 * day

	// Slots lie after the zero time, which means "none", and are not sought
	// beyond some 500 million years, so that a year always fits an int.
	zeroTime = -62135596800
	horizon  = 1 << 54

	never = math.MaxInt64
)

// A trigger places a calendar's readings in a time zone. It is immutable.
type trigger struct {
	calendar calendar
	loc      *time.Location
}

// Next implements [scheduler.Trigger].
//
// Each period of constant offset contributes the matches that fall in its
// window, read with its offset. For a spec that matches every hour, the window
// is the period. For fixed times it opens late after a repeat, to leave out the
// second pass, and closes late before a gap, so that the skipped readings get
// the old offset. No window depends on after, which makes Next monotone.
func (t *trigger) Next(after time.Time) time.Time {
	if after.Unix() >= horizon {
		return time.Time{}
	}
	from := max(after.Unix(), zeroTime) + 1
	fixed := !t.calendar.matchesEveryHour()

	var (
		slot         int64 = never
		shown        int64 = zeroTime - lookBack // the clock has shown every reading before this
		asked, match int64 = never, never        // the last search, which a rare date shares among many periods
	)
	for p := t.periodFrom(from - lookBack); ; {
		next := p
		if p.end != never {
			next = t.periodFrom(p.end)
		}
		opens, closes := max(p.start, from), p.end
		if fixed {
			opens = max(opens, shown-p.offset)
			closes += max(next.offset-p.offset, 0)
		}
		if opens < closes {
			if reading := opens + p.offset; reading < asked || reading > match {
				asked, match = reading, t.calendar.first(reading)
			}
			if at := match - p.offset; at < closes {
				slot = min(slot, at)
			}
		}
		if slot < p.end {
			return time.Unix(slot, 0).In(t.loc)
		}
		shown = max(shown, p.end+p.offset)
		p = next
	}
}

// A period is a stretch of time, [start, end), in which a zone keeps one offset.
// The next period may have the same one.
type period struct{ start, end, offset int64 }

func (t *trigger) periodFrom(start int64) period {
	at := time.Unix(start, 0).In(t.loc)
	_, offset := at.Zone()
	_, end := at.ZoneBounds()
	p := period{start, end.Unix(), int64(offset)}
	switch {
	case end.IsZero():
		p.end = never
	case p.end <= start:
		// Past a zone's table of changes, ZoneBounds ends a leap year a day early.
		p.end = start - start%day + day
	}
	return p
}
