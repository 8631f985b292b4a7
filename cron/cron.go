// Package cron turns crontab expressions into triggers for
// [scheduler.Scheduler.ScheduleOn].
//
// A spec has five fields, or six with seconds first:
//
//	[second] minute hour day-of-month month day-of-week
//
// Each field is a list of values (5, MON, friday), ranges (9-17), steps (*/15,
// 0/15) or wildcards (*, and ? in the day fields). The day of month also takes
// L (the last day), LW (the last weekday) and 15W (the weekday nearest the 15th).
// The day of week also takes 5L (the last Friday) and 5#3 (the third), and Sunday
// is 0 or 7. If neither day field starts with a wildcard, a day that fits either
// one matches. Quartz's seventh field, the year, is accepted if it is *.
//
// One of @yearly, @annually, @monthly, @weekly, @daily, @midnight and @hourly
// may stand for the fields, and CRON_TZ=zone or TZ=zone may precede them.
// "@every 1h30m" is [scheduler.Every], which counts from the Unix epoch and
// knows no zone.
//
// A spec that means something else in another dialect, such as AWS's six fields
// or a weekday number in Quartz's form, is refused with what to write instead.
//
// On the day clocks change, each fixed time of day runs once: a skipped time
// runs later by the length of the gap, and a repeated time runs in its first
// pass. A spec that matches all 24 hours keeps its pace instead: it runs
// whenever the clock shows a matching time.
package cron

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/scheduler/scheduler"
)

const maxSpecBytes = 1000

// Parse returns the trigger that spec describes, read in the zone of its
// CRON_TZ= or TZ= prefix, or else in loc. Letter case and the kind and amount
// of blank space do not matter. The trigger is safe for concurrent use, and
// returns times in its own zone. @every needs no zone, and ignores one.
//
// The error wraps [scheduler.ErrInvalid] and names the cause: a spec that is
// malformed, belongs to another dialect, can never match or is longer than 1,000
// bytes, or a nil loc with no prefix.
func Parse(spec string, loc *time.Location) (scheduler.Trigger, error) {
	if len(spec) > maxSpecBytes {
		return nil, fmt.Errorf("%w: cron spec is %d bytes long, and the limit is %d", scheduler.ErrInvalid, len(spec), maxSpecBytes)
	}
	t, err := parse(strings.Fields(spec), loc)
	if err != nil {
		return nil, fmt.Errorf("%w: cron spec %q: %w", scheduler.ErrInvalid, spec, err)
	}
	return t, nil
}

func parse(words []string, loc *time.Location) (scheduler.Trigger, error) {
	if len(words) > 0 {
		key, name, found := strings.Cut(words[0], "=")
		if found && (strings.EqualFold(key, "CRON_TZ") || strings.EqualFold(key, "TZ")) {
			var err error
			if loc, err = loadZone(strings.Trim(name, `"'`)); err != nil {
				return nil, err
			}
			words = words[1:]
		}
	}
	if len(words) > 0 && strings.EqualFold(words[0], "@every") {
		return parseEvery(strings.Join(words[1:], " "))
	}
	cal, err := parseCalendar(words)
	if err != nil {
		return nil, err
	}
	if loc == nil {
		return nil, errors.New("loc is nil, and no CRON_TZ= prefix names a time zone")
	}
	return &trigger{calendar: cal, loc: loc}, nil
}

// paddedUnit matches a unit of a duration with the blanks around it.
var paddedUnit = regexp.MustCompile(` ?(\pL+) ?`)

func parseEvery(text string) (scheduler.Trigger, error) {
	compact := paddedUnit.ReplaceAllString(strings.ToLower(text), "$1")
	period, err := time.ParseDuration(compact)
	if err != nil || period <= 0 {
		return nil, fmt.Errorf("want a positive duration in h, m, s or ms, as in @every 1h30m (a day is 24h), but found %q", text)
	}
	return scheduler.Every(period), nil
}

var zoneWord = regexp.MustCompile(`[a-z]+`)

// loadZone finds a zone by name. The zone database minds letter case and cannot
// be listed, so its two usual spellings, Like/This and LIKE_THIS, are tried too.
func loadZone(name string) (*time.Location, error) {
	if name == "" { // time.LoadLocation would read it as UTC
		return nil, errors.New("the prefix names no time zone")
	}
	loc, err := time.LoadLocation(name)
	if err == nil {
		return loc, nil
	}
	capitalized := zoneWord.ReplaceAllStringFunc(strings.ToLower(name), func(word string) string {
		return strings.ToUpper(word[:1]) + word[1:]
	})
	for _, spelling := range []string{capitalized, strings.ToUpper(name)} {
		if loc, err := time.LoadLocation(spelling); err == nil {
			return loc, nil
		}
	}
	return nil, fmt.Errorf("time zone %q: %w", name, err)
}
