package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

const absent = "–"

// A table is a header and its lines.
type table [][]string

func (t table) print(out io.Writer) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, cells := range t {
		fmt.Fprintln(w, strings.ReplaceAll(strings.Join(cells, "\t"), "**", ""))
	}
	w.Flush()
}

func (t table) markdown() string {
	var b strings.Builder
	above := ""
	for i, cells := range t {
		first := cells[0]
		if first == above {
			first = ""
		}
		above = cells[0]
		fmt.Fprintf(&b, "| %s | %s |\n", first, strings.Join(cells[1:], " | "))
		if i == 0 {
			fmt.Fprintf(&b, "%s|\n", strings.Repeat("|---", len(cells)))
		}
	}
	return b.String()
}

func listTable(picked []selection) table {
	t := table{{"Workload", "Points", "Sides", "What it does"}}
	for _, s := range picked {
		if last := t[len(t)-1]; last[0] == s.name {
			last[1] += " " + s.point.String()
		} else {
			t = append(t, []string{s.name, s.point.String(), strings.Join(s.sides, ","), s.title})
		}
	}
	return t
}

// others returns the sides that ours is set beside, or a placeholder if there are none.
func others(sides []string) []string {
	if sides = slices.DeleteFunc(slices.Clone(sides), func(name string) bool { return name == ours }); len(sides) > 0 {
		return sides
	}
	return []string{absent}
}

// compactTable has a line for each row's main figure and for each figure with a target, or for all.
func compactTable(picked []selection, res results, everyFigure bool) table {
	t := table{lineHeader}
	for _, s := range picked {
		for i, m := range s.metrics {
			if i > 0 && !everyFigure && !m.main && targetOf(s.row(), m) == 0 {
				continue
			}
			for _, other := range others(s.sides) {
				if c := res.compare(s.workload, s.point, m, other); c.us.measured || c.them.measured {
					t = append(t, c.line(s.row(), m, other))
				}
			}
		}
	}
	return t
}

// pointTable has a column for each point of workloads that have the same ones.
func pointTable(all []workload, res results) table {
	t := table{{"Workload", "Figure", "Against"}}
	for _, p := range all[0].points {
		t[0] = append(t[0], p.heading())
	}
	for _, w := range all {
		for _, m := range w.metrics {
			for _, other := range others(w.sideNames()) {
				var cells []string
				for _, p := range w.points {
					cells = append(cells, res.compare(w, p, m, other).cell(other == absent))
				}
				if strings.Join(cells, "") != "" {
					t = append(t, append([]string{fmt.Sprintf("`%s`: %s", w.name, w.title), m.label, other}, cells...))
				}
			}
		}
	}
	return t
}

// byColumns splits workloads into runs that can share a table.
func byColumns(all []workload) (runs [][]workload) {
	for i, w := range all {
		if i == 0 || !slices.EqualFunc(w.points, all[i-1].points, func(a, b point) bool { return a.heading() == b.heading() }) {
			runs = append(runs, nil)
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], w)
	}
	return runs
}

const pageHead = `# Results

` + "`go run . -full`" + ` writes this page. [README.md](README.md) has the method.

Measured on: %s.

A figure is the median of its repetitions (%s) ± half their range. A ratio above 1× means that we are
ahead, and a target is the least ratio that we accept. After the first table, a cell reads
"ours / theirs: ratio". Absolute figures drift, so compare only the two in one cell.

## Targets

%d of %d are met.

%s`

// resultsPage is RESULTS.md.
func resultsPage(res results) string {
	goals, met := table{lineHeader}, 0
	machines, reps := map[string]bool{}, map[string]bool{}
	for _, w := range allWorkloads(groups) {
		baseline := others(w.sideNames())[0]
		for _, p := range w.points {
			if r, ok := res[w.row(p)]; ok {
				machines[r.Machine], reps[strconv.Itoa(len(r.Sides[ours]))] = true, true
			}
			for _, m := range w.metrics {
				if c := res.compare(w, p, m, baseline); c.target > 0 {
					goals = append(goals, c.line(w.row(p), m, baseline))
					if c.ratio >= c.target {
						met++
					}
				}
			}
		}
	}
	var b strings.Builder
	fmt.Fprintf(&b, pageHead, strings.Join(slices.Sorted(maps.Keys(machines)), "; and on: "),
		strings.Join(slices.Sorted(maps.Keys(reps)), " or "), met, len(goals)-1, goals.markdown())
	for _, g := range groups {
		fmt.Fprintf(&b, "\n## %s\n\n%s\n", g.title, g.about)
		for _, run := range byColumns(g.workloads) {
			if t := pointTable(run, res); len(t) > 1 {
				fmt.Fprintf(&b, "\n%s", t.markdown())
			}
		}
	}
	return b.String()
}

var lineHeader = []string{"Row", "Figure", "Ours", "Against", "Theirs", "Ratio", "Target"}

func (c comparison) line(row string, m metric, other string) []string {
	return []string{row, m.label, c.us.String(), other, c.them.String(), c.times(), c.verdict()}
}

func (c comparison) cell(alone bool) string {
	switch {
	case alone && c.us.measured:
		return c.us.String()
	case !c.them.measured:
		return ""
	case c.ratio == 0:
		return fmt.Sprintf("%v / %v", c.us, c.them)
	}
	return fmt.Sprintf("%v / %v: **%s**", c.us, c.them, c.times())
}

func (c comparison) times() string {
	if c.ratio == 0 {
		return absent
	}
	return number(c.ratio) + "×"
}

func (c comparison) verdict() string {
	switch {
	case c.target == 0:
		return ""
	case c.ratio == 0:
		return fmt.Sprintf("%g× not measured", c.target)
	case c.ratio >= c.target:
		return fmt.Sprintf("%g× met", c.target)
	}
	return fmt.Sprintf("%g× **MISSED**", c.target)
}

func (s summary) String() string {
	switch {
	case !s.measured:
		return absent
	case s.median < negligible || s.spread < 0.005:
		return number(s.median)
	}
	return fmt.Sprintf("%s ±%.0f%%", number(s.median), 100*s.spread)
}

func number(v float64) string {
	switch {
	case v < negligible:
		return "0"
	case v < 10:
		return fmt.Sprintf("%.2f", v)
	case v < 100:
		return fmt.Sprintf("%.1f", v)
	}
	return fmt.Sprintf("%.0f", v)
}

func count(n int) string {
	switch {
	case n%million == 0:
		return fmt.Sprint(n/million, "M")
	case n%1000 == 0:
		return fmt.Sprint(n/1000, "k")
	}
	return strconv.Itoa(n)
}
