package scheduler

import (
	"context"
	"fmt"
	"maps"
	"time"
	"unsafe"
)

// A Keyed runs one function for many keys, each at its own time: to debounce, to
// expire or to reconcile. A key has at most one pending and one active run, and
// an idle key costs nothing. Each run is a one-shot task of its own.
//
// Its methods are safe for concurrent use, from the function too.
type Keyed[K comparable] struct {
	s        *Scheduler
	fn       func(context.Context, K) error
	call     Func // fn, for any task that is not decorated
	template *extras

	// Guarded by the scheduler's lock.
	latest     map[K]*Task // each live key's newest task
	superseded map[K]*Task // running tasks that a newer one waits for
	peak       int         // of len(latest), since it was made
}

// A keyedTask puts the key behind the task, where it needs no pointer of its own.
type keyedTask[K comparable] struct {
	Task
	key K
}

// keyOf needs a task that Keyed[K] made.
func keyOf[K comparable](t *Task) K { return (*keyedTask[K])(unsafe.Pointer(t)).key }

// NewKeyed returns a Keyed that runs fn on s. The options apply to each run's
// task, as they would to a one-shot. Failures reach the error handler with the
// key in their message.
func NewKeyed[K comparable](s *Scheduler, fn func(context.Context, K) error, opts ...TaskOption) (*Keyed[K], error) {
	if s == nil {
		return nil, errNilScheduler
	}
	if fn == nil {
		return nil, errNilFunc
	}
	x := s.defaults.clone()
	if err := x.apply(oneShot, opts); err != nil {
		return nil, err
	}
	k := &Keyed[K]{s: s, fn: fn, template: x.share(), latest: map[K]*Task{}, superseded: map[K]*Task{}}
	k.call = func(ctx context.Context) error { return fn(ctx, keyOf[K](ctx.(*run).task)) }
	x.edit().owner = k
	return k, nil
}

// Set makes key's next run due after delay, in place of a pending run or a
// waiting retry. If the key is running, exactly one more run follows.
//
// It returns [ErrShutdown] after a shutdown, and [ErrFull] only for an idle key.
func (k *Keyed[K]) Set(key K, delay time.Duration) error { return k.set(key, delay, false) }

// SetEarlier is [Keyed.Set], except that a run or retry that is due sooner stays.
func (k *Keyed[K]) SetEarlier(key K, delay time.Duration) error { return k.set(key, delay, true) }

// Reset moves key's pending run, like [Task.Reset]. It reports false if there is
// none, or only a retry.
func (k *Keyed[K]) Reset(key K, delay time.Duration) bool {
	if !usable(key) {
		return false
	}
	now := k.s.queue.clock.now()
	k.s.queue.mu.Lock()
	defer k.s.queue.unlock()
	t := k.latest[key]
	return t != nil && t.state == waiting && !t.awaitsRetry() && k.s.reset(t, now.add(delay), now)
}

// Stop drops key's pending run or retry, and reports whether there was one. A run
// in progress goes on, but is not retried.
func (k *Keyed[K]) Stop(key K) bool {
	if !usable(key) {
		return false
	}
	k.s.queue.mu.Lock()
	defer k.s.queue.unlock()
	t := k.latest[key]
	if t == nil {
		return false
	}
	pending := t.state == waiting
	k.s.stop(t, ErrCanceled)
	return pending
}

// Len returns the number of keys that are pending or running.
func (k *Keyed[K]) Len() int {
	k.s.queue.mu.Lock()
	defer k.s.queue.unlock()
	return len(k.latest)
}

// usable reports whether a map can find key again, which a NaN prevents. For a
// key that holds a slice, say, it panics as the map would, but outside the lock.
func usable[K comparable](key K) bool {
	same := key
	return key == same
}

func (k *Keyed[K]) set(key K, delay time.Duration, ifEarlier bool) error {
	if !usable(key) {
		return invalid("key %v does not equal itself", key)
	}
	s := k.s
	s.queue.mu.Lock()
	old := k.latest[key]
	now := s.queue.clock.now() // second: reading the clock waits for earlier cache misses
	updated := k.update(old, now.add(delay), now, ifEarlier)
	s.queue.unlock()
	if updated {
		return nil
	}

	t, fn := &(&keyedTask[K]{key: key}).Task, k.call
	if s.hooks != nil { // a decorator may pass on any context
		fn = func(ctx context.Context) error { return k.fn(ctx, key) }
	}
	fn, err := s.prepare(t, k.template, timing{delay: delay}, fn, nil, now)
	if err != nil {
		return err
	}

	s.queue.mu.Lock()
	defer s.queue.unlock()
	old = k.latest[key]
	if k.update(old, now.add(delay), now, ifEarlier) { // another Set came between
		s.stop(t, ErrCanceled)
		return nil
	}
	if old != nil && old.state == running && t.state == fresh {
		t.ownPlan().blocked = true
	}
	if err := s.admit(t, fn, now, old != nil); err != nil || t.state.final() {
		return err
	}
	k.latest[key] = t
	k.peak = max(k.peak, len(k.latest))
	if old != nil {
		if old.state == running {
			k.superseded[key] = old
			s.successors++
		}
		s.stop(old, ErrCanceled) // the new task takes the place of any retry
	}
	return nil
}

// update serves a Set with the key's present task, if it can.
func (k *Keyed[K]) update(t *Task, slot, now instant, ifEarlier bool) bool {
	if t == nil || t.state != waiting || k.s.IsShutdown() {
		return false
	}
	if t.awaitsRetry() {
		return ifEarlier && t.due <= slot
	}
	x, was, due := t.extras(), t.due, slot
	if x.plan != nil {
		was = x.plan.slot // before jitter
	}
	if ifEarlier && was <= slot {
		return true
	}
	if p := x.plan; p != nil {
		p.restart(slot)
		if due, _ = p.aim(x, now); ifEarlier {
			due = min(due, t.due)
		}
	}
	k.s.setDue(t, due, now)
	return true
}

func (k *Keyed[K]) finished(t *Task) {
	key := keyOf[K](t)
	older, latest := k.superseded[key], k.latest[key]
	switch {
	case older == nil && t == latest:
		k.forget(key)
		return
	case t == latest:
		k.latest[key] = older
	case t == older:
		k.unblock(latest)
	default:
		return // a retry that Set replaced, or a task that was never admitted
	}
	delete(k.superseded, key)
	k.s.successors--
}

func (k *Keyed[K]) unblock(t *Task) {
	now := k.s.queue.clock.now()
	p := t.extras().plan
	p.blocked, p.wasDue = false, t.due <= k.s.policyAt && k.s.IsShutdown()
	t.due = max(t.due, now)
	k.s.requeue(t, now)
}

// forget drops key. Go's maps never shrink, so one that is nearly empty is replaced.
func (k *Keyed[K]) forget(key K) {
	delete(k.latest, key)
	if k.peak >= 1024 && len(k.latest) < k.peak/32 {
		small := make(map[K]*Task, len(k.latest))
		maps.Copy(small, k.latest)
		k.latest, k.peak = small, len(small)
	}
}

func (k *Keyed[K]) describe(t *Task, err error) error {
	return fmt.Errorf("key %v: %w", keyOf[K](t), err)
}
