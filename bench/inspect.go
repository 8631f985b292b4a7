package main

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/statuspage"
)

// debouncer is what a scheduler.Keyed and a debounceMap have in common.
type debouncer interface {
	Debounce(key int, quiet, longest time.Duration) error
	Delay(key int) (time.Duration, bool)
	Cancel(key int) bool
	Keys() iter.Seq[int]
}

// A debounceMap is a mutex-guarded map of timers that know their times.
type debounceMap struct {
	f       func(ctx context.Context, key int) error
	mu      sync.Mutex
	entries map[int]*debounced
}

type debounced struct {
	timer      *time.Timer
	due, first time.Duration
	cancel     context.CancelFunc // of the run in progress
}

func (m *debounceMap) Debounce(key int, quiet, longest time.Duration) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	at := now()
	if e := m.entries[key]; e != nil && e.cancel == nil {
		e.due = min(at+quiet, e.first+longest)
		e.timer.Reset(e.due - at)
		return nil
	}
	e := &debounced{due: at + quiet, first: at}
	e.timer = time.AfterFunc(quiet, func() { m.run(key, e) })
	m.entries[key] = e
	return nil
}

func (m *debounceMap) run(key int, e *debounced) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	m.mu.Lock()
	e.cancel = cancel
	m.mu.Unlock()
	check(m.f(ctx, key))
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries[key] == e {
		delete(m.entries, key)
	}
}

func (m *debounceMap) Delay(key int) (time.Duration, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e := m.entries[key]; e != nil && e.cancel == nil {
		return e.due - now(), true
	}
	return 0, false
}

func (m *debounceMap) Cancel(key int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.entries[key]
	if e == nil {
		return false
	}
	if e.cancel != nil {
		e.cancel()
	}
	delete(m.entries, key)
	return e.timer.Stop()
}

// Keys copies them, so that the loop's body may call m.
func (m *debounceMap) Keys() iter.Seq[int] {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Values(slices.AppendSeq(make([]int, 0, len(m.entries)), maps.Keys(m.entries)))
}

func neverForKey(ctx context.Context, _ int) error { return never.fn(ctx) }

func debounceOurs(t *trial) { t.debounce(must(scheduler.NewKeyed(t.scheduler(workers), neverForKey))) }

func debounceByHand(t *trial) {
	t.debounce(&debounceMap{f: neverForKey, entries: map[int]*debounced{}})
}

func (t *trial) debounce(k debouncer) {
	keys, l := several(t.Size, func(i int) int { return i }), laps{}
	phase := func(name string, ok func(key int) bool) {
		shuffle(keys)
		settleIfLarge(t.Size)
		l.time(name, func() {
			for _, key := range keys {
				confirm(ok(key), name)
			}
		})
	}
	debounce := func(key int) bool { return k.Debounce(key, time.Hour, 2*time.Hour) == nil }
	t.profile()
	l.record(t, t.rounds(func() {
		phase("Debounce of a new key", debounce)
		phase("Debounce", debounce)
		phase("Delay", func(key int) bool {
			d, ok := k.Delay(key)
			return ok && d > time.Hour-time.Minute
		})
		l.time("Keys", func() {
			n := 0
			for range k.Keys() {
				n++
			}
			confirm(n == t.Size, "Keys")
		})
		phase("Cancel", k.Cancel)
	}))
}

func keyOurs(t *trial) {
	s := t.scheduler(workers)
	k := must(scheduler.NewKeyed(s, neverForKey))
	for key, d := range farOff.table(t.Size) {
		check(k.Set(key, d))
	}
	readKeys(t, s.Tasks(), func(task *scheduler.Task) int { return task.Key().(int) })
}

func keyByHand(t *trial) {
	type entry struct {
		timer *time.Timer
		key   int
	}
	entries := several(t.Size, func(key int) *entry { return &entry{time.AfterFunc(time.Hour, never.plain), key} })
	readKeys(t, entries, func(e *entry) int { return e.key })
}

func readKeys[T any](t *trial, tasks []T, key func(T) int) {
	t.perCall("Key", t.Size, func() {
		sum := int64(0)
		for _, task := range tasks {
			sum += int64(key(task))
		}
		confirm(2*sum == int64(t.Size)*int64(t.Size-1), "Key")
	})
}

// statusPage has no baseline, since a page written by hand would be the same code.
func statusPage(t *trial) {
	s := t.scheduler(workers)
	t.background(oursOn(s))
	for _, d := range farOff.table(max(1, t.Size/100)) {
		must(s.ScheduleAtFixedRate(d, time.Hour, never.fn, scheduler.Name("hourly-chore")))
	}
	page := statuspage.Handler(s)
	t.perCall("ServeHTTP", 1, func() {
		w := httptest.NewRecorder()
		page.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		confirm(w.Code == http.StatusOK && strings.Contains(w.Body.String(), "hourly-chore"), "the status page")
	})
}

const listedPeriodic, listedRunning = 100, 2

// lists times four functions, each of which returns how many tasks it saw.
func (t *trial) lists(running, periodic, pending, all func() int) {
	const calls = 100
	repeat := func(name string, want int, f func() int) {
		t.perCall(name, calls, func() {
			for range calls {
				confirm(f() == want, name)
			}
		})
	}
	repeat("RunningTasks", listedRunning, running)
	repeat("PeriodicTasks", listedPeriodic, periodic)
	repeat("Stats", t.Size+listedPeriodic, pending)
	total := t.Size + listedPeriodic + listedRunning
	t.perCall("Tasks", total, func() { confirm(all() == total, "Tasks") })
}

func listsOurs(t *trial) {
	s := t.scheduler(listedRunning)
	t.background(oursOn(s))
	for _, d := range farOff.table(listedPeriodic) {
		must(scheduleHourly(s, d, never.fn))
	}
	t.expect(listedRunning)
	for range listedRunning {
		must(s.Submit(func(ctx context.Context) error {
			t.count(1)
			<-ctx.Done()
			return nil
		}))
	}
	t.wait()
	t.lists(func() int { return len(s.RunningTasks()) }, func() int { return len(s.PeriodicTasks()) },
		func() int { return s.Stats().Pending }, func() int { return len(s.Tasks()) })
}

// listsByHand keeps a set for each state, and a list of the periodic tasks.
func listsByHand(t *trial) {
	type entry struct {
		timer *time.Timer
		at    time.Duration // when it is due, or when it started
	}
	var mu sync.Mutex
	var periodic []*entry
	waiting, running := map[*entry]struct{}{}, map[*entry]struct{}{}
	for i, d := range farOff.table(t.Size + listedPeriodic) {
		e := &entry{time.AfterFunc(d, never.plain), now() + d}
		if waiting[e] = struct{}{}; i < listedPeriodic {
			periodic = append(periodic, e)
		}
	}
	for range listedRunning {
		running[&entry{at: now()}] = struct{}{}
	}
	sorted := func(set map[*entry]struct{}) int {
		mu.Lock()
		list := make([]entry, 0, len(set))
		for e := range set {
			list = append(list, *e)
		}
		mu.Unlock()
		slices.SortFunc(list, func(a, b entry) int { return cmp.Compare(a.at, b.at) })
		return len(list)
	}
	locked := func(f func() int) func() int {
		return func() int {
			mu.Lock()
			defer mu.Unlock()
			return f()
		}
	}
	t.lists(func() int { return sorted(running) }, locked(func() int { return len(slices.Clone(periodic)) }),
		locked(func() int { return len(waiting) }), func() int { return sorted(running) + sorted(waiting) })
}
