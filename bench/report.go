package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// A section is a table of the report, and a marked part of performance.md.
type section struct {
	name   string // in the page's markers
	group  string // for the -group flag
	source string // the section of the workloads that it shows
	layout func([]workload, results) table
}

var sections = []section{
	{"targets", "headline", "headline", targetTable},
	{"headline", "headline", "headline", peerTable},
	{"scale", "scale", "scale", sizeTable},
	{"wide", "wide", "wide", sizeTable},
	{"small", "wide", "small", sizeTable},
	{"features", "features", "features", sizeTable},
}

func (s section) pick(all []workload) []workload {
	return slices.DeleteFunc(slices.Clone(all), func(w workload) bool { return w.section != s.source })
}

// A table is a header and its rows.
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
	for i, cells := range t {
		fmt.Fprintf(&b, "| %s |\n", strings.Join(cells, " | "))
		if i == 0 {
			fmt.Fprintf(&b, "%s|\n", strings.Repeat("|---", len(cells)))
		}
	}
	return b.String()
}

// add appends a row, and leaves out its title if the rows above have the same.
func (t *table) add(title string, cells ...string) {
	for _, above := range slices.Backward(*t) {
		if above[0] != "" {
			if above[0] == title {
				title = ""
			}
			break
		}
	}
	*t = append(*t, append([]string{title}, cells...))
}

// targetTable has a line for each target of workloads that have one size.
func targetTable(all []workload, res results) table {
	t := table{{"Workload", "Figure", ours, "Against", "Theirs", "Ratio", "Target", "Ahead of us"}}
	for _, w := range all {
		r := res[rowID(w.name, w.sizes[0])]
		for _, m := range w.metrics {
			us := r.summary(ours, m.key)
			for _, goal := range m.targets {
				if v := r.verdict(m.key, goal); v != "" {
					them := r.summary(goal.against, m.key)
					t.add(w.title, m.label, us.String(), cmp.Or(goal.against, absent), them.String(), ratio(us, them), v, r.ahead(w, m.key))
				}
			}
		}
	}
	return t
}

// ahead names the peers with a better median than ours at the same size.
func (r row) ahead(w workload, key string) string {
	var names []string
	for _, name := range sideNames(w) {
		them := r.summary(name, key)
		better := them.measured && max(them.median, negligible) < r.summary(ours, key).median
		if better && name != floor && r.Sides[name][0].Size == w.sizes[0] {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// peerTable has a column for each side of workloads that have one size.
func peerTable(all []workload, res results) table {
	var names []string
	for _, w := range all {
		for _, name := range sideNames(w) {
			if res[rowID(w.name, w.sizes[0])].Sides[name] != nil && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	t := table{append([]string{"Workload", "Figure"}, names...)}
	for _, w := range all {
		r, ok := res[rowID(w.name, w.sizes[0])]
		if !ok {
			continue
		}
		line := func(label string, cell func(side string) string) {
			cells := []string{label}
			for _, name := range names {
				cells = append(cells, cell(name))
			}
			t.add(w.title, cells...)
		}
		line("tasks", func(side string) string {
			if r.Sides[side] == nil {
				return absent
			}
			return count(r.Sides[side][0].Size)
		})
		for _, m := range w.metrics {
			line(m.label, func(side string) string { return r.summary(side, m.key).String() })
		}
	}
	return t
}

// sizeTable has a column for each size, and a line for each figure and each side that we stand against.
func sizeTable(all []workload, res results) table {
	var sizes []int
	for _, w := range all {
		sizes = append(sizes, w.sizes...)
	}
	sizes = slices.Compact(slices.Sorted(slices.Values(sizes)))
	t := table{{"Workload", "Figure", "Against"}}
	for _, size := range sizes {
		t[0] = append(t[0], count(size)+" tasks")
	}
	for _, w := range all {
		others := slices.DeleteFunc(sideNames(w), func(name string) bool { return name == ours })
		if len(others) == 0 {
			others = []string{absent}
		}
		for _, m := range w.metrics {
			for _, other := range others {
				cells := make([]string, len(sizes))
				for i, size := range sizes {
					cells[i] = res[rowID(w.name, size)].comparison(m, other, size)
				}
				if strings.Join(cells, "") != "" {
					t.add(w.title, append([]string{m.label, other}, cells...)...)
				}
			}
		}
	}
	return t
}

// comparison reads "ours / theirs: ratio", followed by the verdict on any target.
func (r row) comparison(m metric, other string, size int) string {
	us, them := r.summary(ours, m.key), r.summary(other, m.key)
	var cell string
	switch {
	case them.measured:
		cell = fmt.Sprintf("%v / %v", us, them)
		if times := ratio(us, them); times != absent {
			cell += ": **" + times + "**"
		}
	case us.measured && other == absent:
		cell = us.String()
	default:
		return ""
	}
	for _, goal := range m.targets {
		if v := r.verdict(m.key, goal); v != "" && size >= goal.from && (goal == zero || goal.against == other) {
			cell += " (" + v + ")"
		}
	}
	return cell
}

// verdict states a target and whether it is met, or nothing if the row cannot tell.
func (r row) verdict(key string, t target) string {
	met, known := r.judge(key, t)
	if !known {
		return ""
	}
	goal := "none"
	if t != zero {
		goal = fmt.Sprintf("%.3g×", t.factor)
	}
	if met {
		return goal + " met"
	}
	return goal + " **missed**"
}

const absent = "–"

func (s summary) String() string {
	switch {
	case !s.measured:
		return absent
	case s.median < negligible || s.spread == 0:
		return number(s.median)
	}
	return fmt.Sprintf("%s ±%.0f%%", number(s.median), 100*s.spread)
}

// ratio says how many times better we are.
func ratio(us, them summary) string {
	if us.median < negligible || them.median < negligible {
		return absent
	}
	return number(them.median/us.median) + "×"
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

func sideNames(w workload) (names []string) {
	for _, s := range w.sides {
		names = append(names, s.name)
	}
	return names
}

func printReport(out io.Writer, picked []workload, res results) {
	for _, s := range sections {
		if t := s.layout(s.pick(picked), res); len(t) > 1 {
			fmt.Fprintln(out)
			t.print(out)
		}
	}
}

// publish rewrites the sections of performance.md that have all their rows, and their charts.
func publish(dir string, res results, progress io.Writer) error {
	path := filepath.Join(dir, "performance.md")
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	page := string(data)
	machines := map[string]bool{}
	for _, s := range sections {
		shown := s.pick(workloads)
		if !res.covers(shown) {
			fmt.Fprintf(progress, "%s: section %q stays as it is, since some of its rows have no results\n", path, s.name)
			continue
		}
		if page, err = splice(page, s.name, s.layout(shown, res).markdown()); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		for _, w := range shown {
			for _, size := range w.sizes {
				machines[res[rowID(w.name, size)].Machine] = true
			}
			if err := drawChart(dir, w, res); err != nil {
				return err
			}
		}
	}
	if len(machines) == 0 {
		return nil
	}
	line := "Measured on: " + strings.Join(slices.Sorted(maps.Keys(machines)), "; and on: ") + ".\n"
	if page, err = splice(page, "hardware", line); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return os.WriteFile(path, []byte(page), 0o644)
}

// splice replaces what stands between the two markers of a section.
func splice(page, name, content string) (string, error) {
	begin, end := "<!-- bench:"+name+" -->", "<!-- /bench:"+name+" -->"
	before, rest, _ := strings.Cut(page, begin)
	_, after, ok := strings.Cut(rest, end)
	if !ok {
		return "", fmt.Errorf("no %s followed by %s", begin, end)
	}
	return before + begin + "\n\n" + content + "\n" + end + after, nil
}
