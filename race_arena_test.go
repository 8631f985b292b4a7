package scheduler

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	raceSpan     = 400 * time.Microsecond // tasks fall due within this
	raceStep     = raceSpan / 8           // bounds a run, and the gap between moves
	raceWatchdog = 2 * time.Minute
)

var errGroupEnded = errors.New("the group ended")

func coinFlip() bool { return rand.N(2) == 0 }

// dawdle lets a random time below limit pass, which is too short to sleep.
func dawdle(limit time.Duration) {
	for end := time.Now().Add(rand.N(limit)); time.Now().Before(end); {
		runtime.Gosched()
	}
}

type raceSetting struct {
	retiring bool // idle workers time out at once
	lanes    bool
	far      int // tasks that are hours away
}

// An arena is a scheduler for one round of races, with books of its own.
type arena struct {
	*Scheduler
	t        *testing.T
	group    context.Context
	endGroup context.CancelCauseFunc
	keyed    *Keyed[*raceKey]
	keys     [2]raceKey

	near, far  []*entrant // fixed before the moves begin
	entrants   record[*entrant]
	handedBack record[*Task] // by ShutdownNow
	cutShort   bool          // by a shutdown among the moves

	active, ceiling                   atomic.Int64 // runs in progress, and their limit
	rejected, reported, keysWithdrawn atomic.Uint64
}

// playRace has one goroutine for each of moves make it so many times.
func playRace(t *testing.T, setting raceSetting, turns int, moves ...raceMove) {
	round := fmt.Sprintf("%s %+v", t.Name(), setting)
	for _, move := range moves {
		round += ", " + move.name
	}
	defer time.AfterFunc(raceWatchdog, func() {
		debug.SetTraceback("all")
		panic("stuck: " + round)
	}).Stop()

	a := newArena(t, setting, len(moves))
	var actors sync.WaitGroup
	for actor, move := range moves {
		actors.Go(func() {
			dawdle(raceSpan)
			for range turns {
				move.make(a, actor)
				dawdle(raceStep)
			}
		})
	}
	actors.Wait()
	a.settle()
	a.checkBooks()
	require.False(t, t.Failed(), round)
}

func newArena(t *testing.T, setting raceSetting, actors int) *arena {
	a := &arena{t: t}
	opts := []Option{
		WithErrorHandler(func(context.Context, Failure) { a.reported.Add(1) }),
		WithPolicy(Policy{!setting.lanes && rand.N(4) == 0, coinFlip(), coinFlip()}),
	}
	if setting.retiring {
		opts = append(opts, WithIdleTimeout(1+rand.N(2*raceStep)))
	}
	workers := 1 + rand.N(3)
	a.Scheduler = must(New(workers, opts...))
	a.ceiling.Store(int64(workers))
	a.group, a.endGroup = context.WithCancelCause(context.Background())
	a.keyed = must(NewKeyed(a.Scheduler, a.runKey))
	for i := range a.keys {
		a.keys[i].due, a.keys[i].started = make([]time.Time, actors), make(chan time.Time, 1)
	}
	for i := range setting.far {
		if setting.lanes && i == max(setting.far-200, 0) {
			a.forceLanes()
		}
		a.far = append(a.far, a.enter(plainEntrant, time.Hour+rand.N(time.Hour)))
	}
	if setting.lanes {
		a.forceLanes()
	}
	// Few, because each task's wake-up could make up for one that was lost.
	for range 1 + rand.N(4) {
		a.near = append(a.near, a.enter(entrantKinds[rand.N(len(entrantKinds))], rand.N(2*raceSpan)))
	}
	return a
}

// An entrantKind is a way to schedule a task.
type entrantKind struct {
	name     string
	attempts int // if nothing stops it
	failing  int // how many of those fail, from the first
	schedule func(a *arena, delay time.Duration, fn Func) (*Task, error)
}

var plainEntrant = entrantKind{"plain", 1, 0, func(a *arena, d time.Duration, fn Func) (*Task, error) {
	return a.Schedule(d, fn)
}}

var entrantKinds = []entrantKind{
	plainEntrant,
	plainEntrant,
	{"Goexit", 1, 1, plainEntrant.schedule},
	{"group", 1, 0, func(a *arena, d time.Duration, fn Func) (*Task, error) {
		return a.Schedule(d, fn, CancelWith(a.group), Timeout(time.Hour))
	}},
	{"wall clock", 1, 0, func(a *arena, d time.Duration, fn Func) (*Task, error) {
		return a.ScheduleAt(time.Now().Add(d), fn)
	}},
	{"retry", 2, 1, func(a *arena, d time.Duration, fn Func) (*Task, error) {
		return a.Schedule(d, fn, Retry(ExponentialBackoff(2, raceStep, raceStep)))
	}},
	{"fixed rate", 3, 0, func(a *arena, d time.Duration, fn Func) (*Task, error) {
		return a.ScheduleAtFixedRate(d, raceStep, fn, MaxRuns(3))
	}},
	{"fixed delay", 3, 1, func(a *arena, d time.Duration, fn Func) (*Task, error) {
		return a.ScheduleWithFixedDelay(d, raceStep, fn, MaxRuns(3), ContinueOnError())
	}},
	{"flushed", 3, 0, func(a *arena, d time.Duration, fn Func) (*Task, error) {
		return a.ScheduleAtFixedRate(d, raceStep, fn, MaxRuns(3), OnMissed(Skip), FlushOnShutdown())
	}},
}

// An entrant is a task, and what its callers and its runs saw.
type entrant struct {
	*Task
	kind entrantKind
	work raceWork
	ran  chan struct{} // closed by the first run

	doomed    atomic.Bool // Stop or Cancel has been called
	trueStops atomic.Int64
	runLimit  atomic.Int64 // set by the true stop

	mu        sync.Mutex // orders Resets
	notBefore time.Time  // of the first run
}

// A raceWork is the runs of one task or key.
type raceWork struct {
	// Plain fields, so that the race detector checks that each run happens before
	// the next, and the last before Done.
	runs, failures int
	first          time.Time

	begun, ended atomic.Int64
}

// work is the body of every run.
func (a *arena) work(ctx context.Context, w *raceWork) {
	now := time.Now()
	if w.runs++; w.runs == 1 {
		w.first = now
	}
	info, _ := RunInfo(ctx)
	assert.False(a.t, now.Before(info.Due), "a run is early")
	assert.Equal(a.t, w.ended.Load()+1, w.begun.Add(1), "runs overlap")
	assert.LessOrEqual(a.t, a.active.Add(1), a.ceiling.Load(), "active runs")
	if coinFlip() {
		ctx.Done() // races with Cancel to make the context
	}
	dawdle(raceStep)
	a.active.Add(-1)
	w.ended.Add(1)
}

// enter schedules a task. It returns nil if a shutdown refused it.
func (a *arena) enter(kind entrantKind, delay time.Duration) *entrant {
	e := &entrant{kind: kind, ran: make(chan struct{}), notBefore: time.Now().Add(delay)}
	if kind.name == "wall clock" {
		e.notBefore = e.notBefore.Round(0)
	}
	task, err := kind.schedule(a, delay, func(ctx context.Context) error {
		if a.work(ctx, &e.work); e.work.runs == 1 {
			close(e.ran)
		}
		if e.work.runs > kind.failing {
			return ctx.Err()
		}
		if e.work.failures++; kind.name == "Goexit" {
			runtime.Goexit()
		}
		return errBoom
	})
	if a.refused(err) {
		return nil
	}
	e.Task = task
	a.entrants.add(e)
	return e
}

func (a *arena) refused(err error) bool {
	if err != nil {
		assert.ErrorIs(a.t, err, ErrShutdown)
		a.rejected.Add(1)
	}
	return err != nil
}

// enterLate schedules a task that is due soon, or a timeout that it then stops.
func (a *arena) enterLate() {
	if coinFlip() {
		a.enter(entrantKinds[rand.N(len(entrantKinds))], rand.N(2*raceStep)-raceStep)
	} else if e := a.enter(plainEntrant, time.Hour); e != nil {
		e.stop((*Task).Stop)
	}
}

func (a *arena) pick() *entrant {
	if len(a.far) > 0 && rand.N(3) > 0 {
		return a.far[rand.N(len(a.far))]
	}
	return a.near[rand.N(len(a.near))]
}

func (e *entrant) stop(call func(*Task) bool) {
	if e.doomed.Store(true); call(e.Task) {
		e.trueStops.Add(1)
		if e.IsPeriodic() {
			e.runLimit.Store(e.work.ended.Load() + 1) // one may be in progress
		}
	}
}

func (e *entrant) reset(delay time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	due := time.Now().Add(delay)
	// Where there are more attempts, it may be a later one that moves.
	if e.Reset(delay) && (e.kind.attempts == 1 || due.Before(e.notBefore)) {
		e.notBefore = due
	}
}

func (a *arena) setWorkers(n int) {
	for old := a.ceiling.Load(); old < int64(n); old = a.ceiling.Load() {
		a.ceiling.CompareAndSwap(old, int64(n))
	}
	assert.NoError(a.t, a.SetWorkers(n))
}

type raceKey struct {
	work    raceWork
	due     []time.Time    // of each actor's last Set
	started chan time.Time // holds the start of the latest run
}

func (a *arena) runKey(ctx context.Context, k *raceKey) error {
	select {
	case <-k.started:
	default:
	}
	k.started <- time.Now()
	a.work(ctx, &k.work)
	return nil
}

// setKey ends with a Set, so the key is owed a run.
func (a *arena) setKey(actor int) {
	k := &a.keys[rand.N(len(a.keys))]
	switch rand.N(6) {
	case 0:
		if a.keyed.Stop(k) {
			a.keysWithdrawn.Add(1)
		}
	case 1:
		a.keyed.Reset(k, 0)
	case 2:
		a.refused(a.keyed.SetEarlier(k, 0))
	}
	delay := rand.N(2*raceStep) - raceStep
	k.due[actor] = time.Now().Add(max(delay, 0))
	a.refused(a.keyed.Set(k, delay))
}

// await waits for the run that the last Set is owed, whichever actor's that was.
func (k *raceKey) await() {
	if dues := slices.DeleteFunc(k.due, time.Time.IsZero); len(dues) > 0 {
		for due := slices.MinFunc(dues, time.Time.Compare); (<-k.started).Before(due); {
			continue
		}
	}
}

// checkListing checks that Tasks lists once each task that outlives the call.
func (a *arena) checkListing() {
	before, tasks := a.entrants.all(), a.Tasks()
	listed := make(map[*Task]bool, len(tasks))
	for _, task := range tasks {
		listed[task] = true
	}
	assert.Equal(a.t, len(listed), len(tasks), "Tasks lists a task twice") //nolint:testifylint // Len would print them all
	for _, e := range before {
		if !listed[e.Task] {
			assert.Contains(a.t, []State{Succeeded, Failed, Canceled}, e.State(), "Tasks missed a task")
		}
	}
}

func (a *arena) checkSnapshots() {
	old, s := a.Stats(), a.Stats()
	assert.True(a.t, s.Accepted >= old.Accepted && s.Canceled >= old.Canceled && s.Runs >= old.Runs &&
		s.Canceled <= s.Accepted && s.Failures <= s.Runs && s.Pending >= 0 && s.Lag >= 0 &&
		s.Running >= 0 && int64(s.Running) <= a.ceiling.Load(), "%+v, then %+v", old, s)
}

// settle sees the scheduler to its end. It first awaits all that is due soon,
// with no call that would wake a worker, so a lost wake-up is a hang.
func (a *arena) settle() {
	a.cutShort = a.IsShutdown()
	for i := range a.keys {
		if !a.cutShort {
			a.keys[i].await()
		}
	}
	for _, e := range slices.Backward(a.entrants.all()) {
		if time.Until(e.notBefore) < time.Minute {
			a.awaitEntrant(e)
		}
	}
	for _, e := range a.far {
		e.stop((*Task).Stop)
	}
	if !a.cutShort {
		a.checkPool()
		a.SetPolicy(Policy{}) // lets every run that is still owed happen
		assert.NoError(a.t, a.Shutdown(context.Background()))
	}
	<-a.Done()
	a.endGroup(nil)
}

func (a *arena) awaitEntrant(e *entrant) {
	// Done would take the task out of its lane, so wait for the run itself.
	if e.kind.name == "plain" && !e.doomed.Load() && !a.cutShort {
		<-e.ran
	}
	<-e.Done()
}

// checkPool checks that every worker can still be had at once.
func (a *arena) checkPool() {
	size := a.Stats().Workers
	var arrived sync.WaitGroup
	arrived.Add(size)
	meeting := entrantKind{"meeting", 1, 0, func(a *arena, d time.Duration, fn Func) (*Task, error) {
		return a.Schedule(d, func(ctx context.Context) error {
			arrived.Done()
			arrived.Wait()
			return fn(ctx)
		})
	}}
	for range size {
		a.enter(meeting, rand.N(2*raceStep)-raceStep)
	}
	arrived.Wait()
}

// checkBooks compares what was seen with what the terminated scheduler says.
func (a *arena) checkBooks() {
	t, got := a.t, a.Stats()
	want := Stats{Workers: got.Workers, Missed: got.Missed, Rejected: a.rejected.Load()}
	handedBack := map[*Task]int64{}
	for _, task := range a.handedBack.all() {
		handedBack[task]++
	}
	for _, e := range a.entrants.all() {
		if err := a.checkEntrant(e, handedBack[e.Task]); err != nil {
			t.Errorf("%s task, %v after %d runs: %v", e.kind.name, e.State(), e.work.runs, err)
		}
		want.Accepted++
		want.Runs += uint64(e.work.runs)
		want.Failures += uint64(e.work.failures)
		if e.State() == Canceled {
			want.Canceled++
		}
	}
	keyRuns, keysCanceled := uint64(a.keys[0].work.runs+a.keys[1].work.runs), a.keysWithdrawn.Load()
	if a.cutShort { // the shutdown may have canceled one run of each key
		keysCanceled = min(max(got.Canceled-want.Canceled, keysCanceled), keysCanceled+uint64(len(a.keys)))
	}
	want.Accepted += keyRuns + keysCanceled
	want.Runs += keyRuns
	want.Canceled += keysCanceled
	assert.Equal(t, want, got)
	assert.Equal(t, want.Failures, a.reported.Load(), "failures reported")
	assert.Zero(t, a.keyed.Len())
	assert.Empty(t, a.Tasks())
}

func (a *arena) checkEntrant(e *entrant, handedBack int64) error {
	state, runs, stops := e.State(), e.work.runs, e.trueStops.Load()
	switch {
	case state != Succeeded && state != Failed && state != Canceled:
		return errors.New("it never ended")
	case (state == Canceled) != errors.Is(e.Err(), ErrCanceled), (state == Succeeded) != (e.Err() == nil):
		return fmt.Errorf("its error is %w", e.Err())
	case runs > e.kind.attempts, state == Succeeded && runs < e.kind.attempts, state == Failed && runs != e.work.failures:
		return errors.New("a run was lost or doubled")
	case stops+handedBack > 1:
		return errors.New("two calls each claim to have stopped it")
	case stops == 1 && int64(runs) > e.runLimit.Load():
		return errors.New("it ran after a true stop")
	case runs > 0 && e.work.first.Before(e.notBefore) && (e.kind.name != "flushed" || !a.cutShort):
		return fmt.Errorf("it ran %v early", e.notBefore.Sub(e.work.first))
	case state == Canceled && stops == 0 && (runs == 0 || !e.doomed.Load()) &&
		!errors.Is(e.Err(), ErrShutdown) && !errors.Is(e.Err(), errGroupEnded):
		return errors.New("nothing canceled it")
	}
	return nil
}
