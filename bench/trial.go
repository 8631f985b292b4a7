package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler"
	"golang.org/x/sys/cpu"
)

const (
	specVariable = "SCHEDULER_BENCH_TRIAL" // holds a spec, and makes the process a child
	exitOverran  = 3                       // the child's status when it asks for more Slack

	tick = time.Millisecond // the delay of tasks that are meant to run, and their period
)

// A spec tells a child process what to measure.
type spec struct {
	Workload, Side string
	point
	Span    time.Duration // small sizes repeat for this long; also the period of periodic tasks
	Slack   int           // multiplies the time set aside to schedule tasks before any is due
	Audit   bool          // check each task by itself, which spoils the figures
	Profile string        // a file for the CPU profile
}

// A sample is a child's answer.
type sample struct {
	Figures map[string]float64
	Curve   []float64 `json:",omitempty"` // lateness in µs at evenly spaced quantiles
}

// A job is one function in the two forms that schedulers take, so that no side pays for a wrapper.
type job struct {
	plain func()
	fn    scheduler.Func
}

// A trial is one side of one workload, in a process of its own. A failed check ends the process.
type trial struct {
	spec
	figures   map[string]float64
	curve     []float64
	excluded  time.Duration // spent in aside
	closers   []func() error
	profiling sync.Once

	counted job                // counts a run
	drained chan time.Duration // gets the time at which left reached zero
	_       cpu.CacheLinePad
	left    atomic.Int64 // runs still expected
	_       cpu.CacheLinePad
}

// runChild measures what the encoded spec asks for and prints the sample.
func runChild(encoded string) {
	t := &trial{figures: map[string]float64{}, drained: make(chan time.Duration, 1)}
	check(json.Unmarshal([]byte(encoded), &t.spec))
	t.counted = job{func() { t.count(1) }, func(context.Context) error { t.count(1); return nil }}
	liveBytes() // the first call builds the tables of package metrics
	for _, w := range allWorkloads(groups) {
		for _, s := range w.sides {
			if w.name == t.Workload && s.name == t.Side {
				s.run(t)
			}
		}
	}
	pprof.StopCPUProfile()
	for _, closer := range t.closers {
		check(closer())
	}
	check(json.NewEncoder(os.Stdout).Encode(sample{t.figures, t.curve}))
}

// profile starts the CPU profile, if one is wanted. Workloads call it once they are set up.
func (t *trial) profile() {
	if t.Profile != "" {
		t.profiling.Do(func() { check(pprof.StartCPUProfile(must(os.Create(t.Profile)))) })
	}
}

// expect announces n runs. Each call is followed by one of wait.
func (t *trial) expect(n int) { t.left.Add(int64(n)) }

// count records n runs, or n tasks that were stopped in time.
func (t *trial) count(n int) {
	switch left := t.left.Add(int64(-n)); {
	case left < 0:
		log.Fatal("more runs than tasks")
	case left == 0 && n > 0:
		t.drained <- now()
	}
}

// wait blocks until all expected runs have happened, and returns the time of the last.
func (t *trial) wait() time.Duration { return <-t.drained }

// job returns the function for a task that is to run the given number of times, first after delay and
// then at least a tick later each time. In a timed trial all tasks share one function that only counts.
func (t *trial) job(delay time.Duration, runs int) job {
	if !t.Audit {
		return t.counted
	}
	return t.jobAt(now()+delay, runs)
}

// jobAt is job for a deadline.
func (t *trial) jobAt(due time.Duration, runs int) job {
	if !t.Audit {
		return t.counted
	}
	var started atomic.Int64
	audit := func() {
		before := started.Add(1) - 1
		if before >= int64(runs) {
			log.Fatal("a task ran too often")
		}
		since(due + time.Duration(before)*tick)
	}
	return job{
		func() { audit(); t.counted.plain() },
		func(ctx context.Context) error { audit(); return t.counted.fn(ctx) },
	}
}

// since is the time since due. No run may be early.
func since(due time.Duration) time.Duration {
	late := now() - due
	if late < 0 {
		log.Fatalf("a task ran %v early", -late)
	}
	return late
}

// lead is how far ahead to put the first deadline so that all tasks are in place by then.
func (t *trial) lead(each time.Duration) time.Duration {
	return time.Duration(t.Slack) * (t.Span/5 + time.Duration(t.Size)*each)
}

// readyBy gives up the trial, to be repeated with more slack, if the first deadline is upon us.
func readyBy(first time.Duration) {
	if now() > first-2*tick {
		os.Exit(exitOverran)
	}
}

// jobOf makes a job of f. Both forms pay for one more call.
func jobOf(f func()) job {
	return job{func() { f() }, func(context.Context) error { f(); return nil }}
}

// never is the job of tasks that are too far off to run.
var never = jobOf(func() { log.Fatal("a far-off task ran") })

var epoch = time.Now()

func now() time.Duration { return time.Since(epoch) }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// held ends the trial if an operation on a pending task was refused.
func held(ok bool) {
	if !ok {
		log.Fatal("a task was no longer pending")
	}
}
