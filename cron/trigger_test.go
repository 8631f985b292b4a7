package cron_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var changingZones = []struct {
	name string
	year int
}{
	{"America/New_York", 2026},
	{"America/New_York", 2040},      // ZoneBounds is wrong on its last day
	{"Europe/Dublin", 2026},         // winter is the exception
	{"Australia/Lord_Howe", 2026},   // by half an hour
	{"Antarctica/Troll", 2026},      // by two hours
	{"America/Havana", 2026},        // midnight is skipped, and repeated
	{"America/Santiago", 2026},      // back from midnight into the day before
	{"America/Nuuk", 2026},          // on from 23:00 into the next day
	{"Pacific/Chatham", 2026},       // at a quarter to
	{"Pacific/Apia", 2011},          // December 30 is skipped
	{"Pacific/Kwajalein", 1969},     // 23 hours are repeated
	{"America/Ciudad_Juarez", 2022}, // two repeats in a month
}

// A tick is what a clock on the wall shows at one instant.
type tick struct {
	at, shows time.Time // shows is in UTC, to compare as a bare reading
	repeat    bool      // it has shown this before
	skipped   bool      // it jumped over this, and would have shown it now
}

const tickLength = 15 * time.Minute

// watchClock is the oracle: it looks at the clock every quarter of an hour, with
// no cron library, no zone bounds and no search.
func watchClock(loc *time.Location, from, to time.Time) (ticks []tick, changes []time.Time) {
	var latest time.Time
	for at := from; at.Before(to); at = at.Add(tickLength) {
		local := at.In(loc)
		shows := time.Date(local.Year(), local.Month(), local.Day(), local.Hour(), local.Minute(), 0, 0, time.UTC)
		if len(ticks) > 0 {
			expected := ticks[len(ticks)-1].shows.Add(tickLength)
			if !shows.Equal(expected) {
				changes = append(changes, at)
			}
			for lost := expected; lost.Before(shows); lost = lost.Add(tickLength) {
				ticks = append(ticks, tick{at: at.Add(lost.Sub(expected)), shows: lost, skipped: true})
			}
		}
		ticks = append(ticks, tick{at: at, shows: shows, repeat: !shows.After(latest)})
		if shows.After(latest) {
			latest = shows
		}
	}
	return ticks, changes
}

func TestWholeYearsAgreeWithAWatchedClock(t *testing.T) {
	at := func(c time.Time, hours []int, minutes ...int) bool {
		return (hours == nil || slices.Contains(hours, c.Hour())) && slices.Contains(minutes, c.Minute())
	}
	specs := []struct {
		spec      string
		everyHour bool
		matches   func(c time.Time) bool
	}{
		{"0 0 * * *", false, func(c time.Time) bool { return at(c, []int{0}, 0) }},
		{"30 1 * * *", false, func(c time.Time) bool { return at(c, []int{1}, 30) }},
		{"0,30 2 * * *", false, func(c time.Time) bool { return at(c, []int{2}, 0, 30) }},
		{"15,30 2,3 * * *", false, func(c time.Time) bool { return at(c, []int{2, 3}, 15, 30) }},
		{"0,45 1,2 * * *", false, func(c time.Time) bool { return at(c, []int{1, 2}, 0, 45) }},
		{"*/15 23-3 * * SAT,SUN", false, func(c time.Time) bool { return (c.Hour()+1)%24 <= 4 && c.Weekday()%6 == 0 }},
		{"45 */2 * * *", false, func(c time.Time) bool { return c.Hour()%2 == 0 && c.Minute() == 45 }},
		{"30 0-22 * * 0", false, func(c time.Time) bool { return c.Hour() != 23 && c.Minute() == 30 && c.Weekday() == 0 }},
		{"30 2 30 * 0L", false, func(c time.Time) bool {
			return at(c, []int{2}, 30) && (c.Day() == 30 || c.Weekday() == 0 && c.AddDate(0, 0, 7).Month() != c.Month())
		}},
		{"@hourly", true, func(c time.Time) bool { return at(c, nil, 0) }},
		{"*/15 * * * SUN", true, func(c time.Time) bool { return c.Weekday() == time.Sunday }},
		{"15,30 0-23 * * SAT", true, func(c time.Time) bool { return at(c, nil, 15, 30) && c.Weekday() == time.Saturday }},
	}
	for _, z := range changingZones {
		t.Run(fmt.Sprint(z.name, " ", z.year), func(t *testing.T) {
			t.Parallel()
			loc := zone(t, z.name)
			from := time.Date(z.year, time.January, 1, 0, 0, 0, 0, time.UTC)
			ticks, changes := watchClock(loc, from, from.AddDate(1, 2, 0))
			require.NotEmpty(t, changes)

			// Besides going from slot to slot, ask from all around each change
			// and the year's end.
			var probes []time.Time
			for _, change := range append(changes, from.AddDate(1, 0, 0)) {
				for d := -26 * time.Hour; d <= 26*time.Hour; d += tickLength {
					probes = append(probes, change.Add(d), change.Add(d-time.Nanosecond))
				}
			}
			for _, s := range specs {
				var want []time.Time
				for _, k := range ticks {
					if s.matches(k.shows) && (s.everyHour && !k.skipped || !s.everyHour && !k.repeat) {
						want = append(want, k.at)
					}
				}
				slices.SortFunc(want, time.Time.Compare)

				trigger := parse(t, s.spec, loc)
				for _, after := range slices.Concat([]time.Time{from}, want[:len(want)-1], probes) {
					i, _ := slices.BinarySearchFunc(want, after.Add(time.Nanosecond), time.Time.Compare)
					if got := trigger.Next(after); !got.Equal(want[i]) {
						require.Failf(t, "wrong slot", "%q after %v: got %v, want %v", s.spec, after.In(loc), got, want[i].In(loc))
					}
				}
			}
		})
	}
}

func TestTheDayClocksChange(t *testing.T) {
	for _, c := range []struct{ name, zone, day, spec, want string }{
		{"skipped times all shift", "Europe/Berlin", "2026-03-29", "0,30 2 * * *", "29T03:00+02 29T03:30+02 30T02:00+02"},
		{"a shifted time merges with a real one", "Europe/Berlin", "2026-03-29", "0 2,3 * * *", "29T03:00+02 30T02:00+02"},
		{"a shifted time can follow a later one", "Australia/Lord_Howe", "2026-10-04", "15,40 2 * * *", "04T02:40+11 04T02:45+11 05T02:15+11"},
		{"a repeated time runs once", "Europe/Berlin", "2026-10-25", "30 2 * * *", "25T02:30+02 26T02:30+01"},
		{"hourly through a gap", "Europe/Berlin", "2026-03-29", "30 * * * *", "29T00:30+01 29T01:30+01 29T03:30+02 29T04:30+02"},
		{"hourly through a repeat", "Europe/Berlin", "2026-10-25", "0 * * * *", "25T01:00+02 25T02:00+02 25T02:00+01 25T03:00+01"},
	} {
		loc := zone(t, c.zone)
		day, err := time.ParseInLocation(time.DateOnly, c.day, loc)
		require.NoError(t, err)
		assert.Equal(t, c.want, slots(parse(t, c.spec, loc), day, len(strings.Fields(c.want)), "02T15:04-07"), c.name)
	}
}

func TestARepeatOutlastsAChangeOfName(t *testing.T) {
	// A zone file (RFC 8536): back from 03:00 to 02:00, and renamed at 02:10.
	back := int32(newYear.Add(2 * time.Hour).Unix())
	type kind struct {
		Offset    int32
		DST, Name byte
	}
	data, err := binary.Append([]byte("TZif"), binary.BigEndian, struct {
		_       [16]byte
		Counts  [6]int32
		Changes [2]int32
		Into    [2]byte
		Kinds   [3]kind
		Names   [6]byte
	}{
		Counts:  [6]int32{3: 2, 4: 3, 5: 6},
		Changes: [2]int32{back, back + 600},
		Into:    [2]byte{1, 2},
		Kinds:   [3]kind{{Offset: 3600}, {Name: 2}, {Name: 4}},
		Names:   [6]byte{'A', 0, 'B', 0, 'C', 0},
	})
	require.NoError(t, err)
	loc, err := time.LoadLocationFromTZData("renamed", data)
	require.NoError(t, err)
	assert.Equal(t, "01T02:30A 02T02:30C", slots(parse(t, "30 2 * * *", loc), newYear, 2, "02T15:04MST"))
}

func TestRareDatesAreFound(t *testing.T) {
	for spec, want := range map[string]string{
		"0 0 * 2 MON#5": "2044-02-29 2072-02-29 2112-02-29 2140-02-29",
		"0 0 29 2 */7":  "2032-02-29 2060-02-29 2088-02-29 2128-02-29",
	} {
		assert.Equal(t, want, slots(parse(t, spec, zone(t, "America/New_York")), newYear, 4, time.DateOnly), spec)
	}
}

func TestTheZoneOfTheArgumentDoesNotMatter(t *testing.T) {
	for _, loc := range []*time.Location{time.Local, time.UTC, time.FixedZone("odd", 5*3600+17)} {
		trigger := parse(t, "0 9 * * *", loc)
		for _, other := range []string{"UTC", "Asia/Kathmandu", "America/Adak"} {
			next := trigger.Next(newYear.In(zone(t, other)))
			assert.Equal(t, trigger.Next(newYear), next)
			assert.Same(t, loc, next.Location())
			assert.Equal(t, "09:00:00", next.Format(time.TimeOnly))
		}
	}
}

func TestNextTakesAnyTime(t *testing.T) {
	trigger := parse(t, "@daily", zone(t, "America/New_York"))
	for _, after := range []time.Time{{}, time.Unix(math.MinInt64, 0), time.Time{}.AddDate(-5, 0, 0)} {
		assert.Equal(t, "0001-01-01 00:00:00", trigger.Next(after).Format(time.DateTime))
		assert.False(t, trigger.Next(after).IsZero())
	}
	assert.Equal(t, "1000000-01-01 00:00:00", trigger.Next(time.Date(1e6, 1, 1, 0, 0, 0, 0, time.UTC)).Format(time.DateTime))
	assert.Zero(t, trigger.Next(time.Unix(math.MaxInt64, 0)))
}

func TestTriggerIsSafeForConcurrentUse(t *testing.T) {
	trigger := parse(t, "30 2 * * 0", zone(t, "Europe/Berlin"))
	var wg sync.WaitGroup
	for years := range 8 {
		after := newYear.AddDate(years, 0, 0)
		want := slots(trigger, after, 100, time.RFC3339)
		wg.Go(func() { assert.Equal(t, want, slots(trigger, after, 100, time.RFC3339)) })
	}
	wg.Wait()
}

func TestNextDoesNotAllocate(t *testing.T) {
	trigger := parse(t, "30 9 * * MON-FRI", zone(t, "Europe/Berlin"))
	assert.Zero(t, testing.AllocsPerRun(100, func() { trigger.Next(newYear) }))
}

func BenchmarkNext(b *testing.B) {
	for _, c := range []struct{ name, spec string }{
		{"second", "* * * * * *"},
		{"quarter", "*/15 * * * *"},
		{"weekday", "30 9 * * MON-FRI"},
		{"monthly", "0 18 LW * *"},
		{"rarest", "0 0 * 2 MON#5"},
	} {
		b.Run(c.name, func(b *testing.B) {
			trigger := parse(b, c.spec, zone(b, "Europe/Berlin"))
			b.ReportAllocs()
			for b.Loop() {
				trigger.Next(newYear)
			}
		})
	}
}
