package cron

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A field is one of the six columns of a spec.
type field struct {
	name   string
	all    string // the range that a wildcard stands for
	values string // what an error suggests
	size   int    // the largest step that means what it says
}

const (
	second = iota
	minute
	hour
	dayOfMonth
	month
	dayOfWeek
)

var fields = [...]field{
	second:     {"second", "0-59", "0-59", 60},
	minute:     {"minute", "0-59", "0-59", 60},
	hour:       {"hour", "0-23", "0-23", 24},
	dayOfMonth: {"day of month", "1-31", "1-31", 31},
	month:      {"month", "1-12", "1-12 or JAN-DEC", 12},
	dayOfWeek:  {"day of week", "0-7", "0-7 or SUN-SAT", 7},
}

var (
	wildcard = regexp.MustCompile(`^[*?](/|$)`)
	// The parser lets a plus sign pass, and ignores the end of a range from a wildcard.
	misread = regexp.MustCompile(`\+|^[*?]-`)
	// It blames this one on an option that its caller has not set.
	misplacedW = regexp.MustCompile(`w.`)
	// It knows 5L and FRIL only as 5#L and FRI#L.
	lastOfMonth = regexp.MustCompile(`^(\d+|[a-z]{3})l$`)
	// Jenkins's H and cronie's ~ leave the choice of a value to the scheduler.
	spread = regexp.MustCompile(`^h($|[(/])|~`)
	// The parser knows a name by its first three letters only.
	longName = regexp.MustCompile(`[a-z]{4,}`)
)

// respell returns the field's text in the parser's dialect, and refuses the
// mistakes that the parser would accept or explain badly.
func (f field) respell(text string) (string, error) {
	items := strings.Split(longName.ReplaceAllStringFunc(strings.ToLower(text), f.shorten), ",")
	for i, item := range items {
		if err := f.check(item); err != nil {
			return "", err
		}
		switch {
		case i > 0 && wildcard.MatchString(item):
			// In crontab only a leading wildcard leaves a day field
			// unrestricted. To the parser, one anywhere in the list does.
			items[i] = f.all + item[1:]
		case f == fields[dayOfWeek]:
			items[i] = lastOfMonth.ReplaceAllString(item, "${1}#l")
		}
	}
	return strings.Join(items, ","), nil
}

// check refuses a mistake in one item of the field's list.
func (f field) check(item string) error {
	start, step, _ := strings.Cut(item, "/")
	switch n, _ := strconv.Atoi(step); { // the parser reports a step that is no number
	case item == "":
		return errors.New("the list has an empty item")
	case spread.MatchString(item):
		return errors.New("a hashed or random value (Jenkins's H, cronie's ~) is not supported: write a fixed one, and spread the runs with scheduler.Jitter")
	case strings.Contains(item, "?") && f != fields[dayOfMonth] && f != fields[dayOfWeek]:
		return errors.New("? belongs in the day fields only: write * for every value")
	case item == "l" && f == fields[dayOfWeek]:
		return errors.New("the L needs a day: write FRIL for the last Friday of the month, or SAT for what Quartz means by L alone")
	case n > f.size:
		return fmt.Errorf("the step must be at most %d, since it starts afresh when the field does: use @every for a longer period", f.size)
	case start == "" && n > 0:
		return fmt.Errorf("the step has no start: write */%d", n)
	case misread.MatchString(item), f == fields[dayOfMonth] && misplacedW.MatchString(item):
		return fmt.Errorf("%q is not a value, a range or a step, such as 5, 1-5 or */5", item)
	}
	return nil
}

// shorten cuts the name of a month or a weekday, in full (friday) or in part
// (sept), to three letters. It keeps a weekday's L, and any other word.
func (f field) shorten(word string) string {
	abbreviates := func(word string, name fmt.Stringer) bool {
		return strings.HasPrefix(strings.ToLower(name.String()), word)
	}
	switch f {
	case fields[month]:
		for m := time.January; m <= time.December; m++ {
			if abbreviates(word, m) {
				return word[:3]
			}
		}
	case fields[dayOfWeek]:
		name := strings.TrimSuffix(word, "l") // no weekday's name has an L
		for d := time.Sunday; d <= time.Saturday; d++ {
			if abbreviates(name, d) {
				return word[:3] + word[len(name):]
			}
		}
	}
	return word
}
