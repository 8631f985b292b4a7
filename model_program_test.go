package scheduler

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// For a longer run, on other programs:
//
//	go test -run TestRandomProgramsAgreeWithTheModel -timeout 1h -rapid.checks 1000000 -rapid.seed 2
func TestRandomProgramsAgreeWithTheModel(t *testing.T) {
	checkSeeded(t, 1000, 50, func(t *rapid.T) {
		// rapid draws a seed for each step, and the step draws the rest from that.
		// Its choices are thus even, and can depend on the state that it meets,
		// while a failure still shrinks to a few steps and features.
		var uses [modelFeatures]bool
		for f := range uses {
			uses[f] = modelFeature(f) == usesAlways || rapid.Bool().Draw(t, "feature")
		}
		seeds := rapid.Uint64()
		salt := seeds.Draw(t, "salt") ^ seeds.Draw(t, "salt")<<32
		var program [][2]uint64
		t.Repeat(map[string]func(*rapid.T){"step": func(t *rapid.T) {
			program = append(program, [2]uint64{seeds.Draw(t, "seed"), seeds.Draw(t, "seed")})
		}})

		rapid.SyncTest(t, func(t *rapid.T) {
			r := newModelRig(t, uses, salt)
			defer r.dismantle()
			var steps []func(*modelRig)
			for _, step := range modelSteps {
				for i := 0; uses[step.needs] && i < step.weight; i++ {
					steps = append(steps, step.take)
				}
			}
			for _, seed := range program {
				r.reseed(salt, seed)
				oneOfThese(r, steps...)(r)
				r.compare()
				r.pass(0, oneOfThese(r, 0, 4, 4))
				if r.m.terminated() && r.chance(30) {
					break
				}
			}
			r.reseed(salt, [2]uint64{1, 1})
			r.finale()
		})
	})
}

var modelSteps = []struct {
	needs  modelFeature
	weight int
	take   func(*modelRig)
}{
	{usesAlways, 14, (*modelRig).stepOneShot},
	{usesPeriods, 10, (*modelRig).stepPeriodic},
	{usesWallClock, 2, (*modelRig).stepScheduleAt},
	{usesWallClock, 6, (*modelRig).stepScheduleOn},
	{usesKeys, 16, (*modelRig).stepSetKey},
	{usesKeys, 5, (*modelRig).stepResetOrStopKey},
	{usesInvoke, 2, (*modelRig).stepInvoke},
	{usesInvoke, 1, (*modelRig).stepEndGroup},
	{usesAlways, 1, (*modelRig).stepCrowd},
	{usesAlways, 24, (*modelRig).stepPass},
	{usesAlways, 8, (*modelRig).stepRelease},
	{usesAlways, 6, (*modelRig).stepStop},
	{usesAlways, 9, (*modelRig).stepReset},
	{usesPause, 12, (*modelRig).stepPauseOrResume},
	{usesAlways, 3, (*modelRig).stepWait},
	{usesContexts, 1, (*modelRig).stepEndGroup},
	{usesLimits, 3, (*modelRig).stepSetWorkers},
	{usesPolicies, 3, (*modelRig).stepSetPolicy},
	{usesPolicies, 1, (*modelRig).stepPurge},
	{usesShutdown, 3, (*modelRig).stepShutdown},
	{usesLanes, 8, (*modelRig).stepOpenLanes},
	{usesAlways, 1, (*modelRig).stepTasks},
	{usesStats, 15, func(r *modelRig) { r.note("Stats"); r.compareStats(r.drawCaller()) }},
}

func (r *modelRig) reseed(salt uint64, seed [2]uint64) {
	const spread = 0x9e3779b97f4a7c15 // rapid favors small numbers
	r.source.Seed((seed[0]+1)*spread^salt, (seed[1]+1)*spread+salt)
}

func newModelRig(t *rapid.T, uses [modelFeatures]bool, salt uint64) *modelRig {
	r := &modelRig{t: t, byHandle: map[*Task]*modelTwin{}, over: make(chan struct{})}
	r.uses, r.dice = uses, rand.New(&r.source)
	r.reseed(salt, [2]uint64{})
	r.unit = oneOfThese(r, 1, time.Microsecond, ms, time.Second, laneLife, laneLife, min(oneOfThese(r, boundaryDelays...), 1<<56))
	r.tame, r.favorite = r.chance(50), r.dice.IntN(modelOptionKinds)
	r.m = model{workers: oneOfThese(r, 1, 1, 2, 3, 8), jitter: r.jitterOf, object: r.failf}
	for range 3 {
		g := new(modelGroupTwin)
		g.ctx, g.cancel = context.WithCancelCause(context.Background())
		r.groups = append(r.groups, g)
	}
	small := oneOfThese(r, 0, 0, 0, 1, 2, smallHeap)

	var idle time.Duration
	if uses[usesLimits] {
		r.m.maxTasks, idle = oneOfThese(r, 0, 0, 1, 3, 6), max(r.drawDelay(), 0)
	}
	if uses[usesPolicies] {
		r.m.policy = r.drawPolicy()
	}
	if uses[usesHooks] && r.chance(60) { // they keep tasks out of the lanes
		r.hooks = 1 + r.dice.IntN(2)
	}
	opts := []Option{
		WithPolicy(r.m.policy), WithMaxTasks(r.m.maxTasks), WithIdleTimeout(idle),
		WithErrorHandler(func(ctx context.Context, f Failure) { _, _ = r.hold(ctx, "the handler", &f) }),
	}
	if uses[usesDefaults] {
		r.defaults = r.drawValidOptions(anyKind)
		opts = append(opts, WithTaskDefaults(r.defaults.list...))
	}
	for i := range r.hooks {
		opts = append(opts, WithDecorateTask(r.decorator(i)))
	}
	r.note("New: %d workers, %+v, MaxTasks %d, idle timeout %v, %d hooks, small heap %d",
		r.m.workers, r.m.policy, r.m.maxTasks, idle, r.hooks, small)
	r.s = must(New(r.m.workers, opts...))
	r.s.queue.smallHeap, r.start = small, r.s.queue.clock.base
	r.m.now = time.Since(r.start)
	for i := 0; uses[usesKeys] && i < 2; i++ {
		r.keyed = append(r.keyed, r.newKeyed(strconv.Itoa(i)))
	}
	return r
}

// finale ends the program in one of the three ways, and compares all once more.
func (r *modelRig) finale() {
	if r.chance(70) {
		r.drain()
		for range 4 {
			r.compare()
			r.stepPass()
			if r.chance(30) {
				oneOfThese(r, r.stepReset, r.stepSetPolicy, r.stepRelease, r.stepPauseOrResume)()
			}
		}
		r.compare()
	}
	r.compareStats(nil)
	r.halt()
	r.compare()
	for len(r.m.tasks) > 0 {
		w := r.twins[r.m.tasks[0].id]
		r.release(w, r.drawOutcome(w))
	}
	r.compareStats(nil)
	for _, w := range r.twins {
		if w.handle != nil {
			r.inspect(w)
		}
		if w.future != nil {
			value, err := w.future.Get(context.Background())
			r.compareResult(w, value, err)
		}
	}
	for _, k := range r.keyed {
		r.compareLen(k)
	}
}

// drawCaller returns a task to make a call from, or nil.
func (r *modelRig) drawCaller() *modelTwin {
	if w := r.drawTwin(); w != nil && w.held != nil {
		return w
	}
	return nil
}

// drawTwin favors running tasks, and then unfinished ones. It may return nil.
func (r *modelRig) drawTwin() *modelTwin {
	twins := r.live
	if len(twins) == 0 || r.chance(5) {
		twins = r.twins
	}
	if len(twins) == 0 {
		return nil
	}
	w := oneOfThese(r, twins...)
	if w.held == nil && r.chance(50) {
		w = oneOfThese(r, twins...)
	}
	if w.handle == nil {
		return nil
	}
	return w
}

// Time and runs.

func (r *modelRig) stepPass() {
	d := r.drawDelay()
	if next := r.m.nextStart(); next != forever && r.chance(30) {
		d = next - r.m.now
	}
	if d > modelHorizon-r.m.now {
		d = min(r.unit, modelHorizon-r.m.now)
	}
	if slices.ContainsFunc(r.live, func(w *modelTwin) bool { return w.wall }) {
		d = min(d, 5*watchInterval) // each interval takes a wake-up
	}
	r.note("%v passes", max(d, 0))
	r.pass(max(d, 0), oneOfThese(r, 0, 3, 6, 6+len(r.live)))
}

func (r *modelRig) stepRelease() {
	if w := r.drawCaller(); w != nil {
		r.release(w, r.drawOutcome(w))
	}
}

// The methods of a task.

// control calls a method of some task, at times from that task's own run.
func (r *modelRig) control(w *modelTwin, name string, method func(*Task) bool, expect func(*modelTask, bool) bool) {
	if w == nil {
		return
	}
	from := r.drawCaller()
	if w.held != nil && r.chance(50) {
		from = w
	}
	var got bool
	r.call(from, func() { got = method(w.handle) })
	r.note("task %d: %s is %t", w.id, name, got)
	agree(r, w.id, name, got, expect(w.modelTask, got))
}

func (r *modelRig) stepStop() {
	if r.chance(50) {
		r.control(r.drawTwin(), "Stop", (*Task).Stop, func(t *modelTask, _ bool) bool { return r.m.stop(t, byStop) })
	} else {
		r.control(r.drawTwin(), "Cancel", (*Task).Cancel, func(t *modelTask, _ bool) bool { return r.m.cancel(t, byStop) })
	}
}

func (r *modelRig) stepReset() {
	d := r.drawDelay()
	r.control(r.drawTwin(), "Reset("+d.String()+")",
		func(t *Task) bool { return t.Reset(d) },
		func(t *modelTask, granted bool) bool { return r.m.reset(t, d, granted) })
}

func (r *modelRig) stepPauseOrResume() {
	w := r.drawTwin()
	if i := slices.IndexFunc(r.live, func(w *modelTwin) bool { return w.paused || w.retrying }); i >= 0 && r.chance(50) {
		w = r.live[i]
	}
	if w != nil && w.paused == r.chance(90) {
		r.control(w, "Resume", (*Task).Resume, func(t *modelTask, _ bool) bool { return r.m.resume(t) })
	} else {
		r.control(w, "Pause", (*Task).Pause, func(t *modelTask, _ bool) bool { return r.m.pause(t) })
	}
}

// drawPatience returns a context for a blocking call, and when it ends.
func (r *modelRig) drawPatience() (context.Context, time.Duration) {
	if r.chance(50) {
		return context.Background(), forever
	}
	d := min(r.drawPeriod(), modelHorizon/2)
	ctx, cancel := context.WithTimeout(context.Background(), d)
	r.t.Cleanup(cancel)
	return ctx, r.m.now + d
}

func (r *modelRig) stepWait() {
	w := r.drawTwin()
	if w == nil {
		return
	}
	ctx, deadline := r.drawPatience()
	r.note("task %d: Wait or Get, until %v", w.id, deadline)
	future := w.future
	var value int
	var err error
	r.spawn("whether Wait or Get has returned", func() {
		if future != nil {
			value, err = future.Get(ctx)
		} else {
			err = w.handle.Wait(ctx)
		}
	}, func() bool { return w.finished() || r.m.now >= deadline }, func() {
		switch {
		case !w.finished():
			agree(r, w.id, "the error of Wait or Get", traitsOf(err), byDeadline)
			agree(r, w.id, "its value", value, 0)
		case future != nil:
			r.compareResult(w, value, err)
		default:
			agree(r, w.id, "the error of Wait", traitsOf(err), w.err)
		}
	})
	r.inspect(w)
}

func (r *modelRig) compareResult(w *modelTwin, value int, err error) {
	agree(r, w.id, "the error of Get", traitsOf(err), w.err)
	if w.state == Succeeded {
		agree(r, w.id, "its value", value, w.result)
	} else {
		agree(r, w.id, "its value", value, 0)
	}
}

func (r *modelRig) stepEndGroup() {
	g := oneOfThese(r, r.groups...)
	r.call(r.drawCaller(), func() { g.cancel(errModelGroup) })
	r.note("group %p ends", &g.modelGroup)
	r.m.endGroup(&g.modelGroup)
}

// The methods of the scheduler.

func (r *modelRig) stepSetWorkers() {
	n := r.dice.IntN(5)
	var err error
	r.call(r.drawCaller(), func() { err = r.s.SetWorkers(n) })
	r.note("SetWorkers(%d)", n)
	if n < 1 {
		agree(r, -1, "the error of SetWorkers", traitsOf(err), traitError|traitInvalid)
		return
	}
	agree(r, -1, "the error of SetWorkers", traitsOf(err), 0)
	r.m.workers = n
}

func (r *modelRig) stepSetPolicy() {
	agree(r, -1, "Policy", r.s.Policy(), r.m.policy)
	p := r.drawPolicy()
	r.call(r.drawCaller(), func() { r.s.SetPolicy(p) })
	r.note("SetPolicy(%+v)", p)
	r.m.setPolicy(p)
}

func (r *modelRig) stepPurge() {
	var n int
	r.call(r.drawCaller(), func() { n = r.s.Purge() })
	r.note("Purge")
	agree(r, -1, "Purge", n, r.m.purge())
}

func (r *modelRig) stepTasks() {
	var got []*Task
	r.call(r.drawCaller(), func() { got = r.s.Tasks() })
	r.note("Tasks")
	active := r.m.list(Running)
	r.compareList("Tasks", got, append(active, r.m.waiting()...), len(active))
}

func (r *modelRig) stepOpenLanes() {
	r.note("lanes open")
	r.call(nil, r.s.forceLanes)
}

func (r *modelRig) stepShutdown() {
	if r.chance(80) {
		r.drain()
	} else {
		r.halt()
	}
}

func (r *modelRig) drain() {
	flushes := slices.ContainsFunc(r.m.tasks, func(t *modelTask) bool { return t.onShutdown == flush })
	if flushes && len(r.m.tasks)+len(r.m.kept) >= sliceLen {
		return // workers would take the first slice's tasks before the rest are flushed
	}
	ctx, deadline := r.drawPatience()
	r.note("Shutdown, until %v", deadline)
	var err error
	r.spawn("whether Shutdown has returned", func() { err = r.s.Shutdown(ctx) },
		func() bool { return r.m.terminated() || r.m.now >= deadline },
		func() {
			want := byDeadline
			if r.m.terminated() {
				want = 0
			}
			agree(r, -1, "the error of Shutdown", traitsOf(err), want)
		})
	r.m.shutDown()
}

func (r *modelRig) halt() {
	if r.chance(50) {
		var got []*Task
		r.call(r.drawCaller(), func() { got = r.s.ShutdownNow() })
		r.note("ShutdownNow")
		r.compareList("ShutdownNow", got, r.m.shutDownNow(), 0)
		return
	}
	r.note("Close")
	var err error
	r.spawn("whether Close has returned", func() { err = r.s.Close() }, r.m.terminated,
		func() { agree(r, -1, "the error of Close", traitsOf(err), 0) })
	r.m.shutDownNow()
}
