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

func newPool(workers int) *pool {
	p := &pool{work: make(chan func(), 1024)}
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

func (l *loop) start(first time.Duration, fire func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.slot = now() + first
	l.timer = time.AfterFunc(first, fire)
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
func skip(slot, period, now time.Duration) time.Duration    { return now - (now-slot)%period + period }
func coalesce(slot, period, now time.Duration) time.Duration {
	return max(slot+period, now-(now-slot)%period)
}

// A timerMap is a mutex-guarded map of timers by key.
type timerMap struct {
	f      func(key int)
	mu     sync.Mutex
	timers map[int]*time.Timer
}

func newTimerMap(f func(key int)) *timerMap { return &timerMap{f: f, timers: map[int]*time.Timer{}} }

func (m *timerMap) set(key int, delay time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if timer, ok := m.timers[key]; ok {
		timer.Reset(delay)
		return
	}
	m.timers[key] = time.AfterFunc(delay, func() {
		m.mu.Lock()
		delete(m.timers, key)
		m.mu.Unlock()
		m.f(key)
	})
}

func (m *timerMap) stop(key int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	timer, ok := m.timers[key]
	delete(m.timers, key)
	return ok && timer.Stop()
}

// shutDown stops every timer and, to flush, runs its function in place.
func (m *timerMap) shutDown(flush bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, timer := range m.timers {
		if timer.Stop() && flush {
			m.f(key)
		}
	}
	m.timers = nil
}
