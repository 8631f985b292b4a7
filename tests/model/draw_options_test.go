package model

import (
	"context"
	"time"

	"github.com/scheduler/scheduler"
)

// A choice is a list of task options, and what they come to.
type choice struct {
	options
	hasOnMissed bool
	invalid     bool
	list        []scheduler.TaskOption
}

type valueKey struct{}

// An optionKind is one task option, for programs with a feature and for tasks of at least a kind.
type optionKind struct {
	needs feature
	least kind
	draw  func(*rig, *choice) scheduler.TaskOption
}

var (
	jitterOption = optionKind{usesJitter, oneShot, func(r *rig, c *choice) scheduler.TaskOption {
		c.jitter = oneOf(r, 0, 3, r.unit, 4*r.unit)
		return scheduler.Jitter(c.jitter)
	}}
	missedOption = optionKind{usesAlways, fixedRate, func(r *rig, c *choice) scheduler.TaskOption {
		c.onMissed, c.hasOnMissed = oneOf(r, scheduler.CatchUp, scheduler.Coalesce, scheduler.Skip), true
		return scheduler.OnMissed(c.onMissed)
	}}
	retryOption = optionKind{usesRetries, oneShot, func(r *rig, c *choice) scheduler.TaskOption {
		c.backoff = backoff{oneOf(r, 0, 1, 2, 3, 3, 9), r.drawDelay(), r.chance(10)}
		return scheduler.Retry(c.backoff.real())
	}}
	startWithinOption = optionKind{usesStartWithin, oneShot, func(r *rig, c *choice) scheduler.TaskOption {
		c.startWithin = max(oneOf(r, 1, r.unit, r.drawDelay()), 0)
		return scheduler.StartWithin(c.startWithin)
	}}
	flushOption = optionKind{usesShutdown, oneShot, func(_ *rig, c *choice) scheduler.TaskOption {
		c.onShutdown = flush
		return scheduler.FlushOnShutdown()
	}}
)

// optionKinds lists twice the options that meet most others.
var optionKinds = []optionKind{
	jitterOption, jitterOption, missedOption, missedOption, retryOption, retryOption,
	startWithinOption, startWithinOption, flushOption, flushOption,
	{usesAlways, oneShot, func(r *rig, c *choice) scheduler.TaskOption {
		c.name = oneOf(r, "a", "b", "")
		return scheduler.Name(c.name)
	}},
	{usesContexts, oneShot, func(r *rig, c *choice) scheduler.TaskOption {
		c.value = r.dice.IntN(100)
		return scheduler.Values(context.WithValue(oneOf(r, r.groups...).ctx, valueKey{}, c.value))
	}},
	{usesContexts, oneShot, func(r *rig, c *choice) scheduler.TaskOption {
		g := oneOf(r, r.groups...)
		c.group = &g.group
		return scheduler.CancelWith(g.ctx)
	}},
	{usesContexts, oneShot, func(r *rig, c *choice) scheduler.TaskOption {
		c.timeout = max(r.drawDelay(), 0)
		return scheduler.Timeout(c.timeout)
	}},
	{usesAlways, fixedDelay, func(r *rig, c *choice) scheduler.TaskOption {
		c.maxRuns = r.dice.IntN(4)
		return scheduler.MaxRuns(c.maxRuns)
	}},
	{usesFailures, fixedDelay, func(_ *rig, c *choice) scheduler.TaskOption {
		c.onError = continueOnError
		return scheduler.ContinueOnError()
	}},
	{usesFailures, fixedDelay, func(_ *rig, c *choice) scheduler.TaskOption {
		c.onError = stopOnError
		return scheduler.StopOnError()
	}},
	{usesShutdown, oneShot, func(_ *rig, c *choice) scheduler.TaskOption {
		c.onShutdown = drop
		return scheduler.DropOnShutdown()
	}},
}

var badOptions = []scheduler.TaskOption{
	nil, scheduler.Timeout(-1), scheduler.Jitter(-1), scheduler.MaxRuns(-1), scheduler.StartWithin(-1),
	scheduler.OnMissed(scheduler.Skip + 1), scheduler.Retry(scheduler.ExponentialBackoff(0, 1, 1)),
}

// drawOptions adds to the defaults a few options for a task of kind k.
func (r *rig) drawOptions(k kind) choice {
	c := choice{options: r.defaults.options, hasOnMissed: r.defaults.hasOnMissed}
	for _, favorite := range r.favorites {
		if r.chance(60) {
			r.addOption(&c, k, favorite)
		}
	}
	for range oneOf(r, 0, 0, 0, 1, 2, 5) {
		r.addOption(&c, k, oneOf(r, r.optionKinds...))
	}
	switch {
	case k == triggered && !c.hasOnMissed:
		c.onMissed = scheduler.Coalesce
	case k < fixedRate:
		c.onMissed = scheduler.CatchUp
	}
	return c
}

// addOption adds an option of kind o if that fits the task. Now and then it adds one that is invalid.
func (r *rig) addOption(c *choice, k kind, o optionKind) {
	switch {
	case k >= o.least && !r.chance(1):
		c.list = append(c.list, o.draw(r, c))
	case k >= o.least:
		c.invalid, c.list = true, append(c.list, oneOf(r, badOptions...))
	case r.chance(3):
		c.invalid, c.list = true, append(c.list, o.draw(r, c))
	}
}

// drawValidOptions is for calls that a program cannot do without.
func (r *rig) drawValidOptions(k kind) choice {
	for {
		if c := r.drawOptions(k); !c.invalid {
			return c
		}
	}
}

func (b backoff) real() scheduler.Backoff {
	if b.attempts == 0 {
		return nil
	}
	return func(attempt int, _ error) (time.Duration, bool) {
		if attempt >= b.attempts && b.panics {
			panic("out of attempts")
		}
		return b.delay, attempt < b.attempts
	}
}
