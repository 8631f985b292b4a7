package model

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/internal/probe"
	"github.com/scheduler/scheduler/tests/testkit"
)

// A rig drives a Scheduler and a model side by side, in a bubble.
//
// Goroutines that wake at one virtual instant run in any order. So every call
// of a function or of the error handler is held until the rig lets it return,
// one at a time, and the rig lets the scheduler come to rest after each move.
// What is left to the scheduler then has just one right outcome.
type rig struct {
	t     *rapid.T
	s     *scheduler.Scheduler
	m     model
	start time.Time // the model's time 0
	trace []note

	setup
	dice   *rand.Rand
	source rand.PCG

	twins    []*twin // by id
	live     []*twin // those not yet seen to be finished
	byHandle map[*scheduler.Task]*twin
	waits    []*wait
	hook     hook

	mu       sync.Mutex
	arrivals []*heldCall // not yet compared
	over     bool        // calls are no longer held
}

// A setup is what stays the same throughout a program.
type setup struct {
	uses        [features]bool
	salt        uint64
	unit        time.Duration // many delays are small multiples of it, so that they tie
	tame        bool          // and nearly all of them are
	optionKinds []optionKind  // those that the program uses
	favorites   []optionKind  // those that most of its tasks get
	hooks       int
	defaults    choice
	groups      []*groupTwin
	keyed       []*keyed
}

// A twin is one task on both sides.
type twin struct {
	*task
	script
	handle *scheduler.Task // nil if the scheduler never showed it
	future *scheduler.Future[int]
	done   <-chan struct{} // nil until a step asks for it
	held   *heldCall
	label  string // of its function
	result int    // of the last call of its function
}

type groupTwin struct {
	group
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// A wait is a blocking call on a goroutine of its own.
type wait struct {
	name     string
	returned atomic.Bool
	ready    func() bool // whether the model has it return
	check    func()      // compares its results
}

// A note is a line of the trace that a failure prints.
type note struct {
	at     time.Duration
	format string
	args   []any
}

// clockLead is how long before New a scheduler's clock begins.
const clockLead = 1

var discard = slog.New(slog.DiscardHandler)

func newRig(t *rapid.T, uses [features]bool, salt uint64) *rig {
	r := &rig{t: t, start: time.Now().Add(-clockLead), byHandle: map[*scheduler.Task]*twin{}}
	r.uses, r.salt, r.dice = uses, salt, rand.New(&r.source)
	r.reseed([2]uint64{})
	r.unit, r.tame = r.drawUnit(), r.chance(50)
	r.optionKinds = slices.DeleteFunc(slices.Clone(optionKinds), func(o optionKind) bool { return !uses[o.needs] })
	for range oneOf(r, 0, 1, 1, 2, 3) {
		r.favorites = append(r.favorites, oneOf(r, r.optionKinds...))
	}
	for range 3 {
		g := new(groupTwin)
		g.ctx, g.cancel = context.WithCancelCause(context.Background())
		r.groups = append(r.groups, g)
	}
	r.m = model{now: clockLead, workers: oneOf(r, 1, 1, 2, 3, 8), graceEnds: forever}
	r.m.roll = func(limit time.Duration) time.Duration { return r.jitterAt(r.m.now, limit) }

	r.s = testkit.Must(scheduler.New(r.m.workers, r.drawSchedulerOptions()...))
	probe.SetDice(r.s, func(limit time.Duration) time.Duration { return r.jitterAt(time.Since(r.start), limit) })
	if r.chance(85) {
		small := oneOf(r, 0, 0, 0, 1, 2)
		r.note("a small heap holds %d", small)
		probe.SetSmallHeap(r.s, small)
	}
	if uses[usesShards] && r.chance(60) {
		r.stepOpenShards()
	}
	for i := 0; uses[usesKeys] && i < 2; i++ {
		r.keyed = append(r.keyed, r.newKeyed(strconv.Itoa(i)))
	}
	return r
}

func (r *rig) drawSchedulerOptions() []scheduler.Option {
	var idle time.Duration
	if r.uses[usesLimits] {
		r.m.maxTasks, idle = oneOf(r, 0, 0, 1, 3, 6), max(r.drawDelay(), 0)
	}
	if r.uses[usesPolicies] {
		r.m.policy = r.drawPolicy()
	}
	opts := []scheduler.Option{
		scheduler.WithPolicy(r.m.policy), scheduler.WithMaxTasks(r.m.maxTasks), scheduler.WithIdleTimeout(idle),
		scheduler.WithErrorHandler(func(ctx context.Context, f scheduler.Failure) { _, _ = r.hold(ctx, "the handler", &f) }),
		scheduler.WithLogger(discard),
	}
	if r.uses[usesDefaults] {
		r.defaults = r.drawValidOptions(anyKind)
		opts = append(opts, scheduler.WithTaskDefaults(r.defaults.list...))
	}
	if r.uses[usesHooks] {
		r.hooks = 1 + r.dice.IntN(2)
	}
	for i := range r.hooks {
		opts = append(opts, scheduler.WithDecorateTask(r.decorator(i)))
	}
	r.note("New: %d workers, %+v, MaxTasks %d, idle timeout %v, %d hooks", r.m.workers, r.m.policy, r.m.maxTasks, idle, r.hooks)
	return opts
}

// dismantle lets every goroutine end, also after a failure.
func (r *rig) dismantle() {
	r.s.ShutdownNow()
	r.mu.Lock()
	r.over = true
	calls := r.arrivals
	r.mu.Unlock()
	for _, w := range r.twins {
		if w.held != nil && !slices.Contains(calls, w.held) {
			calls = append(calls, w.held)
		}
	}
	for _, c := range calls {
		close(c.orders)
	}
	for _, g := range r.groups {
		g.cancel(nil)
	}
	synctest.Wait()
}

func (r *rig) note(format string, args ...any) {
	r.trace = append(r.trace, note{r.m.now, format, args})
}

func (r *rig) failf(format string, args ...any) {
	var b strings.Builder
	for _, n := range r.trace {
		fmt.Fprintf(&b, "\n%16v  %s", n.at, fmt.Sprintf(n.format, n.args...))
	}
	r.t.Fatalf("%s\nat %v, after:%s", fmt.Sprintf(format, args...), r.m.now, b.String())
}

// agree is assert.Equal at a cost that a million programs can bear. w is nil
// for the scheduler itself.
func agree[T comparable](r *rig, w *twin, what string, got, want T) {
	if got == want {
		return
	}
	if w != nil {
		what = fmt.Sprintf("task %d: %s", w.id, what)
	}
	r.failf("%s is %+v, and in the model %+v", what, got, want)
}

// pair makes the twin of t and handle, which may be nil.
func (r *rig) pair(t *task, label string, handle *scheduler.Task) *twin {
	w := &twin{task: t, script: r.drawScript(), label: label, handle: handle}
	t.id, r.twins = len(r.twins), append(r.twins, w)
	if handle != nil {
		r.byHandle[handle], r.live = w, append(r.live, w)
	}
	return w
}

// strangers returns the unfinished tasks that have no twin yet.
func (r *rig) strangers() []*scheduler.Task {
	return slices.DeleteFunc(r.s.Tasks(), func(t *scheduler.Task) bool { return r.byHandle[t] != nil })
}

// call runs f on the rig's goroutine or, if there is one, that of the held call,
// and lets the scheduler come to rest.
func (r *rig) call(from *twin, f func()) {
	if from != nil {
		r.note("from within task %d:", from.id)
		from.held.orders <- f
	} else {
		f()
	}
	synctest.Wait()
}

// spawn makes a blocking call, on a new goroutine or that of the held call.
func (r *rig) spawn(from *twin, name string, call func(), ready func() bool, check func()) {
	w := &wait{name: name, ready: ready, check: check}
	r.waits = append(r.waits, w)
	block := func() {
		call()
		w.returned.Store(true)
	}
	if from != nil {
		r.call(from, block)
	} else {
		go block()
		synctest.Wait()
	}
}
