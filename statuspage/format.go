package statuspage

import (
	"fmt"
	"html/template"
	"log/slog"
	"math"
	"strconv"
	"strings"
	"time"
)

const maxTextBytes = 500

type seconds float64

// units are those that a span is shown in. Each serves until the span, rounded,
// reaches its limit.
var units = []struct {
	name        string
	size, limit float64
}{
	{"µs", 1e-6, 1000}, {"ms", 1e-3, 1000}, {"s", 1, 90}, {"min", 60, 90}, {"h", 3600, 48}, {"d", 86400, 730}, {"y", 365.25 * 86400, math.Inf(1)},
}

// formatSpan writes a length of time in one unit: 40 ms, 2.5 s, 3 min.
func formatSpan(span seconds) string {
	if span <= 0 {
		return "0 s"
	}
	unit := units[0]
	for _, unit = range units {
		if math.Round(float64(span)/unit.size) < unit.limit {
			break
		}
	}
	n := float64(span) / unit.size
	if n < 10 && unit.size <= 1 {
		return fmt.Sprint(math.Round(n*10)/10, " ", unit.name)
	}
	return fmt.Sprint(math.Round(n), " ", unit.name)
}

// formatWhen writes t relative to now, in an element that holds the exact time too.
func formatWhen(now, t time.Time) template.HTML {
	if t.IsZero() {
		return `<span class="none">–</span>`
	}
	relative := "now"
	if ahead := t.Sub(now).Round(time.Second); ahead > 0 {
		relative = "in " + formatSpan(seconds(ahead.Seconds()))
	} else if ahead < 0 {
		relative = formatSpan(seconds(-ahead.Seconds())) + " ago"
	}
	exact := template.HTMLEscapeString(formatExact(t))
	return template.HTML(`<time datetime="` + t.Format(time.RFC3339) + `" title="` + exact + `">` + relative + `</time>`)
}

func formatExact(t time.Time) string { return t.Format("2006-01-02 15:04:05 MST") }

// formatCount groups the digits in threes.
func formatCount(n uint64) string {
	if n < 1000 {
		return strconv.FormatUint(n, 10)
	}
	return fmt.Sprintf("%s,%03d", formatCount(n/1000), n%1000)
}

// formatKey writes what a key chooses to show in a log. Any other key may be a
// secret, and gives the empty string.
func formatKey(key any) string {
	if valuer, ok := key.(slog.LogValuer); ok {
		return formatValue(slog.AnyValue(valuer))
	}
	return ""
}

// formatValue resolves the members of a group too. Value.String would print a
// LogValuer among them as it is, with whatever it meant to hide.
func formatValue(value slog.Value) string {
	if value = value.Resolve(); value.Kind() != slog.KindGroup {
		return value.String()
	}
	var members []string
	for _, member := range value.Group() {
		members = append(members, member.Key+"="+formatValue(member.Value))
	}
	return strings.Join(members, " ")
}

// clip makes a user's text valid UTF-8 of a bounded length.
func clip(text string) string {
	if len(text) > maxTextBytes {
		text = strings.ToValidUTF8(text[:maxTextBytes], "") + "…"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
