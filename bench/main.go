// Command bench measures the scheduler beside the same jobs written by hand. See README.md.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	defaultSpan = 100 * time.Millisecond
	fullReps    = 5
	everySide   = "all"
)

type config struct {
	pattern            *regexp.Regexp
	sides              []string // nil: ours and the baseline
	size, reps         int
	span, budget       time.Duration
	profile            string
	dir, docs          string
	targeted, verbose  bool
	list, full, render bool
}

func main() {
	log.SetFlags(0)
	if encoded := os.Getenv(specVariable); encoded != "" {
		runChild(encoded)
		return
	}
	if err := run(os.Args[1:], os.Stdout, os.Stderr); !errors.Is(err, flag.ErrHelp) {
		check(err)
	}
}

func parseFlags(args []string, usage io.Writer) (c config, err error) {
	f := flag.NewFlagSet("bench", flag.ContinueOnError)
	f.SetOutput(usage)
	pattern := f.String("run", "", "measure the rows whose name or group matches this `regexp`, such as keepalive.*g64 or service")
	f.BoolVar(&c.targeted, "targets", false, "measure only rows that have a target")
	f.Func("sides", "`sides` to measure, with commas, or \"all\" (default: ours and the baseline)", c.parseSides)
	f.IntVar(&c.reps, "reps", 0, "repetitions (default 1, or 5 with -full)")
	f.IntVar(&c.size, "size", 0, "number of tasks, in place of each workload's own")
	f.DurationVar(&c.span, "span", defaultSpan, "how long a short job is repeated; the sustained loads last a few times that")
	f.BoolVar(&c.verbose, "v", false, "print every figure, not only the main one and those with a target")
	f.StringVar(&c.profile, "cpuprofile", "", "write a CPU profile of one side of one row to this `file` (default side: ours)")
	f.BoolVar(&c.list, "list", false, "list the workloads, and measure nothing")
	f.BoolVar(&c.full, "full", false, "measure every side, store the rows, and write RESULTS.md and the charts")
	f.DurationVar(&c.budget, "budget", 9*time.Minute+30*time.Second, "repeat no row after this `time`")
	f.BoolVar(&c.render, "render", false, "write RESULTS.md and the charts from the stored rows, and measure nothing")
	f.StringVar(&c.dir, "dir", ".", "`directory` of RESULTS.md and results.json")
	f.StringVar(&c.docs, "docs", "../docs", "`directory` of the charts")
	if err := f.Parse(args); err != nil {
		return c, err
	}
	switch {
	case f.NArg() > 0:
		return c, fmt.Errorf("unexpected argument %q: pick workloads with -run", f.Arg(0))
	case c.reps < 0 || c.size < 0 || c.span < tick:
		return c, fmt.Errorf("-reps and -size must be positive, and -span at least %v", tick)
	case c.full && (c.sides != nil || c.size > 0 || c.profile != "" || c.span != defaultSpan):
		return c, errors.New("-full measures by the stated method, so it takes no -sides, -size, -span or -cpuprofile")
	case len(args) == 0:
		return c, errors.New("pick rows with -run or -targets, or all with -full; -list shows them, and -h the other flags")
	}
	reps := 1
	switch {
	case c.full:
		c.sides, reps = []string{everySide}, fullReps
	case c.list:
		c.sides = []string{everySide}
	case c.profile != "" && c.sides == nil:
		c.sides = []string{ours}
	}
	if c.reps == 0 {
		c.reps = reps
	}
	c.pattern, err = regexp.Compile("(?i)" + *pattern)
	return c, err
}

// parseSides takes a list of the sides' names, in any letter case.
func (c *config) parseSides(list string) error {
	known := []string{everySide}
	for _, w := range allWorkloads(groups) {
		known = append(known, w.sideNames()...)
	}
	known = slices.Compact(slices.Sorted(slices.Values(known)))
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(known, func(k string) bool { return strings.EqualFold(k, strings.TrimSpace(name)) })
		if i < 0 {
			return fmt.Errorf("%q is not one of %s", name, strings.Join(known, ", "))
		}
		c.sides = append(c.sides, known[i])
	}
	return nil
}

// A selection is one row, with the sides to measure.
type selection struct {
	workload
	point point
	sides []string
}

func (s selection) row() string { return s.workload.row(s.point) }

// selected returns the rows that the flags ask for.
func (c config) selected() (picked []selection) {
	for _, g := range groups {
		for _, w := range g.workloads {
			for _, p := range w.points {
				hasTarget := slices.ContainsFunc(w.metrics, func(m metric) bool { return targetOf(w.row(p), m) > 0 })
				if c.targeted && !hasTarget || !c.pattern.MatchString(w.row(p)) && !c.pattern.MatchString(g.name) {
					continue
				}
				if c.size > 0 {
					p.Size = c.size
				}
				s := selection{w, p, c.pickSides(w.sideNames())}
				if len(s.sides) > 0 && !slices.ContainsFunc(picked, func(other selection) bool { return other.row() == s.row() }) {
					picked = append(picked, s)
				}
			}
		}
	}
	return picked
}

func (c config) pickSides(names []string) []string {
	switch {
	case c.sides == nil:
		return names[:min(2, len(names))]
	case slices.Contains(c.sides, everySide):
		return names
	}
	return slices.DeleteFunc(names, func(name string) bool { return !slices.Contains(c.sides, name) })
}

func run(args []string, out, progress io.Writer) error {
	c, err := parseFlags(args, progress)
	if err != nil {
		return err
	}
	picked := c.selected()
	switch {
	case len(picked) == 0:
		return errors.New("no row matches the flags; -list shows them all")
	case c.list:
		listTable(picked).print(out)
		return nil
	case c.render:
		return c.store(nil)
	case c.profile != "" && (len(picked) > 1 || len(picked[0].sides) > 1):
		return fmt.Errorf("-cpuprofile needs one side of one row, but the flags pick %d rows and %d sides", len(picked), len(picked[0].sides))
	}
	fresh, failures := c.measureAll(picked, progress)
	compactTable(picked, fresh, c.verbose).print(out)
	if c.full {
		return errors.Join(failures, c.store(fresh))
	}
	return failures
}

// store puts fresh rows in place of their stored predecessors, and publishes all that are stored.
func (c config) store(fresh results) error {
	stored, err := updateResults(filepath.Join(c.dir, "results.json"), fresh)
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(c.dir, "RESULTS.md"), []byte(resultsPage(stored)), 0o644),
		drawCharts(c.docs, stored))
}
