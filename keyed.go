package scheduler

import (
	"context"
	"hash/maphash"
	"iter"
	"slices"
	"time"
	"unsafe"

	"github.com/scheduler/scheduler/internal/table"
)

// A Keyed runs one function for many keys, each at its own time: to debounce, to
// expire or to reconcile. A key has at most one pending and one active run, and
// an idle key costs nothing. Each run is a one-shot task of its own.
//
// Keys are often secrets, so none is put in a log or an error unless its type is
// a [log/slog.LogValuer]. [Task.Key] gives the key to an error handler.
//
// Its methods are safe for concurrent use, from the function too.
type Keyed[K comparable] struct {
	s      *Scheduler
	fn     func(context.Context, K) error
	call   Func // fn, for any task that is not decorated
	parts  []keyedPart[K]
	canEnd bool // it has a CancelWith context
}

// A keyedPart holds the keys that hash to one shard, whose lock thus guards both
// a key's entry and its tasks.
type keyedPart[K comparable] struct {
	config  config
	current table.Table[K, *keyedTask[K]] // each live key's running or waiting task
	_       [48]byte                      // to a cache line
}

// A keyedTask puts the key behind the task, where it needs no pointer of its own.
type keyedTask[K comparable] struct {
	Task
	key   K
	since instant       // when the first call that it serves was made
	next  *keyedTask[K] // the run that is blocked until this one ends
}

// A keyOwner is an owner whose tasks have keys.
type keyOwner interface {
	key(t *Task) any
	origin() uintptr // the entry of the user's function
	// blockedUntil returns when the run that waits for t is due, or never. It needs t's lock.
	blockedUntil(t *Task) instant
}

// NewKeyed returns a Keyed that runs fn on s. The options apply to each run's
// task, as they would to a one-shot.
func NewKeyed[K comparable](s *Scheduler, fn func(context.Context, K) error, opts ...TaskOption) (*Keyed[K], error) {
	if s == nil {
		return nil, errNilScheduler
	}
	if fn == nil {
		return nil, errNilFunc
	}
	var c config
	if err := c.derive(&s.defaults, oneShot, opts); err != nil {
		return nil, err
	}
	shards := s.openShards().shards
	k := &Keyed[K]{s: s, fn: fn, parts: make([]keyedPart[K], len(shards)), canEnd: c.rare.cancelWith != nil}
	k.call = func(ctx context.Context) error { return fn(ctx, k.keyed(taskOf(ctx)).key) }
	c.editRare().owner = k
	for i := range k.parts {
		c.shard = &shards[i]
		k.parts[i].config = c
	}
	return k, nil
}

// Set makes key's next run due after delay, in place of a pending run or a
// waiting retry, and starts again at attempt 1. If the key is running, exactly
// one more run follows.
//
// It returns [ErrFull] only for an idle key, and an error that matches
// [ErrCanceled] once a [CancelWith] context has ended. After a shutdown it moves
// a pending run as [Task.Reset] would, and leaves a flushed one due. It then
// returns [ErrShutdown] if there is no pending run, or the policy cancels it.
func (k *Keyed[K]) Set(key K, delay time.Duration) error {
	return k.set(key, request{delay: delay, longest: time.Duration(never)})
}

// SetEarlier is [Keyed.Set], except that a run or retry that is due sooner stays,
// even the retry of a run that is in progress. It keeps the count of attempts, so
// a backoff goes on growing however often a failing key is set.
func (k *Keyed[K]) SetEarlier(key K, delay time.Duration) error {
	return k.set(key, request{delay: delay, longest: time.Duration(never), ifEarlier: true})
}

// Debounce is [Keyed.Set] with the delay quiet, except that the run is due at
// most longest after the first call that it serves. So constant input cannot
// hold it off. longest below quiet is [ErrInvalid].
func (k *Keyed[K]) Debounce(key K, quiet, longest time.Duration) error {
	if longest < quiet {
		return invalid("longest is %v, must be at least quiet, which is %v", longest, quiet)
	}
	return k.set(key, request{delay: quiet, longest: longest})
}

// Reset moves key's pending run, like [Task.Reset]. It reports false if there is
// none, or only a retry.
func (k *Keyed[K]) Reset(key K, delay time.Duration) bool {
	part, t := k.lock(key)
	defer part.unlock()
	now := k.s.queue.clock.Now()
	t = t.pending()
	return t != nil && t.retries() == 0 && t.reset(now.Add(delay), now)
}

// Stop drops key's pending run or retry, and reports whether there was one. A run
// in progress goes on, but is not retried.
func (k *Keyed[K]) Stop(key K) bool { return k.end(key, (*Task).stop) }

// Cancel is [Keyed.Stop], and also cancels the context of key's run in progress,
// with cause [ErrCanceled]. It does that even when it returns false.
func (k *Keyed[K]) Cancel(key K) bool { return k.end(key, (*Task).cancel) }

func (k *Keyed[K]) end(key K, how func(*Task, error) bool) bool {
	part, t := k.lock(key)
	defer part.unlock()
	if t == nil {
		return false
	}
	pending := t.pending() != nil
	if t.next != nil {
		t.next.stop(ErrCanceled)
	}
	how(&t.Task, ErrCanceled)
	return pending
}

// Delay returns the time until key's pending run or retry is due, which is
// negative if it is overdue. It reports false if there is none.
func (k *Keyed[K]) Delay(key K) (time.Duration, bool) {
	part, t := k.lock(key)
	defer part.unlock()
	if t = t.pending(); t == nil {
		return 0, false
	}
	return t.delay(), true
}

// Len returns the number of keys that are pending or running.
func (k *Keyed[K]) Len() (n int) {
	for i := range k.parts {
		part := k.parts[i].lock()
		n += part.current.Len()
		part.unlock()
	}
	return n
}

// Keys yields the keys that are pending or running, each once, in no order. The
// loop's body may call any method of k. A key that is set or ends meanwhile may
// or may not be yielded.
func (k *Keyed[K]) Keys() iter.Seq[K] {
	return func(yield func(K) bool) {
		var keys []K
		for i := range k.parts {
			part := k.parts[i].lock()
			keys = slices.AppendSeq(slices.Grow(keys[:0], part.current.Len()), part.current.Keys())
			part.unlock()
			for _, key := range keys {
				if !yield(key) {
					return
				}
			}
		}
	}
}

// lock takes the lock of key's part, and returns the part and key's current task,
// or nil. A key that holds a slice, say, panics as in a map, but before the lock.
func (k *Keyed[K]) lock(key K) (*keyedPart[K], *keyedTask[K]) {
	part := k.parts[maphash.Comparable(hashSeed, key)&uint64(len(k.parts)-1)].lock()
	return part, part.current.Get(key)
}

func (p *keyedPart[K]) lock() *keyedPart[K] {
	p.config.shard.mu.Lock()
	return p
}

func (p *keyedPart[K]) unlock() { p.config.shard.unlock() }

// pending returns the pending run or retry of the key whose current task is t,
// or nil. t may be nil.
func (t *keyedTask[K]) pending() *keyedTask[K] {
	if t != nil && t.state == running {
		return t.next
	}
	return t
}

// A request is the arguments of Set, SetEarlier or Debounce.
type request struct {
	delay, longest time.Duration
	ifEarlier      bool
}

func (k *Keyed[K]) set(key K, r request) error {
	if same := key; key != same {
		return invalid("the key does not equal itself, as a NaN does not")
	}
	if k.canEnd {
		if err := k.parts[0].config.endedBy(); err != nil {
			return err
		}
	}
	part, current := k.lock(key)
	now := k.s.queue.clock.Now() // second, because reading the clock waits for earlier cache misses
	if current != nil && !r.ifEarlier && !k.s.IsShutdown() &&
		current.due.postpone(min(now.Add(r.delay), current.since.Add(r.longest))) {
		part.unlock()
		return nil
	}
	served, err := current.serve(r, now)
	part.unlock()
	if served {
		return err
	}

	t, fn := &keyedTask[K]{key: key, since: now}, k.call
	if k.s.hooks != nil { // a decorator may pass on any context
		fn = func(ctx context.Context) error { return k.fn(ctx, key) }
	}
	t.config = &part.config
	if fn, err = t.prepare(fn, now.Add(r.delay), now.Add(r.longest), now); err != nil {
		return err
	}
	if err := part.add(t, fn, r, now); err != nil {
		return err
	}
	return t.config.endedBy()
}

// serve meets a request without a new task, if it can. t is the key's current
// task, or nil.
func (t *keyedTask[K]) serve(r request, now instant) (served bool, err error) {
	pending := t.pending()
	if pending == nil || !pending.adjust(r, now) {
		return false, nil
	}
	if pending.state.final() { // the shutdown's policy has no place for its new time
		return true, ErrShutdown
	}
	if pending != t && !r.ifEarlier {
		t.stop(ErrCanceled) // pending takes the place of any retry
	}
	return true, nil
}

// adjust moves a pending run or retry as r asks. It reports false if r asks for
// a new task instead.
func (t *keyedTask[K]) adjust(r request, now instant) bool {
	slot, latest := now.Add(r.delay), never
	switch {
	case r.ifEarlier && (t.retries() > 0 && t.due.get() <= slot || t.retries() == 0 && t.slot() <= slot):
		return true
	case r.ifEarlier:
		latest = t.due.get()
	case r.longest != time.Duration(never):
		latest = max(t.since.Add(r.longest), min(t.due.get(), now))
		slot = min(slot, latest)
	}
	switch shutdown := t.scheduler().IsShutdown(); {
	case shutdown || r.ifEarlier && t.retries() > 0:
		t.reset(slot, now)
	case t.retries() > 0:
		return false // a new task starts again at attempt 1
	default:
		t.aim(slot, latest, now)
	}
	return true
}

// add admits the prepared task t as its key's next run.
func (p *keyedPart[K]) add(t *keyedTask[K], fn Func, r request, now instant) error {
	defer p.lock().unlock()
	current := p.current.Get(t.key)
	if served, err := current.serve(r, now); served { // another call came between
		t.stop(ErrCanceled)
		return err
	}
	if current != nil {
		t.hold(blocked)
	}
	if err := t.admit(fn, now.Add(r.delay), now); err != nil || t.state.final() {
		return err
	}
	if current != nil && !r.ifEarlier {
		current.stop(ErrCanceled) // t takes the place of any retry
	}
	return nil
}

// keyed needs a task that k made.
func (*Keyed[K]) keyed(t *Task) *keyedTask[K] { return (*keyedTask[K])(unsafe.Pointer(t)) }

func (k *Keyed[K]) key(t *Task) any { return k.keyed(t).key }

func (k *Keyed[K]) origin() uintptr { return entryOf(k.fn) }

func (k *Keyed[K]) blockedUntil(t *Task) instant {
	if next := k.keyed(t).next; next != nil && next.status() == Pending {
		return next.due.get()
	}
	return never
}

func (k *Keyed[K]) admitted(task *Task) {
	t, keys := k.keyed(task), &k.parts[task.shard().index].current
	if t.is(blocked) {
		keys.Get(t.key).next = t
	} else {
		keys.Put(t.key, t)
	}
}

// waits merges a retry with the run that SetEarlier asked for meanwhile.
func (k *Keyed[K]) waits(t *Task, due, now instant) instant {
	if next := k.keyed(t).next; next != nil {
		due = min(due, max(next.due.get(), now))
		next.stop(ErrCanceled)
	}
	return due
}

func (k *Keyed[K]) ended(task *Task) {
	t, keys := k.keyed(task), &k.parts[task.shard().index].current
	switch next := t.next; {
	case t.is(blocked):
		keys.Get(t.key).next = nil
	case next == nil:
		keys.Delete(t.key)
	default:
		t.next = nil
		keys.Put(t.key, next)
		next.succeed(task)
	}
}
