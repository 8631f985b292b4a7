package cron

import (
	"errors"
	"fmt"
	"math/bits"
	"strconv"
	"strings"
	"time"

	gocron "github.com/netresearch/go-cron"
)

// searchYears is the longest wait for any date that a spec can name: February
// 29 comes back to a weekday after 28 years, or after 40 across a year like 2100.
const searchYears = 40

// The parser only ever sees UTC, so DSTSkip just spares it a search for gaps.
var parser = gocron.MustNewParser(
	gocron.SecondOptional | gocron.Minute | gocron.Hour | gocron.Dom | gocron.Month | gocron.Dow |
		gocron.Descriptor | gocron.Extended | gocron.DowOrDom | gocron.StepWildcard | gocron.DSTSkip |
		gocron.LenientSteps,
).WithMaxSearchYears(searchYears)

// A calendar is the set of clock readings that a spec matches. It knows no
// zone: a reading is a date and a time of day, in seconds since 1970-01-01 00:00.
type calendar struct{ schedule *gocron.SpecSchedule }

// first returns the earliest match that is not before the given reading.
func (c calendar) first(reading int64) int64 {
	return c.schedule.Next(time.Unix(c.skipToTimeOfDay(reading)-1, 0).UTC()).Unix()
}

// skipToTimeOfDay returns the earliest reading, from the given one on, whose time
// of day matches. The parser's own search would step there hour by hour and minute
// by minute, which takes ten times as long.
func (c calendar) skipToTimeOfDay(reading int64) int64 {
	units := [...]struct {
		matches      uint64
		length, many int64
	}{{c.schedule.Hour, 3600, 24}, {c.schedule.Minute, 60, 60}, {c.schedule.Second, 1, 60}}
	for i := 0; i < len(units); i++ {
		u := units[i]
		within := (reading%day + day) % (u.length * u.many) // the reading may be negative
		value := within / u.length
		switch next := value + int64(bits.TrailingZeros64(u.matches>>value)); {
		case next >= u.many: // start again, at the next day, hour or minute
			reading, i = reading-within+u.length*u.many, -1
		case next > value:
			reading += next*u.length - within
		}
	}
	return reading
}

func (c calendar) matchesEveryHour() bool {
	const allHours = 1<<24 - 1
	return c.schedule.Hour&allHours == allHours
}

// parseCalendar reads a descriptor, or fields.
func parseCalendar(words []string) (calendar, error) {
	if len(words) > 0 && strings.HasPrefix(words[0], "@") {
		return parseDescriptor(strings.ToLower(strings.Join(words, " ")))
	}
	words, err := sixFields(words)
	if err != nil {
		return calendar{}, err
	}
	return compileFields(words)
}

// compileFields reads the six fields from the second to the day of week.
func compileFields(words []string) (calendar, error) {
	// The parser's errors name no field, so the fields go in one at a time.
	var cal calendar
	spec := []string{"*", "*", "*", "*", "*", "*"}
	for i, f := range fields {
		var err error
		if spec[i], err = f.respell(words[i]); err == nil {
			cal, err = compile(strings.Join(spec, " "))
			if bad, ok := errors.AsType[*strconv.NumError](err); ok {
				err = fmt.Errorf("want %s, but found %q", f.values, bad.Num)
			} else if err != nil {
				err = fmt.Errorf("%w; the field takes %s", err, f.values)
			}
		}
		if err != nil {
			return calendar{}, fmt.Errorf("%s field %q: %w", f.name, words[i], err)
		}
	}
	if cal.schedule.Next(time.Unix(0, 0).UTC()).IsZero() {
		return calendar{}, fmt.Errorf("can never match: no date has day of month %q, month %q and day of week %q",
			words[dayOfMonth], words[month], words[dayOfWeek])
	}
	return cal, nil
}

func parseDescriptor(descriptor string) (calendar, error) {
	if descriptor == "@reboot" {
		return calendar{}, errors.New("@reboot names no time: call Submit when the program starts")
	}
	cal, err := compile(descriptor)
	if err != nil {
		return calendar{}, errors.New("unknown descriptor: want just one of @yearly, @annually, @monthly, @weekly, @daily, @midnight or @hourly, or @every and a duration")
	}
	return cal, nil
}

func compile(spec string) (calendar, error) {
	parsed, err := parser.Parse(spec)
	if err != nil {
		return calendar{}, err
	}
	schedule, ok := parsed.(*gocron.SpecSchedule)
	if !ok { // @none and the like
		return calendar{}, errors.New("names no time")
	}
	schedule.Location = time.UTC
	return calendar{schedule}, nil
}
