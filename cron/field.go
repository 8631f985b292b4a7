package cron

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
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
)

// respell returns the field's text in the parser's dialect, and refuses the
// mistakes that the parser would accept or explain badly.
func (f field) respell(text string) (string, error) {
	items := strings.Split(strings.ToLower(text), ",")
	for i, item := range items {
		_, step, _ := strings.Cut(item, "/")
		switch n, _ := strconv.Atoi(step); { // the parser reports a step that is no number
		case n > f.size:
			return "", fmt.Errorf("the step must be at most %d, since it starts afresh when the field does", f.size)
		case item == "":
			return "", errors.New("the list has an empty item")
		case misread.MatchString(item), f == fields[dayOfMonth] && misplacedW.MatchString(item):
			return "", fmt.Errorf("%q is not a value, a range or a step", item)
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
