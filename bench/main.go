// Command bench measures the scheduler beside its peers, and writes the tables and charts of
// docs/performance.md. See README.md.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"
)

const fullReps = 3

type config struct {
	groups, peers []string
	pattern       *regexp.Regexp
	size, reps    int
	span          time.Duration
	profiles      string
	results, docs string
	list, render  bool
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
	var groups, peers []string
	for _, s := range sections {
		groups = append(groups, s.group)
	}
	for _, w := range workloads {
		for _, s := range w.sides {
			peers = append(peers, s.name)
		}
	}
	f := flag.NewFlagSet("bench", flag.ContinueOnError)
	f.SetOutput(usage)
	f.Func("group", "`groups` to run, with commas: headline, scale, wide, features (default all)", oneOf(&c.groups, groups))
	f.Func("peers", "`sides` to run, with commas, such as scheduler,AfterFunc (default all)", oneOf(&c.peers, peers))
	pattern := f.String("run", "", "run only rows that match this `regexp`, such as burst or submit/1M")
	f.IntVar(&c.size, "size", 0, "number of tasks, in place of each workload's own sizes")
	f.IntVar(&c.reps, "reps", fullReps, "repetitions")
	f.DurationVar(&c.span, "span", defaultSpan, "how long small sizes repeat, and the period of periodic tasks")
	f.StringVar(&c.profiles, "cpuprofile", "", "write a CPU profile of each Go side to this `directory`")
	f.StringVar(&c.results, "results", "results.json", "`file` of raw results")
	f.StringVar(&c.docs, "docs", "../docs", "`directory` of performance.md and its charts")
	f.BoolVar(&c.list, "list", false, "list the rows and their sides, and run nothing")
	f.BoolVar(&c.render, "render", false, "print and write the stored results, and run nothing")
	if err := f.Parse(args); err != nil {
		return c, err
	}
	switch {
	case f.NArg() > 0:
		return c, fmt.Errorf("unexpected argument %q: pick workloads with -run", f.Arg(0))
	case c.reps < 1 || c.size < 0 || c.span < tick:
		return c, fmt.Errorf("-reps and -size must be positive, and -span at least %v", tick)
	}
	c.pattern, err = regexp.Compile("(?i)" + *pattern)
	return c, err
}

// oneOf parses a list of known names, in any letter case.
func oneOf(into *[]string, known []string) func(string) error {
	known = slices.Compact(slices.Sorted(slices.Values(known)))
	return func(list string) error {
		for name := range strings.SplitSeq(list, ",") {
			i := slices.IndexFunc(known, func(k string) bool { return strings.EqualFold(k, strings.TrimSpace(name)) })
			if i < 0 {
				return fmt.Errorf("%q is not one of %s", name, strings.Join(known, ", "))
			}
			*into = append(*into, known[i])
		}
		return nil
	}
}

// publishes reports whether the run measures whole rows by the stated method.
func (c config) publishes() bool {
	return c.peers == nil && c.size == 0 && c.profiles == "" && c.reps >= fullReps && c.span == defaultSpan
}

// selected returns the workloads, sizes and sides that the flags ask for.
func (c config) selected() (picked []workload) {
	_, noJava := exec.LookPath("java")
	for _, w := range workloads {
		if c.size > 0 {
			w.sizes = []int{c.size}
		}
		w.sizes = slices.DeleteFunc(slices.Clone(w.sizes), func(n int) bool { return !c.pattern.MatchString(rowID(w.name, n)) })
		w.sides = slices.DeleteFunc(slices.Clone(w.sides), func(s side) bool {
			return c.peers != nil && !slices.Contains(c.peers, s.name) || s.name == java && noJava != nil
		})
		inGroup := c.groups == nil || slices.ContainsFunc(sections, func(s section) bool {
			return s.name == w.section && slices.Contains(c.groups, s.group)
		})
		if inGroup && len(w.sizes) > 0 && len(w.sides) > 0 {
			picked = append(picked, w)
		}
	}
	return picked
}

func run(args []string, out, progress io.Writer) error {
	c, err := parseFlags(args, progress)
	if err != nil {
		return err
	}
	picked := c.selected()
	if len(picked) == 0 {
		return errors.New("no workload matches the flags; -list shows them all")
	}
	if c.list {
		listRows(out, picked)
		return nil
	}
	stored, err := loadResults(c.results)
	if err != nil {
		return err
	}
	if c.profiles != "" {
		if err := os.MkdirAll(c.profiles, 0o755); err != nil {
			return err
		}
	}
	if c.render {
		printReport(out, picked, stored)
		return publish(c.docs, stored, progress)
	}
	fresh := results{}
	failures := c.measureAll(picked, progress, func(id string, r row) error {
		fresh[id] = r
		if !c.publishes() {
			return nil
		}
		stored[id] = r
		return stored.save(c.results)
	})
	printReport(out, picked, fresh)
	if !c.publishes() {
		return failures
	}
	return errors.Join(failures, publish(c.docs, stored, progress))
}

func listRows(out io.Writer, picked []workload) {
	t := table{{"Row", "Workload", "Sides"}}
	for _, w := range picked {
		for _, size := range w.sizes {
			t = append(t, []string{rowID(w.name, size), w.title, strings.Join(sideNames(w), ", ")})
		}
	}
	t.print(out)
}
