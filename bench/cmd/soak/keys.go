package main

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler"
)

// A key belongs to one scenario.
type key struct {
	active atomic.Bool
	ran    chan struct{}
	then   scheduler.Func // the rest of a run, or nil
}

func newKey(then scheduler.Func) *key { return &key{ran: make(chan struct{}, 8), then: then} }

func (k *soak) runKey(ctx context.Context, id *key) error {
	k.must(!id.active.Swap(true), "two runs of a key overlap")
	defer id.active.Store(false)
	run, _ := scheduler.RunInfo(ctx)
	k.must(run.Task.Key() == id, "a run's task has another key")
	id.ran <- struct{}{}
	runtime.Gosched() // lets the next call meet a running key
	if id.then != nil {
		return id.then(ctx)
	}
	return nil
}

func (a *actor) await(event <-chan struct{}, what string) {
	select {
	case <-event:
	case <-a.ctx.Done():
		a.expect(false, "%s never came", what)
	}
}

// setKey stops a key, then sets it several times for each run, and again as that run is ending.
func (a *actor) setKey() {
	id := newKey(nil)
	a.expect(a.keyed.Set(id, time.Hour) == nil && a.keyed.Reset(id, time.Minute) && a.keyed.Stop(id), "a pending key refused a call")
	a.expect(!a.keyed.Reset(id, 0), "Reset of a stopped key was true")
	a.canceled.Add(1)
	for range 2 {
		a.succeeds(errors.Join(a.keyed.Set(id, time.Hour), a.keyed.Set(id, 2*time.Hour), a.keyed.SetEarlier(id, a.delay())))
		a.await(id.ran, "a key's run")
	}
	a.expect(len(id.ran) == 0, "a key ran too often")
}

// debounceKey checks that constant input cannot hold a run off, and then cancels that run.
func (a *actor) debounceKey() {
	const quiet = time.Hour
	ended := make(chan struct{})
	id := newKey(func(ctx context.Context) error {
		defer close(ended)
		return untilCanceled(ctx)
	})
	a.succeeds(a.keyed.Debounce(id, quiet, quiet))
	time.Sleep(step)
	a.succeeds(a.keyed.Debounce(id, quiet, quiet))
	left, pending := a.keyed.Delay(id)
	a.expect(pending && left > quiet-patience && left <= quiet-step, "a debounced key is due in %v", left)
	if a.IntN(20) == 0 {
		listed := 0
		for other := range a.keyed.Keys() {
			if other == id {
				listed++
			}
		}
		a.expect(listed == 1, "Keys gave a key %d times", listed)
	}
	a.succeeds(a.keyed.SetEarlier(id, 0))
	a.await(id.ran, "a key's run")
	a.keyed.Cancel(id)
	a.canceled.Add(1)
	a.await(ended, "the end of a canceled run")
}

// retryKey has a run set its key for much later and then fail. The sooner retry must not be lost.
func (a *actor) retryKey() {
	var id *key
	var c counter
	id = newKey(func(context.Context) error {
		if c.runs.Add(1) > 1 {
			return nil
		}
		a.must(a.keyed.SetEarlier(id, time.Hour) == nil, "SetEarlier of a running key failed")
		a.canceled.Add(1) // the task that SetEarlier made gives way to the retry
		return a.planted()
	})
	a.succeeds(a.keyed.Set(id, a.delay()))
	a.await(id.ran, "a key's run")
	a.await(id.ran, "a key's retry")
}
