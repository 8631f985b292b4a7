package main

import (
	"encoding/xml"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// broken is a side of b on a scheduler that starts tasks with after, and whose other calls do nothing.
func broken(name string, b body, after func(time.Duration, job)) workload {
	return workload{name: name, audited: true, sides: []side{b.on(ours, func(*trial) timers {
		return &peer[int]{
			after: func(_ int, d time.Duration, j job) int { after(d, j); return 0 },
			reset: func(int, time.Duration, job) bool { return true },
			stop:  func(int) bool { return true },
		}
	})}}
}

// faulty are workloads whose schedulers are wrong. Each is named for the message that must catch it.
func faulty() []workload {
	var first job
	return []workload{
		broken("early", flow{delays: equal(time.Hour)}.body(), func(_ time.Duration, j job) { j.plain() }),
		broken("too often", flow{delays: equal(0)}.body(), func(_ time.Duration, j job) { // the count is right, but it is all one task
			if first.plain == nil {
				first = j
			}
			first.plain()
		}),
		broken("a far-off task ran", keepAlive(longTimeout), func(_ time.Duration, j job) { j.plain() }),
		broken("more runs than tasks", keepAlive(shortTimeout), func(_ time.Duration, j job) { j.plain() }),
	}
}

func TestMain(m *testing.M) {
	if encoded := os.Getenv(specVariable); encoded != "" {
		groups = append(groups, group{workloads: faulty()})
		runChild(encoded)
		return
	}
	os.Setenv("GORACE", "atexit_sleep_ms=0") // or each child idles for a second under -race
	m.Run()
}

func measureSmall(w workload, callers int) (results, point, error) {
	s := selection{w, point{20, callers}, w.sideNames()}
	r := row{Sides: map[string][]sample{}}
	return results{s.row(): r}, s.point, config{span: 2 * tick, full: true}.measureRow(s, 0, r)
}

func TestEverySideOfEveryWorkloadReportsItsFigures(t *testing.T) {
	for _, w := range allWorkloads(groups) {
		t.Run(w.name, func(t *testing.T) {
			t.Parallel()
			res, at, err := measureSmall(w, min(2, w.points[len(w.points)-1].Callers))
			require.NoError(t, err)
			for _, name := range w.sideNames() {
				for _, m := range w.metrics {
					lacksCall := name == wheel && m.key == "reset"
					assert.Equal(t, !lacksCall, res[w.row(at)].summary(name, m).measured, "%s: %s", name, m.key)
				}
			}
		})
	}
}

func TestChecksCatchAFaultyScheduler(t *testing.T) {
	for _, w := range faulty() {
		_, _, err := measureSmall(w, 1)
		assert.ErrorContains(t, err, w.name)
	}
}

func TestEveryTargetHasAFigure(t *testing.T) {
	for _, goal := range targets {
		found := false
		for _, w := range allWorkloads(groups) {
			for _, p := range w.points {
				for _, m := range w.metrics {
					found = found || must(path.Match(goal.rows, w.row(p))) && m.key == goal.figure && targetOf(w.row(p), m) == goal.ratio
				}
			}
		}
		assert.True(t, found, "%+v", goal)
	}
}

func samples(key string, values ...float64) (all []sample) {
	for _, v := range values {
		all = append(all, sample{Figures: map[string]float64{key: v}})
	}
	return all
}

func TestTablesShowMediansSpreadRatiosAndVerdicts(t *testing.T) {
	res := results{
		"submit/g1": {Sides: map[string][]sample{
			ours: samples("op", 130, 90, 100), goroutine: samples("op", 200, 300), "pond": samples("op", 50),
		}},
		"heartbeat/g100": {Sides: map[string][]sample{ours: samples("beats", 100), "Ticker": samples("beats", 400)}},
	}
	c, err := parseFlags([]string{"-run", "^submit/g1$|heartbeat", "-sides", "scheduler,go,pond,ticker"}, io.Discard)
	require.NoError(t, err)
	assert.Equal(t, table{
		{"submit/g1", "ns a task", "100 ±20%", goroutine, "250 ±20%", "2.50×", "1.2× met"},
		{"submit/g1", "ns a task", "100 ±20%", "pond", "50.0", "0.50×", ""},
		{"heartbeat/g100", "beats a second", "100", "Ticker", "400", "0.25×", "0.8× **MISSED**"},
	}, compactTable(c.selected(), res, false)[1:])
	page := resultsPage(res)
	assert.Contains(t, page, "\n1 of ")
	assert.Contains(t, page, "| ns a task | go | 100 ±20% / 250 ±20%: **2.50×** |  |  |")
	assert.Contains(t, page, "0.9× not measured")
}

// madeUp has the same figure in every place.
func madeUp(v float64) results {
	res := results{}
	for _, w := range allWorkloads(groups) {
		s := sample{Figures: map[string]float64{}, Curve: make([]float64, curvePoints)}
		for i := range s.Curve {
			s.Curve[i] = float64(i)
		}
		for _, m := range w.metrics {
			s.Figures[m.key] = v
		}
		for _, p := range w.points {
			r := row{Machine: "a test machine", Sides: map[string][]sample{}}
			for _, name := range w.sideNames() {
				r.Sides[name] = []sample{s}
			}
			res[w.row(p)] = r
		}
	}
	return res
}

func TestFreshRowsReplaceOnlyTheirPredecessors(t *testing.T) {
	dir := t.TempDir()
	c := config{dir: dir, docs: dir}
	assert.ErrorContains(t, c.store(nil), "has no rows")
	require.NoError(t, c.store(madeUp(7777)))
	require.NoError(t, c.store(results{"submit/g2": madeUp(8888)["submit/g2"]}))

	page := string(must(os.ReadFile(filepath.Join(dir, "RESULTS.md"))))
	assert.Contains(t, page, "a test machine")
	assert.Contains(t, page, "| 7777 / 7777: **1.00×** | 8888 / 8888: **1.00×** | 7777 / 7777: **1.00×** |")
	for name, label := range map[string]string{"service.svg": "64 goroutines", "scale.svg": afterFunc, "lateness.svg": afterFunc} {
		var svg struct {
			Text []string `xml:"g>text"`
		}
		require.NoError(t, xml.Unmarshal(must(os.ReadFile(filepath.Join(dir, name))), &svg))
		assert.Contains(t, svg.Text, label, name)
	}
}

func TestATrialRunPrintsAndStoresNothing(t *testing.T) {
	dir := t.TempDir()
	var out strings.Builder
	args := []string{"-run", "^Pending", "-sides", "Scheduler, afterfunc", "-size", "50", "-span", "2ms", "-dir", dir, "-docs", dir}
	require.NoError(t, run(args, &out, io.Discard))
	assert.Equal(t, 1, strings.Count(out.String(), "bytes a task"))
	assert.NotContains(t, out.String(), wheel)
	assert.Empty(t, must(os.ReadDir(dir)))
}

func TestASpentBudgetEndsTheRepetitions(t *testing.T) {
	for budget, want := range map[string]int{"0s": 1, "1h": 3} {
		c, err := parseFlags([]string{"-run", "^small-stop/1$", "-reps", "3", "-span", "1ms", "-budget", budget}, io.Discard)
		require.NoError(t, err)
		res, err := c.measureAll(c.selected(), io.Discard)
		require.NoError(t, err)
		assert.Len(t, res["small-stop/1"].Sides[ours], want)
	}
}

func TestAProfileIsWritten(t *testing.T) {
	file := filepath.Join(t.TempDir(), "cpu.prof")
	require.NoError(t, run([]string{"-run", "^submit/g1$", "-span", "2ms", "-cpuprofile", file}, io.Discard, io.Discard))
	assert.NotEmpty(t, must(os.ReadFile(file)))
}

func TestBadFlagsAreNamed(t *testing.T) {
	for want, args := range map[string][]string{
		"is not one of":       {"-sides", "nobody"},
		"no row matches":      {"-targets", "-run", "ceiling"},
		"must be positive":    {"-reps", "-1"},
		"unexpected argument": {"burst"},
		"one side of one row": {"-run", "submit", "-cpuprofile", "cpu.prof"},
		"the stated method":   {"-full", "-size", "10"},
		"pick rows":           nil,
	} {
		assert.ErrorContains(t, run(args, io.Discard, io.Discard), want)
	}
}
