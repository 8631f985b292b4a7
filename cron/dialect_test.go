package cron_test

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/cron"
)

func refusal(t *testing.T, spec string) string {
	t.Helper()
	_, err := cron.Parse(spec, time.UTC)
	require.ErrorIs(t, err, scheduler.ErrInvalid, spec)
	_, cause, _ := strings.Cut(err.Error(), `": `) // without the quoted spec
	return cause
}

var suggestion = regexp.MustCompile(`write "([^"]+)"`)

func TestEveryIsTheSchedulersTriggerAndNeedsNoZone(t *testing.T) {
	for spec, period := range map[string]time.Duration{
		"@every 10s":                    10 * time.Second,
		"@every 250ms":                  250 * time.Millisecond,
		"@every 1h30m":                  90 * time.Minute,
		"@every 1.5h":                   90 * time.Minute,
		" @EVERY\t1H 30M\r\n":           90 * time.Minute,
		"@every 10 s":                   10 * time.Second,
		"CRON_TZ=Asia/Tokyo @every 24h": 24 * time.Hour,
	} {
		assert.Equal(t, scheduler.Every(period), parse(t, spec, nil), spec)
	}
	assert.Equal(t, "Thu00:00 Thu00:00", slots(parse(t, "@every 168h", nil), newYear.Add(50*time.Hour), 2, "Mon15:04"))
}

func TestOtherDialectsThatMeanTheSameAreAccepted(t *testing.T) {
	for spec, same := range map[string]string{
		"0 0 12 1/1 * ? *":                "0 12 * * *",
		"0 0/15 * ? * * *":                "*/15 * * * *",
		"0 0 9 ? * SUN *":                 "0 9 * * 0",
		"0 15 10 ? * FRI#3":               "15 10 * * 5#3",
		"0 15 10 ? * fril *":              "15 10 * * 5L",
		"0 0 9 ? * */2":                   "0 9 * * 0,2,4,6",
		"0 0 9 ? * MON-FRI/2":             "0 9 * * 1,3,5",
		"0 */5 9-15 * * 1-5":              "*/5 9-15 * * MON-FRI",
		"0 9 ? * 1":                       "0 9 * * MON",
		"0 9 * * friday":                  "0 9 * * 5",
		"0 9 * * Monday-WEDNESDAY,sunday": "0 9 * * 0-3",
		"0 9 * * tues,thurs":              "0 9 * * 2,4",
		"0 9 * * saturday#2,FridayL":      "0 9 * * 6#2,5L",
		"0 9 1 january,April,sept *":      "0 9 1 1,4,9 *",
		"0 9 1 November-february/3 *":     "0 9 1 2,11 *",
	} {
		assert.Equal(t, slots(parse(t, same, time.UTC), newYear, 50, time.RFC3339), slots(parse(t, spec, time.UTC), newYear, 50, time.RFC3339), spec)
	}
}

func TestAWSSpecsAreRefusedWithTheirTranslation(t *testing.T) {
	for spec, want := range map[string]string{
		"0 9 * * ? *":             "0 9 * * *",
		"0 7 ? * MON-FRI *":       "0 7 * * MON-FRI",
		"0 * ? * * *":             "0 * * * *",
		"0/10 * * * ? *":          "0/10 * * * *",
		"0 0 1 1 ? *":             "0 0 1 1 *",
		"0 22 ? * 2-6 *":          "0 22 * * MON-FRI",
		"15 10 ? * 6L *":          "15 10 * * FRIL",
		"0 3 ? * 1#1 *":           "0 3 * * SUN#1",
		"0 3 ? * 2/2 *":           "0 3 * * MON-SAT/2",
		"0 3 ? * L *":             "0 3 * * SAT",
		"0 9 * * ? 2030":          "0 9 * * *",
		"cron(0 23 ? * FRI *)":    "0 23 * * FRI",
		"CRON( 0 */5 * * ? * )":   "0 */5 * * *",
		"TZ=UTC 0 18 L * ? *":     "0 18 L * *",
		"rate(1 hour)":            "@every 1h",
		"rate(15 minutes)":        "@every 15m",
		"Rate( 7  Days )":         "@every 168h",
		"rate (1 minute)":         "@every 1m",
		"TZ=UTC rate(30 minutes)": "@every 30m",
	} {
		cause := refusal(t, spec)
		assert.Contains(t, cause, "AWS", spec)
		require.Regexp(t, suggestion, cause, spec)
		assert.Equal(t, want, suggestion.FindStringSubmatch(cause)[1], spec)
		parse(t, want, time.UTC)
	}
}

func TestAnAmbiguousWeekdayNumberIsRefusedWithBothReadings(t *testing.T) {
	for spec, want := range map[string]string{
		"0 15 10 ? * 6#3":   `"FRI#3" for Quartz or "SAT#3" for Spring`,
		"0 15 10 ? * 6L":    `"FRIL" for Quartz or "SATL" for Spring`,
		"0 0 9 ? * 2-6":     `"MON-FRI" for Quartz or "TUE-SAT" for Spring`,
		"0 0 9 ? * 2-6/2 *": `"MON-FRI/2" for Quartz or "TUE-SAT/2" for Spring`,
		"0 0 9 ? * MON,7":   `"MON,SAT" for Quartz or "MON,SUN" for Spring`,
		"0 0 9 ? * mon-06":  `"mon-FRI" for Quartz or "mon-SAT" for Spring`,
		"0 0 9 ? * 1/2":     `"SUN-SAT/2" for Quartz or "MON/2" for Spring`,
		"0 0 9 * * 2 *":     `"MON" for Quartz or "TUE" for Spring`,
		"0 0 9 ? * 0":       `"SUN" for Spring`,
	} {
		cause := refusal(t, spec)
		assert.Contains(t, cause, "ambiguous", spec)
		assert.Contains(t, cause, "write the day's name: "+want, spec)
	}
}

func TestRefusalsNameTheCauseAndAWayOut(t *testing.T) {
	for spec, want := range map[string][]string{
		"H 0 * * *":               {`minute field "H"`, "Jenkins", "scheduler.Jitter"},
		"h/15 * * * *":            {`minute field "h/15"`, "scheduler.Jitter"},
		"0 H(0-2) * * 1":          {`hour field "H(0-2)"`, "scheduler.Jitter"},
		"0 0 * * MON,H":           {`day of week field "MON,H"`, "scheduler.Jitter"},
		"0~30 * * * *":            {`minute field "0~30"`, "scheduler.Jitter"},
		"@reboot":                 {"@reboot", "Submit"},
		"@REBOOT":                 {"@reboot", "Submit"},
		"rate(soon)":              {"AWS", "@every"},
		"rate(0 hours)":           {"AWS", `"@every 5m"`},
		"at(2030-01-01T09:00:00)": {"AWS", "ScheduleAt"},
		"cron(0 9 * * *)":         {"AWS", "five fields"},
		"0 0 0 * * ? 2030":        {`year "2030"`, "ScheduleAt"},
		"0 0 0 * * ? 2030-2035":   {`year "2030-2035"`, "ErrFinished"},
		"0 0 0 1 1 ? */2":         {`year "*/2"`, "ScheduleAt"},
		"0 9 1 1 * 2030":          {`year "2030"`, "ScheduleAt"},
		"0 9 1 1 ? 2030":          {"AWS", `year "2030"`, "ScheduleAt"},
		"? * * * *":               {`minute field "?"`, "day fields", "write *"},
		"0 1,?/2 * * *":           {`hour field "1,?/2"`, "write *"},
		"0 0 1 ? *":               {`month field "?"`, "write *"},
		"0 0 12 * ? MON":          {`month field "?"`, "write *"},
		"0 0 12 * ? *":            {"AWS", "is seconds, write * for the ?"},
		"0 0 12 * ? * *":          {`month field "?"`, "write *"},
		"0 0 9 ? * L":             {`day of week field "L"`, "SAT", "FRIL"},
		"0 /15 * * * ?":           {`minute field "/15"`, "write */15"},
		"*/90 * * * *":            {"at most 60", "@every"},
		"0 24 * * *":              {`hour field "24"`, "0-23"},
		"30 2 * * * root backup":  {"found 7", "command"},
		"30 2 * * * /bin/backup":  {`"/bin/backup"`, "command"},
		"30 2 * * * # nightly":    {`"# nightly"`, "comment"},
		"@every":                  {"@every 1h30m"},
		"@every 5":                {`"5"`, "@every 1h30m"},
		"@every 1 0s":             {`"1 0s"`},
		"@every 1d":               {`"1d"`, "24h"},
		"@every 0s":               {"positive"},
		"@every -5m":              {"positive"},
		"TZ=Mars/Gale @every 5m":  {`time zone "Mars/Gale"`},
	} {
		cause := refusal(t, spec)
		for _, part := range want {
			assert.Contains(t, cause, part, spec)
		}
	}
}
