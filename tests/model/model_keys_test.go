package model

import (
	"cmp"
	"time"

	"github.com/scheduler/scheduler"
)

// This file holds the methods of a Keyed.

// A keyCall is a call of Set, SetEarlier or Debounce.
type keyCall struct {
	how            keyMethod
	delay, longest time.Duration
}

type keyMethod string

const (
	set        keyMethod = "Set"
	setEarlier keyMethod = "SetEarlier"
	debounce   keyMethod = "Debounce"
)

func (m *model) ofKey(key string, state scheduler.State) *task {
	if key != "" {
		for _, t := range m.tasks {
			if t.key == key && t.state == state {
				return t
			}
		}
	}
	return nil
}

func (m *model) newest(key string) *task { return cmp.Or(m.ofKey(key, pending), m.ofKey(key, running)) }

// setKey serves c with the key's pending run if it can, and returns the call's
// error. Otherwise it returns a new task, which is yet to be aimed and admitted.
func (m *model) setKey(key string, opts options, c keyCall) (*task, traits) {
	t, slot, latest := m.ofKey(key, pending), later(m.now, c.delay), forever
	switch {
	case c.how == debounce && c.longest < c.delay:
		return nil, invalid
	case opts.group != nil && opts.group.ended:
		return nil, byGroup
	case t == nil, t.retrying() && c.how != setEarlier && !m.shutdown():
		if c.how == debounce {
			latest = later(m.now, c.longest)
		}
		return &task{options: opts, key: key, slot: slot, latest: latest, firstCall: m.now, keepsRetry: c.how == setEarlier}, 0
	case c.how == setEarlier && (t.retrying() && t.due <= slot || !t.retrying() && t.slot <= slot):
		return nil, 0
	case c.how == setEarlier:
		latest = t.due
	case c.how == debounce:
		latest = max(later(t.firstCall, c.longest), min(t.due, m.now))
		slot = min(slot, latest)
	}
	if m.shutdown() || t.retrying() {
		m.resetAt(t, slot)
	} else {
		t.restart(slot)
		t.due = later(slot, m.jitter(t))
		t.shift = t.due - slot
		t.hasten(latest)
	}
	if t.finished() {
		return nil, isError | isShutdown
	}
	if active := m.ofKey(key, running); active != nil && c.how != setEarlier {
		m.stop(active, byStop) // the latest call wins over a retry
	}
	return nil, 0
}

// mergeRetry lets the retry of the running task t serve the SetEarlier that came during the attempt.
func (m *model) mergeRetry(t *task) {
	if next := m.ofKey(t.key, pending); next != nil {
		t.due = min(t.due, max(next.due, m.now))
		m.stop(next, byStop)
	}
}

// releaseKey lets the run that waited for t, of the same key, start.
func (m *model) releaseKey(t *task) {
	if next := m.ofKey(t.key, pending); next != nil {
		next.due = max(next.due, m.now)
	}
}

func (m *model) resetKey(key string, delay time.Duration) bool {
	t := m.ofKey(key, pending)
	return t != nil && !t.retrying() && m.reset(t, delay)
}

// endKey is Keyed.Stop or Keyed.Cancel, as how is stop or cancel.
func (m *model) endKey(key string, how func(*task, traits) bool) bool {
	waits := m.ofKey(key, pending)
	for _, t := range []*task{waits, m.ofKey(key, running)} {
		if t != nil {
			how(t, byStop)
		}
	}
	return waits != nil
}

func (m *model) keyDelay(key string) (time.Duration, bool) {
	if t := m.ofKey(key, pending); t != nil {
		return m.delay(t), true
	}
	return 0, false
}
