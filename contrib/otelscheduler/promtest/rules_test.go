package promtest

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/tests/testkit"
)

const interval = 2 * time.Minute

// A history is what Prometheus would have stored, had it scraped at each interval.
type history struct {
	start  time.Time
	ticks  int
	series map[string]map[int]float64 // by the series' name and labels, and then by tick
}

// sample matches the lines of a scrape that have a task's name and are no histogram's.
var sample = regexp.MustCompile(`(?m)^(scheduler_(?:task_\w+|run_age_seconds))\{(.*)\} (\S+)$`)

// watch scrapes s for a length of virtual time.
func (h *history) watch(t *testing.T, s service, instance string, d time.Duration) {
	for range d / interval {
		synctest.Wait()
		for _, match := range sample.FindAllStringSubmatch(s.scrape(t), -1) {
			value := testkit.Must(strconv.ParseFloat(match[3], 64))
			if strings.Contains(match[1], "timestamp") {
				value -= float64(h.start.Unix()) // promtool's clock starts at 0
			}
			name := fmt.Sprintf(`%s{job="shop",instance=%q,%s}`, match[1], instance, match[2])
			if h.series[name] == nil {
				h.series[name] = map[int]float64{}
			}
			h.series[name][h.ticks] = value
		}
		h.ticks++
		time.Sleep(interval)
	}
}

// These types are promtool's format for unit tests.
type (
	inputSeries struct {
		Series string `json:"series"`
		Values string `json:"values"`
	}
	alertTest struct {
		Name   string  `json:"alertname"`
		At     string  `json:"eval_time"`
		Firing []alert `json:"exp_alerts"`
	}
	alert struct {
		Labels      map[string]string `json:"exp_labels"`
		Annotations map[string]string `json:"exp_annotations"`
	}
)

func (h *history) input() (input []inputSeries) {
	for name, byTick := range h.series {
		values := make([]string, h.ticks)
		for tick := range values {
			values[tick] = "stale"
			if value, ok := byTick[tick]; ok {
				values[tick] = strconv.FormatFloat(value, 'f', -1, 64)
			}
		}
		input = append(input, inputSeries{name, strings.Join(values, " ")})
	}
	return input
}

// firing describes an alert about a task. more holds further labels and their values.
func firing(task, summary string, more ...string) alert {
	labels := map[string]string{"job": "shop", "scheduler_task_name": task}
	for i := 0; i < len(more); i += 2 {
		labels[more[i]] = more[i+1]
	}
	return alert{labels, map[string]string{"summary": summary}}
}

// twoDeployments records a service that is replaced after 20 hours, and then runs for 10 more.
func twoDeployments(t *testing.T) *history {
	h := &history{start: time.Now(), series: map[string]map[int]float64{}}
	deploy := func() service {
		s := startService(t, 4)
		every := func(period time.Duration, name string, fn scheduler.Func) {
			testkit.Must(s.ScheduleOn(scheduler.Every(period), fn, scheduler.Name(name)))
		}
		every(time.Hour, "healthy", testkit.Sleeps(50*time.Minute))
		every(24*time.Hour, "daily", testkit.Nop)
		every(time.Hour, "never works", testkit.Fail)
		every(time.Hour, "breaks at 03:00", func(context.Context) error {
			if time.Since(h.start) >= 3*time.Hour {
				return testkit.ErrBoom
			}
			return nil
		})
		return s
	}

	old := deploy()
	testkit.Must(old.ScheduleOn(scheduler.Every(time.Hour), testkit.Fail, scheduler.Name("removed by the deploy")))
	h.watch(t, old, "old", 20*time.Hour-2*interval)
	require.NoError(t, old.Close())
	h.watch(t, old, "old", 2*interval)

	s := deploy()
	testkit.Must(s.ScheduleAtFixedRate(0, time.Hour, explode, scheduler.Name("crashes")))
	testkit.Must(s.ScheduleAtFixedRate(0, time.Hour, testkit.Nop, scheduler.Name("finishes"), scheduler.MaxRuns(1)))
	testkit.Must(s.ScheduleAtFixedRate(0, time.Hour, testkit.Fail, scheduler.Name("new, and failing")))
	testkit.Must(s.Schedule(time.Hour, testkit.UntilCanceled, scheduler.Name("hangs")))
	h.watch(t, s, "new", 10*time.Hour)
	return h
}

func TestTheRulesOfTheREADMEFireWhenTheyShould(t *testing.T) {
	promtool, err := exec.LookPath("promtool")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("promtool, which comes with Prometheus, is not installed")
	}
	require.NoError(t, err)
	rules := regexp.MustCompile("(?s)```yaml(.*?)```").FindSubmatch(testkit.Must(os.ReadFile("../README.md")))
	require.NotNil(t, rules)

	var h *history
	synctest.Test(t, func(t *testing.T) { h = twoDeployments(t) })

	const notSucceeding, stuck, ended = "SchedulerTaskNotSucceeding", "SchedulerRunStuck", "SchedulerTaskEnded"
	neverWorks := firing("never works", "never works has not succeeded for 25 hours")
	broken := firing("breaks at 03:00", "breaks at 03:00 has not succeeded for 25 hours")
	hangs := firing("hangs", "A run of hangs has lasted over an hour", "instance", "new")
	crashed := firing("crashes", "crashes has ended as failed", "instance", "new", "scheduler_task_outcome", "failed")
	tests := testkit.Must(json.Marshal(map[string]any{
		"rule_files":          []string{"rules.yml"},
		"evaluation_interval": interval.String(),
		"tests": []map[string]any{{
			"interval":     interval.String(),
			"input_series": h.input(),
			"alert_rule_test": []alertTest{
				{notSucceeding, "10m", nil},
				{notSucceeding, "20h10m", nil},
				{notSucceeding, "24h58m", nil},
				{notSucceeding, "25h2m", []alert{neverWorks}},
				{notSucceeding, "26h58m", []alert{neverWorks}},
				{notSucceeding, "27h2m", []alert{neverWorks, broken}},
				{notSucceeding, "29h58m", []alert{neverWorks, broken}},
				{stuck, "21h58m", nil},
				{stuck, "22h2m", []alert{hangs}},
				{ended, "19h58m", nil},
				{ended, "20h2m", nil},
				{ended, "20h6m", []alert{crashed}},
				{ended, "29h58m", []alert{crashed}},
			},
		}},
	}))

	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "rules.yml"), rules[1], 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "tests.yml"), tests, 0o600)) // JSON is YAML
	out, err := exec.CommandContext(t.Context(), promtool, "test", "rules", filepath.Join(dir, "tests.yml")).CombinedOutput()
	require.NoError(t, err, "%s", out)
}
