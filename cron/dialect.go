package cron

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// This file recognizes the specs of other schedulers that would be misread, or
// blamed on the wrong field, and says what to write instead.

var (
	awsCall     = regexp.MustCompile(`(?i)^(cron|rate|at) ?\( ?(.*?) ?\)$`)
	awsInterval = regexp.MustCompile(`^([1-9]\d{0,4}) (minute|hour|day)s?$`)
	yearField   = regexp.MustCompile(`^[*?\d][*\d,/-]*$`)
	fullYear    = regexp.MustCompile(`^\d{4}([,/-]|$)`)
	number      = regexp.MustCompile(`\d+`)
)

// sixFields returns the fields of a spec from the second to the day of week.
func sixFields(words []string) ([]string, error) {
	if call := awsCall.FindStringSubmatch(strings.Join(words, " ")); call != nil {
		return nil, explainAWSCall(strings.ToLower(call[1]), call[2])
	}
	if len(words) > 5 && strings.ContainsAny(words[5][:1], "#/") {
		return nil, fmt.Errorf("%q follows the fields: leave out any command or comment", strings.Join(words[5:], " "))
	}
	switch {
	case len(words) == 5:
		return append([]string{"0"}, words...), nil
	case len(words) == 6:
		if err := explainAWSFields(words); err != nil {
			return nil, fmt.Errorf("%w. If the first field is seconds, write * for the ?", err)
		}
		if fullYear.MatchString(words[5]) {
			return nil, explainYear(words[5])
		}
		if words[dayOfMonth] == "?" {
			return words, explainWeekdayNumber(words[dayOfWeek])
		}
		return words, nil
	case len(words) == 7 && words[6] == "*":
		return words[:6], explainWeekdayNumber(words[dayOfWeek])
	case len(words) == 7 && yearField.MatchString(words[6]):
		return nil, explainYear(words[6])
	}
	err := fmt.Errorf("want 5 fields, or 6 with seconds first, but found %d", len(words))
	if len(words) > 6 {
		err = fmt.Errorf("%w: leave out any command or comment", err)
	}
	return nil, err
}

func explainYear(year string) error {
	return fmt.Errorf("the year %q is not supported: leave it out, and return scheduler.ErrFinished from the last run, or use ScheduleAt for one date", year)
}

// explainAWSCall refuses cron(argument), rate(argument) or at(argument).
func explainAWSCall(name, argument string) error {
	switch name {
	case "at":
		return errors.New("at(...) is AWS's form: use ScheduleAt")
	case "rate":
		if interval := awsInterval.FindStringSubmatch(strings.ToLower(argument)); interval != nil {
			n, _ := strconv.Atoi(interval[1]) // the pattern admits only a short number
			unit := interval[2][:1]
			if unit == "d" {
				n, unit = 24*n, "h"
			}
			return fmt.Errorf(`rate(...) is AWS's form: write "@every %d%s"`, n, unit)
		}
		return errors.New(`rate(...) is AWS's form: use a spec such as "@every 5m"`)
	}
	if err := explainAWSFields(strings.Fields(argument)); err != nil {
		return err
	}
	return errors.New("cron(...) is AWS's form: give the five fields from minute to day of week alone, with weekdays by name")
}

// explainAWSFields refuses words that are AWS's six fields, from minute to year.
// It returns nil for any others. AWS requires a ? in one of its day fields, and
// with seconds first those two places are the hour and the month.
func explainAWSFields(words []string) error {
	if len(words) != 6 || words[2] != "?" && words[4] != "?" || !yearField.MatchString(words[5]) {
		return nil
	}
	weekdays, ok := nameWeekdays(words[4], quartzSunday)
	if strings.EqualFold(weekdays, "L") {
		weekdays = "SAT"
	}
	five := strings.ReplaceAll(strings.Join(append(words[:4:4], weekdays), " "), "?", "*")
	if _, err := compileFields(strings.Fields("0 " + five)); err != nil || !ok {
		return nil
	}
	err := fmt.Errorf("these are AWS's six fields, which end with a year: write %q", five)
	if words[5] != "*" {
		err = fmt.Errorf("%w; %w", err, explainYear(words[5]))
	}
	return err
}

// The number that each dialect gives to Sunday. AWS counts as Quartz does.
const (
	springSunday = 0
	quartzSunday = 1
)

// explainWeekdayNumber refuses a day of week field, in a spec that may be
// Quartz's, if it gives a day by number. It returns nil otherwise.
func explainWeekdayNumber(text string) error {
	spring, ok := nameWeekdays(text, springSunday)
	if !ok || spring == text { // a number out of range is left to the parser
		return nil
	}
	readings := fmt.Sprintf("%q for Spring", spring)
	if quartz, ok := nameWeekdays(text, quartzSunday); ok {
		readings = fmt.Sprintf("%q for Quartz or %s", quartz, readings)
	}
	return fmt.Errorf("day of week field %q: a number is ambiguous here, since Quartz counts Sunday as 1 and Spring as 0; write the day's name: %s", text, readings)
}

// nameWeekdays replaces the days' numbers in a day of week field by their names.
// It reports whether each was a day's number in the dialect that starts at sunday.
func nameWeekdays(text string, sunday int) (string, bool) {
	ok := true
	items := strings.Split(text, ",")
	for i, item := range items {
		days, rest := item, "" // a number after / or # is not a day
		if end := strings.IndexAny(item, "/#"); end >= 0 {
			days, rest = item[:end], item[end:]
		}
		named := number.ReplaceAllStringFunc(days, func(digits string) string {
			n, err := strconv.Atoi(digits)
			if err != nil || n < sunday || n > 7 {
				ok = false
				return digits
			}
			return strings.ToUpper(time.Weekday((n - sunday) % 7).String()[:3])
		})
		// A step with no end stops at Saturday in Quartz, and at Sunday here.
		if sunday == quartzSunday && named != days && strings.HasPrefix(rest, "/") && !strings.Contains(days, "-") {
			named += "-SAT"
		}
		items[i] = named + rest
	}
	return strings.Join(items, ","), ok
}
