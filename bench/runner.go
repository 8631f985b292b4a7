package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/mem"
)

const (
	childTimeout = 30 * time.Second // a lost task shows as a child that never ends
	maxSlack     = 64
	maxAudit     = 10_000 // tasks
)

// measureAll passes over all the rows once for each repetition, so that a noisy minute spoils only
// one sample of a row. After the first pass it stops when the budget is spent. A row that fails is
// left out, and does not stop the others.
func (c config) measureAll(picked []selection, progress io.Writer) (res results, failures error) {
	host, err := describeMachine()
	if err != nil {
		return nil, err
	}
	res, start := results{}, now()
	for _, s := range picked {
		res[s.row()] = row{host, map[string][]sample{}}
	}
	for rep := range c.reps {
		for _, s := range picked {
			r, ok := res[s.row()]
			if !ok || rep > 0 && now()-start > c.budget {
				continue
			}
			took := timed(func() { err = c.measureRow(s, rep, r) })
			if c.full {
				fmt.Fprintf(progress, "[pass %d, %v] %s took %.1fs\n", rep+1, (now() - start).Round(time.Second), s.row(), took.Seconds())
			}
			if err != nil {
				delete(res, s.row())
				failures = errors.Join(failures, fmt.Errorf("%s: %w", s.row(), err))
			}
		}
	}
	return res, failures
}

// measureRow adds a sample of each side to r. In each repetition another side goes first.
func (c config) measureRow(s selection, rep int, r row) error {
	if c.full && s.audited && rep == 0 {
		at := point{min(s.point.Size, maxAudit), s.point.Callers}
		if _, err := measure(spec{Workload: s.name, Side: ours, point: at, Span: max(tick, c.span/10), Audit: true}); err != nil {
			return fmt.Errorf("audit: %w", err)
		}
	}
	for turn := range s.sides {
		name := s.sides[(rep+turn)%len(s.sides)]
		got, err := measure(spec{Workload: s.name, Side: name, point: s.point, Span: c.span, Profile: c.profile})
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		r.Sides[name] = append(r.Sides[name], got)
	}
	return nil
}

// measure runs a trial in a fresh process, and again with more slack if its set-up took too long.
func measure(sp spec) (got sample, err error) {
	for sp.Slack = 1; sp.Slack <= maxSlack; sp.Slack *= 2 {
		out, err := child(sp)
		exit, failed := errors.AsType[*exec.ExitError](err)
		switch {
		case failed && exit.ExitCode() == exitOverran:
			continue
		case failed:
			return got, fmt.Errorf("%w: %s", err, bytes.TrimSpace(exit.Stderr))
		case err != nil:
			return got, err
		}
		err = json.Unmarshal(out, &got)
		return got, err
	}
	return got, errors.New("tasks fell due before all were scheduled")
}

func child(sp spec) ([]byte, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	limit := childTimeout + 20*sp.Span
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(os.Environ(), specVariable+"="+string(must(json.Marshal(sp))))
	out, err := cmd.Output()
	if ctx.Err() != nil {
		return nil, fmt.Errorf("no result after %v: a task may have been lost", limit.Round(time.Second))
	}
	return out, err
}

func describeMachine() (string, error) {
	cpus, cpuErr := cpu.Info()
	memory, memErr := mem.VirtualMemory()
	if err := errors.Join(cpuErr, memErr); err != nil {
		return "", fmt.Errorf("describe the machine: %w", err)
	}
	var parts []string
	for _, c := range cpus {
		parts = append(parts, c.ModelName)
	}
	parts = append(slices.Compact(parts), fmt.Sprint(workers, " cores"), fmt.Sprintf("%.0f GiB", float64(memory.Total)/(1<<30)),
		runtime.GOOS+"/"+runtime.GOARCH, runtime.Version())
	return strings.Join(parts, ", "), nil
}
