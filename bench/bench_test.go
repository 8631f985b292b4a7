package main

import (
	"encoding/xml"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// faulty are schedulers that stand in for ours, to show that the checks catch them.
var faulty = map[string]func() func(time.Duration, job){
	"early": func() func(time.Duration, job) { return func(_ time.Duration, j job) { j.plain() } },
	"too often": func() func(time.Duration, job) { // the count is right, but it is all one task
		var first job
		return func(d time.Duration, j job) {
			if first.plain == nil {
				first = j
			}
			time.AfterFunc(d, first.plain)
		}
	},
}

func TestMain(m *testing.M) {
	if encoded := os.Getenv(specVariable); encoded != "" {
		for name, start := range faulty {
			b := flow{delays: equal(time.Hour)}.body()
			if name != "early" {
				b = atOnce
			}
			workloads = append(workloads, workload{name: name, sides: []side{b.on(ours, byHand(start()))}})
		}
		runChild(encoded)
		return
	}
	os.Setenv("GORACE", "atexit_sleep_ms=0") // or each child idles for a second under -race
	m.Run()
}

func TestEveryWorkloadReportsItsFigures(t *testing.T) {
	c := config{reps: 1, span: 2 * tick}
	for _, w := range workloads {
		t.Run(w.name, func(t *testing.T) {
			t.Parallel()
			if w.section == "headline" {
				w.sides = w.sides[:2]
			}
			sides, err := c.measureRow(w, 50, io.Discard)
			require.NoError(t, err)
			r := row{Sides: sides}
			for _, m := range w.metrics {
				assert.True(t, r.summary(ours, m.key).measured, m.key)
				for _, goal := range m.targets {
					if goal.against != floor {
						assert.NotEmpty(t, r.verdict(m.key, goal), "%s against %q", m.key, goal.against)
					}
				}
			}
		})
	}
}

func TestEveryPeerCarriesABurst(t *testing.T) {
	for _, s := range everyone(burst) {
		t.Run(s.name, func(t *testing.T) {
			if _, err := exec.LookPath("java"); err != nil && s.name == java {
				t.Skip("java is not on the PATH")
			}
			t.Parallel()
			got, err := measure(spec{Workload: "burst", Side: s.name, Size: 20, Span: defaultSpan})
			require.NoError(t, err)
			assert.Contains(t, got.Figures, "drain")
		})
	}
}

func TestAuditCatchesAFaultyScheduler(t *testing.T) {
	for name := range faulty {
		w := workload{name: name, sides: []side{{name: ours}}}
		_, err := config{reps: 1, span: tick}.measureRow(w, 10, io.Discard)
		assert.ErrorContains(t, err, "audit", name)
		assert.ErrorContains(t, err, name)
	}
}

func samples(size int, values ...float64) (all []sample) {
	for _, v := range values {
		all = append(all, sample{Size: size, Figures: map[string]float64{"x": v}})
	}
	return all
}

func TestTablesShowMediansSpreadRatiosAndVerdicts(t *testing.T) {
	w := []workload{{
		name: "w", title: "Load", sizes: []int{1000}, sides: []side{{name: ours}, {name: afterFunc}, {name: wheel}, {name: "chrono"}},
		metrics: []metric{figure("x", "ns", over(2.5), over(3), zero)},
	}}
	res := results{"w/1k": {Sides: map[string][]sample{
		ours:      samples(1000, 130, 90, 100),
		afterFunc: samples(1000, 200, 300),
		wheel:     samples(1000, 50),
		"chrono":  samples(10, 5),
	}}}
	assert.Equal(t, table{
		{"Load", "ns", "100 ±20%", afterFunc, "250 ±20%", "2.50×", "2.5× met", wheel},
		{"", "ns", "100 ±20%", afterFunc, "250 ±20%", "2.50×", "3× **missed**", wheel},
		{"", "ns", "100 ±20%", "–", "–", "–", "none **missed**", wheel},
	}, targetTable(w, res)[1:])
	assert.Equal(t, `| Workload | Figure | scheduler | AfterFunc | timingwheel | chrono |
|---|---|---|---|---|---|
| Load | tasks | 1k | 1k | 1k | 10 |
|  | ns | 100 ±20% | 250 ±20% | 50.0 | 5.00 |
`, peerTable(w, res).markdown())
	w[0].sides = w[0].sides[:3]
	w[0].metrics = []metric{figure("x", "ns", over(2), target{wheel, 1, million})}
	assert.Equal(t, table{
		{"Load", "ns", afterFunc, "100 ±20% / 250 ±20%: **2.50×** (2× met)"},
		{"", "ns", wheel, "100 ±20% / 50.0: **0.50×**"},
	}, sizeTable(w, res)[1:])
}

func TestLatenessCountsEarlyRunsAsOffTarget(t *testing.T) {
	late := make([]time.Duration, 100)
	for i := range late {
		late[i] = time.Duration(i) * time.Microsecond
	}
	late[99] = -late[99]
	tr := &trial{figures: map[string]float64{}}
	tr.recordLateness(late)
	assert.Equal(t, map[string]float64{"p50": 50, "p99": 99, "early": 1}, tr.figures)
}

// madeUp has the same figure in every place.
func madeUp(v float64) results {
	res := results{}
	for _, w := range workloads {
		s := sample{Figures: map[string]float64{}, Curve: make([]float64, curvePoints)}
		for i := range s.Curve {
			s.Curve[i] = float64(i)
		}
		for _, m := range w.metrics {
			s.Figures[m.key] = v
		}
		for _, s.Size = range w.sizes {
			r := row{Machine: "a test machine", Sides: map[string][]sample{}}
			for _, name := range sideNames(w) {
				r.Sides[name] = []sample{s}
			}
			res[rowID(w.name, s.Size)] = r
		}
	}
	return res
}

func TestRenderRewritesOnlyCompleteSections(t *testing.T) {
	dir := t.TempDir()
	page, stored := filepath.Join(dir, "performance.md"), filepath.Join(dir, "results.json")
	original, err := os.ReadFile("../docs/performance.md")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(page, original, 0o600))
	render := func(res results) string {
		require.NoError(t, res.save(stored))
		require.NoError(t, run([]string{"-render", "-docs", dir, "-results", stored}, io.Discard, io.Discard))
		return string(must(os.ReadFile(page)))
	}
	render(madeUp(7777))
	partial := madeUp(8888)
	delete(partial, "submit/100")
	got := render(partial)

	assert.Contains(t, got, "a test machine")
	prose := func(page string) string {
		page = must(splice(page, "hardware", ""))
		for _, s := range sections {
			page = must(splice(page, s.name, ""))
		}
		return page
	}
	assert.Equal(t, prose(string(original)), prose(got))
	assert.NotContains(t, must(splice(got, "wide", "")), "7777")
	assert.Contains(t, got, "7777 / 7777")
	assert.Contains(t, got, "8888 / 8888")
	for _, name := range []string{"scale.svg", "lateness.svg"} {
		var svg struct {
			Text []string `xml:"g>text"`
		}
		require.NoError(t, xml.Unmarshal(must(os.ReadFile(filepath.Join(dir, name))), &svg))
		assert.Subset(t, svg.Text, []string{ours, afterFunc}, name)
	}
}

func TestSpliceNamesAMissingMarker(t *testing.T) {
	_, err := splice("<!-- bench:wide -->", "wide", "")
	assert.ErrorContains(t, err, "<!-- /bench:wide -->")
}

func TestTrialRunsStoreNothing(t *testing.T) {
	stored := filepath.Join(t.TempDir(), "results.json")
	var out strings.Builder
	args := []string{"-run", "^Pending", "-peers", "Scheduler, afterfunc", "-size", "50", "-reps", "1", "-results", stored}
	require.NoError(t, run(args, &out, io.Discard))
	assert.Contains(t, out.String(), "bytes a task")
	assert.NotContains(t, out.String(), wheel)
	assert.NoFileExists(t, stored)
}

func TestBadFlagsAreNamed(t *testing.T) {
	for want, args := range map[string][]string{
		"is not one of":       {"-peers", "nobody"},
		"no workload matches": {"-group", "scale", "-run", "burst"},
		"must be positive":    {"-reps", "0"},
		"unexpected argument": {"burst"},
	} {
		assert.ErrorContains(t, run(args, io.Discard, io.Discard), want)
	}
}
