package model

import (
	"slices"
	"time"

	"github.com/scheduler/scheduler"
)

// This file holds the policy and the four ways to shut down.

func (m *model) shutdown() bool { return m.phase != accepting }

func (m *model) terminated() bool { return m.shutdown() && len(m.tasks) == 0 }

func (m *model) setPolicy(p scheduler.Policy) {
	m.policy = p
	m.enter(m.phase)
}

func (m *model) shutDown() { m.enter(draining) }

func (m *model) shutDownWithin(deadline time.Duration) {
	m.graceEnds = min(m.graceEnds, deadline)
	if m.enter(draining); deadline == m.now {
		m.enter(halted)
	}
}

func (m *model) shutDownNow() []*task {
	waiting := m.waiting()
	m.enter(halted)
	return waiting
}

func (m *model) close() {
	if m.phase == draining {
		m.enter(halted)
	} else {
		m.enter(closing)
	}
}

// enter moves on to a phase, unless it is past that, and applies the phase to every task.
func (m *model) enter(p phase) {
	if m.phase = max(m.phase, p); !m.shutdown() {
		return
	}
	m.kept = nil
	for _, t := range slices.Clone(m.tasks) {
		if m.interrupts(t) {
			m.noteLoss(t)
			m.cancel(t, byShutdown)
		} else if t.state == pending {
			m.applyPolicy(t)
		}
	}
}

// interrupts reports whether t is canceled even if it is running.
func (m *model) interrupts(t *task) bool {
	return m.phase == halted || m.phase == closing && t.onShutdown != flush
}

// drops reports whether a shutdown cancels t rather than let it wait for due.
func (m *model) drops(t *task, due time.Duration) bool {
	beyondGrace := due > m.now && due >= m.graceEnds
	switch {
	case !m.shutdown():
		return false
	case m.interrupts(t) || t.paused || t.onShutdown == drop:
		return true
	case t.onShutdown == flush:
		return t.flushed && beyondGrace
	case t.periodic():
		return beyondGrace || !m.policy.ContinuePeriodicAfterShutdown
	}
	return beyondGrace || m.policy.CancelDelayedOnShutdown && due > m.now
}

// applyPolicy settles what a shutdown, if there was one, means for the waiting task t.
func (m *model) applyPolicy(t *task) {
	switch {
	case !m.shutdown() || t.order == 0:
	case m.drops(t, t.due):
		if t.onShutdown == flush {
			m.noteLoss(t)
		}
		m.stop(t, byShutdown)
	case t.onShutdown == flush && !t.flushed:
		t.flushed = true
		t.hasten(m.now)
	}
}

// noteLoss records whether canceling t loses work that ShutdownWithin must report.
func (m *model) noteLoss(t *task) {
	if m.graceEnds != forever && t.status() != paused {
		m.lostWork = m.lostWork || t.state == running || t.onShutdown == flush || t.due <= m.now
	}
}
