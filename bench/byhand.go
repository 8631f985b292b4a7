package main

import (
	"sync"
	"time"
)

// This file has the parts that users build from the standard library when they have no scheduler.

// A pool is a fixed number of goroutines behind a channel.
type pool struct {
	work chan func()
	wg   sync.WaitGroup
}

func newPool(workers int) *pool { return newPoolFor(workers, 1024) }

func newPoolFor(workers, queued int) *pool {
	p := &pool{work: make(chan func(), queued)}
	for range workers {
		p.wg.Go(func() {
			for f := range p.work {
				f()
			}
		})
	}
	return p
}

func (p *pool) close() {
	close(p.work)
	p.wg.Wait()
}

// A loop is a timer that sets itself again after each run.
type loop struct {
	f            func()
	next         nextSlot
	slot, period time.Duration
	left         int // runs; 0 for no end

	mu    sync.Mutex // the first run may begin before AfterFunc has returned
	timer *time.Timer
}

func (l *loop) start(first time.Duration) *loop {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.slot = now() + first
	l.timer = time.AfterFunc(first, l.run)
	return l
}

func (l *loop) reset(delay time.Duration) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.slot = now() + delay
	return l.timer.Reset(delay)
}

func (l *loop) stop() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.left = 1 // a run in progress is the last
	return l.timer.Stop()
}

func (l *loop) run() {
	l.f()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.left--; l.left != 0 {
		at := now()
		l.slot = l.next(l.slot, l.period, at)
		l.timer.Reset(l.slot - at)
	}
}

// A nextSlot picks the time of the run after the one for slot.
type nextSlot func(slot, period, now time.Duration) time.Duration

func catchUp(slot, period, _ time.Duration) time.Duration   { return slot + period }
func fixedDelay(_, period, now time.Duration) time.Duration { return now + period }
func coalesce(slot, period, now time.Duration) time.Duration {
	return max(slot+period, now-(now-slot)%period)
}

// A timerMap is a mutex-guarded map of timers by key.
type timerMap[K comparable] struct {
	f      func(K)
	mu     sync.Mutex
	timers map[K]*time.Timer
}

func newTimerMap[K comparable](f func(K)) *timerMap[K] {
	return &timerMap[K]{f: f, timers: map[K]*time.Timer{}}
}

func (m *timerMap[K]) Set(key K, delay time.Duration) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old := m.timers[key]; old != nil {
		if old.Reset(delay) {
			return nil
		}
		old.Stop() // it has fired, and its function is waiting for the lock
	}
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		m.mu.Lock()
		if m.timers[key] == timer {
			delete(m.timers, key)
		}
		m.mu.Unlock()
		m.f(key)
	})
	m.timers[key] = timer
	return nil
}

func (m *timerMap[K]) Stop(key K) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	timer := m.timers[key]
	if timer == nil {
		return false
	}
	delete(m.timers, key)
	return timer.Stop()
}

func (m *timerMap[K]) Len() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.timers)
}

// shutDown stops every timer and, to flush, runs its function in place. It returns how many it stopped.
func (m *timerMap[K]) shutDown(flush bool) (stopped int) {
	m.mu.Lock()
	timers := m.timers
	m.timers = nil
	m.mu.Unlock()
	for key, timer := range timers {
		if !timer.Stop() {
			continue
		}
		if stopped++; flush {
			m.f(key)
		}
	}
	return stopped
}
