package cron_test

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata" // for systems without a zone database

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/cron"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var newYear = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC) // a Thursday

func zone(t testing.TB, name string) *time.Location {
	t.Helper()
	loc, err := time.LoadLocation(name)
	require.NoError(t, err)
	return loc
}

func parse(t testing.TB, spec string, loc *time.Location) scheduler.Trigger {
	t.Helper()
	trigger, err := cron.Parse(spec, loc)
	require.NoError(t, err)
	return trigger
}

// slots formats the trigger's next n slots, with a space between them.
func slots(trigger scheduler.Trigger, after time.Time, n int, layout string) string {
	formatted := make([]string, n)
	for i := range formatted {
		after = trigger.Next(after)
		formatted[i] = after.Format(layout)
	}
	return strings.Join(formatted, " ")
}

func TestTimeFields(t *testing.T) {
	for spec, want := range map[string]string{
		"* * * * *":          "00:01:00 00:02:00 00:03:00",
		"* * * * * *":        "00:00:01 00:00:02 00:00:03",
		"15 30 9 * * ?":      "09:30:15 09:30:15",
		"0/20 * * * * *":     "00:00:20 00:00:40 00:01:00",
		"0/15 * * * *":       "00:15:00 00:30:00 00:45:00 01:00:00",
		"5/25 * * * *":       "00:05:00 00:30:00 00:55:00 01:05:00",
		"*/25 * * * *":       "00:25:00 00:50:00 01:00:00",
		"7,*/30 * * * *":     "00:07:00 00:30:00 01:00:00 01:07:00",
		"10-20/5,59 3 * * *": "03:10:00 03:15:00 03:20:00 03:59:00 03:10:00",
		"0 22-1 * * *":       "01:00:00 22:00:00 23:00:00 00:00:00",
		"05 09 * * *":        "09:05:00",
		"@hourly":            "01:00:00 02:00:00",
	} {
		assert.Equal(t, want, slots(parse(t, spec, time.UTC), newYear, len(strings.Fields(want)), time.TimeOnly), spec)
	}
}

func TestDayFields(t *testing.T) {
	for days, want := range map[string]string{
		"31 * *":            "Jan31 Mar31 May31 Jul31 Aug31",
		"1 NOV-FEB *":       "Jan01 Feb01 Nov01 Dec01 Jan01",
		"1 jan/3 *":         "Jan01 Apr01 Jul01 Oct01",
		"* * 0":             "Jan04 Jan11",
		"* * 7":             "Jan04 Jan11",
		"* * 5-7":           "Jan02 Jan03 Jan04 Jan09",
		"* * SAT-SUN":       "Jan03 Jan04 Jan10",
		"* * FRI-MON":       "Jan02 Jan03 Jan04 Jan05 Jan09",
		"* * 1/2":           "Jan02 Jan04 Jan05 Jan07 Jan09",
		"? * WED":           "Jan07 Jan14",
		"L * ?":             "Jan31 Feb28 Mar31 Apr30",
		"L-2 * *":           "Jan29 Feb26 Mar29",
		"LW * *":            "Jan30 Feb27 Mar31 Apr30 May29",
		"15W * *":           "Jan15 Feb16 Mar16 Apr15 May15 Jun15 Jul15 Aug14",
		"1W 8 *":            "Aug03", // a Saturday, and Friday is in July
		"31W 4,5 *":         "May29", // a Sunday, and Monday is in June
		"1,L * *":           "Jan01 Jan31 Feb01",
		"* * 5L":            "Jan30 Feb27 Mar27",
		"* * FRIL":          "Jan30 Feb27 Mar27",
		"* * 5#L":           "Jan30 Feb27 Mar27",
		"* * 7L":            "Jan25 Feb22",
		"* * 5#3":           "Jan16 Feb20 Mar20",
		"* * 7#1":           "Jan04 Feb01",
		"* * MON#1,WEDL,5L": "Jan05 Jan28 Jan30 Feb02",

		// Both restricted: either one.
		"13 * FRI":     "Jan02 Jan09 Jan13 Jan16",
		"1-31 * FRI":   "Jan01 Jan02 Jan03",
		"13,* * FRI":   "Jan01 Jan02 Jan03",
		"13 * FRI,?/1": "Jan01 Jan02 Jan03",
		"30 2 MON":     "Feb02 Feb09",
		"L * 1#1":      "Jan05 Jan31 Feb02",

		// One starts with a wildcard: both.
		"*/2 * FRI":  "Jan09 Jan23 Feb13",
		"*,13 * FRI": "Jan02 Jan09",
		"13 * */5":   "Feb13 Mar13 Sep13",
	} {
		assert.Equal(t, want, slots(parse(t, "0 12 "+days, time.UTC), newYear, len(strings.Fields(want)), "Jan02"), days)
	}
}

func TestSpellingsOfOneSpecAgree(t *testing.T) {
	for clean, spellings := range map[string][]string{
		"0 0 1 1 *": {"@yearly", "@annually", "@Yearly"},
		"0 0 1 * *": {"@monthly"},
		"0 0 * * 0": {"@weekly", "0 0 * * 7", "0 0 ? * sun", "0 0 0 * * Sun"},
		"0 0 * * *": {"@daily", "@midnight", "@DAILY", " @daily ", "@daily\r\n"},
		"0 * * * *": {"@hourly"},
		"30 9 * JAN,JUL MON-FRI": {
			"30 9 * jan,Jul mon-Fri", "30\t9\t*\t1,7\t1-5\r", "  30  9 *\n1,7\u00a01-5 ",
			"30 9 * 1,7 1-5" + strings.Repeat(" ", 1000-len("30 9 * 1,7 1-5")),
		},
		"0 0 LW,L,15W * *": {"0 0 lw,l,15w * *"},
		"0 0 * * 5L":       {"0 0 * * 5l", "0 0 * * fril"},
		"CRON_TZ=America/New_York 0 0 * * *": {
			"TZ=America/New_York 0 0 * * *", "tz=America/New_York\t@DAILY", "\tCron_Tz=America/New_York \t0 0 * * *",
			`TZ="America/New_York" @daily`, "tz=america/new_york @daily", "TZ=AMERICA/NEW_YORK @DAILY",
		},
		"TZ=UTC @daily": {"tz=utc @daily"},
	} {
		tokyo := zone(t, "Asia/Tokyo")
		want := slots(parse(t, clean, tokyo), newYear, 50, time.RFC3339)
		for _, spec := range spellings {
			assert.Equal(t, want, slots(parse(t, spec, tokyo), newYear, 50, time.RFC3339), "%q", spec)
		}
	}
}

func TestPrefixOverridesLocation(t *testing.T) {
	for _, loc := range []*time.Location{nil, time.UTC, zone(t, "Asia/Tokyo")} {
		assert.Equal(t, "2026-01-01T09:00:00+01:00", slots(parse(t, "CRON_TZ=Europe/Berlin 0 9 * * *", loc), newYear, 1, time.RFC3339))
	}
}

func TestBadSpecsNameTheCause(t *testing.T) {
	for spec, want := range map[string]string{
		"":                        "want 5 fields, or 6 with seconds first, but found 0",
		" \t":                     "found 0",
		"* * * *":                 "found 4",
		"60 * * * * *":            `second field "60"`,
		"60 * * * *":              `minute field "60"`,
		"* 24 * * *":              `hour field "24"`,
		"* * 0 * *":               `day of month field "0"`,
		"* * 32 * *":              `day of month field "32"`,
		"* * * 13 *":              `: month field "13"`,
		"* * * * 8":               `day of week field "8"`,
		"* * * FOO *":             `: month field "FOO": want 1-12 or JAN-DEC, but found "foo"`,
		"* * * * MONDAYS":         `day of week field "MONDAYS": want 0-7 or SUN-SAT`,
		"* * * * JUL":             `day of week field "JUL"`,
		"5L * * * *":              `minute field "5L"`,
		"1,,2 * * * *":            `minute field "1,,2": the list has an empty item`,
		", * * * * *":             `second field ",": the list has an empty item`,
		"* 1, * * *":              `hour field "1,": the list has an empty item`,
		"*-5 * * * *":             `minute field "*-5": "*-5" is not a value, a range or a step`,
		"* * 1,?-5/2 * *":         `day of month field "1,?-5/2"`,
		"1,*5 * * * *":            `minute field "1,*5"`,
		"+5 * * * *":              `minute field "+5"`,
		"-5 * * * *":              `minute field "-5"`,
		"5- * * * *":              `minute field "5-"`,
		"1-2-3 * * * *":           `minute field "1-2-3"`,
		"*/0 * * * *":             `minute field "*/0"`,
		"*/90 * * * *":            `minute field "*/90"`,
		"*/2/2 * * * *":           `minute field "*/2/2"`,
		"* * W15 * *":             `day of month field "W15": "w15" is not a value`,
		"* * 32W * *":             `day of month field "32W"`,
		"* * * * L":               `day of week field "L"`,
		"* * * * 8L":              `day of week field "8L"`,
		"* * * * 1-5L":            `day of week field "1-5L"`,
		"* * * * 5#6":             `day of week field "5#6"`,
		"0 0 30 2 *":              `can never match: no date has day of month "30", month "2" and day of week "*"`,
		"0 0 31W 4 *":             "can never match",
		"0 0 L-30 FEB *":          "can never match",
		"0 0 */20 * MON#2":        "can never match",
		"0 0 LW * */7":            "can never match",
		"@every_aligned 5m":       "unknown descriptor",
		"@none":                   "unknown descriptor",
		"@manual":                 "unknown descriptor",
		"@daily 5":                "unknown descriptor",
		"TZ= @daily":              "the prefix names no time zone",
		"TZ=Mars/Gale @daily":     `time zone "Mars/Gale"`,
		"TZ=UTC":                  "found 0",
		"TZ=UTC TZ=UTC * * * * *": `second field "TZ=UTC"`,

		"99999999999999999999 * * * *":      `minute field "99999999999999999999": want 0-59`,
		"@daily" + strings.Repeat(" ", 995): "1001 bytes long, and the limit is 1000",
	} {
		trigger, err := cron.Parse(spec, time.UTC)
		assert.ErrorIs(t, err, scheduler.ErrInvalid, spec)
		assert.ErrorContains(t, err, want, spec)
		assert.Equal(t, scheduler.Trigger(nil), trigger, spec)
	}
}

func TestNilLocationNeedsAPrefix(t *testing.T) {
	_, err := cron.Parse("@daily", nil)
	assert.ErrorIs(t, err, scheduler.ErrInvalid)
	assert.ErrorContains(t, err, "loc is nil")
}

func FuzzParse(f *testing.F) {
	locs := []*time.Location{time.UTC}
	for _, z := range changingZones {
		locs = append(locs, zone(f, z.name))
	}
	for i, spec := range []string{
		"* * * * *", "0,30 2 * * *", "*/7 1-5/2 22-3 L,15W jan-jun ?", "0 0 * 2 MON#5", "0 0 LW * 5L", "0 0 31W 4 *",
		"1,,2 *-5 * * *", "TZ=Europe/Berlin\t@DAILY\r", "@every 1s", "@none", "0 0 29 2 */7",
		"cron(0 22 ? * 2-6 *)", "0 9 * * ? 2030", "0 15 10 ? * 6#3 *", "rate(2 days)", "H(0-2) 9 1 january friday",
	} {
		f.Add(spec, uint8(i), time.Date(2040, time.December, 31, 12, 0, 0, 0, time.UTC).Unix())
	}
	f.Fuzz(func(t *testing.T, spec string, loc uint8, unix int64) {
		trigger, err := cron.Parse(spec, locs[int(loc)%len(locs)])
		if err != nil {
			require.ErrorIs(t, err, scheduler.ErrInvalid)
			if offered := suggestion.FindStringSubmatch(err.Error()); offered != nil && !strings.Contains(spec, "write") {
				parse(t, offered[1], time.UTC)
			}
			return
		}
		after := time.Unix(unix%(1<<35), 0) // a thousand years either way
		for range 3 {
			next := trigger.Next(after)
			require.True(t, next.After(after), "Next(%v) = %v", after, next)
			for _, between := range []time.Time{after.Add(next.Sub(after) / 2), next.Add(-time.Nanosecond)} {
				require.Equal(t, next, trigger.Next(between), "from %v and from %v", after, between)
			}
			after = next
		}
	})
}

func BenchmarkParse(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		if _, err := cron.Parse("30 9 * * MON-FRI", time.UTC); err != nil {
			b.Fatal(err)
		}
	}
}

func TestStepThatFitsItsFieldMeansWhatItSays(t *testing.T) {
	after := time.Date(2030, 3, 5, 10, 50, 0, 0, time.UTC)
	for spec, want := range map[string]time.Time{
		"30/30 * * * *": time.Date(2030, 3, 5, 11, 30, 0, 0, time.UTC),
		"45/15 * * * *": time.Date(2030, 3, 5, 11, 45, 0, 0, time.UTC),
		"*/60 * * * *":  time.Date(2030, 3, 5, 11, 0, 0, 0, time.UTC),
		"0 */24 * * *":  time.Date(2030, 3, 6, 0, 0, 0, 0, time.UTC),
		"0 0 1 7/6 *":   time.Date(2030, 7, 1, 0, 0, 0, 0, time.UTC),
		"0 0 1 */12 *":  time.Date(2031, 1, 1, 0, 0, 0, 0, time.UTC),
	} {
		trigger, err := cron.Parse(spec, time.UTC)
		require.NoError(t, err)
		assert.Equal(t, want, trigger.Next(after), spec)
	}
}
