package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/mem"
)

const (
	defaultSpan  = 100 * time.Millisecond
	childTimeout = 2 * time.Minute // a lost task shows as a child that never ends
	maxSlack     = 64
)

//go:embed java/Executor.java
var javaSource []byte

// measureAll measures every row and hands it to done. A row that fails does not stop the others.
func (c config) measureAll(picked []workload, progress io.Writer, done func(id string, r row) error) (failures error) {
	host, err := describeMachine()
	if err != nil {
		return err
	}
	total, n, start := 0, 0, now()
	for _, w := range picked {
		total += len(w.sizes)
	}
	for _, w := range picked {
		for _, size := range w.sizes {
			n++
			id := rowID(w.name, size)
			fmt.Fprintf(progress, "[%d/%d %v] %s ", n, total, (now() - start).Round(time.Second), id)
			r := row{Machine: host}
			if r.Sides, err = c.measureRow(w, size, progress); err == nil {
				err = done(id, r)
			}
			if err != nil {
				fmt.Fprint(progress, " FAILED")
				failures = errors.Join(failures, fmt.Errorf("%s: %w", id, err))
			}
			fmt.Fprintln(progress)
		}
	}
	return failures
}

// measureRow audits our side, then lets the sides take turns, with another one first each time.
func (c config) measureRow(w workload, size int, progress io.Writer) (map[string][]sample, error) {
	if w.sides[0].name == ours && !w.checksItself {
		if _, err := measure(spec{Workload: w.name, Side: ours, Size: size, Span: c.span / 5, Audit: true}); err != nil {
			return nil, fmt.Errorf("audit: %w", err)
		}
	}
	samples := map[string][]sample{}
	for rep := range c.reps {
		for turn := range w.sides {
			s := w.sides[(rep+turn)%len(w.sides)]
			sp := spec{Workload: w.name, Side: s.name, Size: max(1, size/max(1, s.shrink)), Span: c.span}
			if c.profiles != "" {
				sp.Profile = filepath.Join(c.profiles, fmt.Sprintf("%s-%s-%s.prof", w.name, count(size), s.name))
			}
			got, err := measure(sp)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", s.name, err)
			}
			samples[s.name] = append(samples[s.name], got)
			fmt.Fprint(progress, ".")
		}
	}
	return samples, nil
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
	ctx, cancel := context.WithTimeout(context.Background(), childTimeout)
	defer cancel()
	start := goChild
	if sp.Side == java {
		start = javaChild
	}
	out, err := start(ctx, sp)
	if ctx.Err() != nil {
		return nil, fmt.Errorf("no result after %v: a task may have been lost", childTimeout)
	}
	return out, err
}

func goChild(ctx context.Context, sp spec) ([]byte, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(os.Environ(), specVariable+"="+string(must(json.Marshal(sp))))
	return cmd.Output()
}

func javaChild(ctx context.Context, sp spec) ([]byte, error) {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	source := filepath.Join(dir, "Executor.java")
	if err := os.WriteFile(source, javaSource, 0o600); err != nil {
		return nil, err
	}
	return exec.CommandContext(ctx, "java", "-Xms2g", source, sp.Workload, strconv.Itoa(sp.Size),
		strconv.FormatInt(int64(sp.Span), 10), strconv.Itoa(sp.Slack), strconv.Itoa(workers)).Output()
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
	if version, err := exec.Command("java", "--version").Output(); err == nil {
		line, _, _ := strings.Cut(string(version), "\n")
		parts = append(parts, strings.TrimSpace(line))
	}
	return strings.Join(parts, ", "), nil
}
