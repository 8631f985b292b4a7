package model

import (
	"context"
	"math"
	"math/rand/v2"
	"time"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/tests/testkit"
)

// The wheels' buckets are finestBucket wide, times a power of 1<<levelShift.
const (
	finestBucket = time.Duration(1) << 10
	levelShift   = 5
	wheelLevels  = 11
	wheelSlots   = 64
)

func bucketWidth(level int) time.Duration { return finestBucket << (levelShift * level) }

// boundaryDelays are the distances at which the queue changes its ways.
var boundaryDelays = func() []time.Duration {
	delays := append(testkit.Millis(1, 2, 3, 4, 8, 16, 70, 250, 500), 33*time.Microsecond, time.Minute)
	for level := range wheelLevels {
		for _, widths := range []time.Duration{1, 2, wheelSlots - 1, wheelSlots} {
			if width := bucketWidth(level); width <= forever/widths {
				delays = append(delays, widths*width)
			}
		}
	}
	return delays
}()

// horizon is as far as a test lets time pass. A bubble's clock overflows in 2262.
const horizon = time.Duration(1) << 62

// spread is an odd number that scatters small numbers over all 64 bits.
const spread = 0x9e3779b97f4a7c15

func (r *rig) reseed(seed [2]uint64) {
	r.source.Seed((seed[0]+1)*spread^r.salt, (seed[1]+1)*spread+r.salt)
}

func (r *rig) chance(percent int) bool { return r.dice.IntN(100) < percent }

func oneOf[T any](r *rig, choices ...T) T { return choices[r.dice.IntN(len(choices))] }

// jitterAt is the jitter that both sides draw at a time. It favors ties and both ends of the range.
func (r *rig) jitterAt(now, limit time.Duration) time.Duration {
	n := rand.NewPCG(r.salt+uint64(limit)*spread, uint64(now)*spread).Uint64()
	d := time.Duration(n>>3) % limit
	switch n % 8 {
	case 0:
		return 0
	case 1:
		return limit - 1
	case 2, 3, 4:
		return d - d%r.unit
	}
	return d
}

func (r *rig) drawUnit() time.Duration {
	const ms = time.Millisecond
	return oneOf(r, 1, time.Microsecond, ms, 4*ms, 8*ms, 250*ms, time.Second, min(oneOf(r, boundaryDelays...), 1<<56))
}

// drawDelay favors ties, and both sides of every boundary.
func (r *rig) drawDelay() time.Duration {
	nudge := oneOf[time.Duration](r, -1, 0, 0, 1)
	switch n := r.dice.IntN(100); {
	case n < 10:
		return 0
	case n < 55, r.tame && r.chance(90):
		return r.unit * time.Duration(1+r.dice.IntN(6))
	case n < 70 && len(r.m.tasks) > 0:
		return min(oneOf(r, r.m.tasks...).due-r.m.now, forever-1) + nudge
	case n < 80:
		return oneOf(r, boundaryDelays...) + nudge
	case n < 88: // the edge of a bucket
		width := bucketWidth(r.dice.IntN(wheelLevels/2 + 1))
		return width*oneOf[time.Duration](r, 1, 2, 3, wheelSlots-1, wheelSlots, wheelSlots+1) - r.m.now%width + nudge
	case n < 95:
		return time.Duration(r.dice.Int64() >> r.dice.IntN(63))
	}
	return oneOf(r, forever, forever, forever-1, forever-r.m.now-1, -time.Second, math.MinInt64)
}

func (r *rig) drawPeriod() time.Duration {
	if d := r.drawDelay(); d > 0 {
		return d
	}
	return r.unit
}

// drawPatience returns a context for a blocking call, and when it ends.
func (r *rig) drawPatience() (context.Context, time.Duration) {
	if r.chance(50) {
		return context.Background(), forever
	}
	d := min(r.drawPeriod(), horizon/2)
	ctx, cancel := context.WithTimeout(context.Background(), d)
	r.t.Cleanup(cancel)
	return ctx, r.m.now + d
}

func (r *rig) drawScript() script {
	s := script{heeds: r.chance(50)}
	if r.chance(60) {
		s.takes = r.drawDelay()
	}
	if r.chance(40) {
		s.reports = r.drawDelay()
	}
	if r.uses[usesFailures] {
		s.fails = oneOf(r, 0, 30, 60, 100)
	}
	return s
}

func (r *rig) drawOutcome(w *twin) outcome {
	switch {
	case w.heeds && r.m.contextCause(w.task) != 0 && r.chance(70):
		return oneOf(r, echoes...)
	case !r.chance(w.fails):
		return success
	case r.chance(75):
		return plainFailure
	}
	return oneOf(r, oddOutcomes...)
}

func (r *rig) drawPolicy() scheduler.Policy {
	return scheduler.Policy{
		KeepCanceled: r.chance(50), CancelDelayedOnShutdown: r.chance(40), ContinuePeriodicAfterShutdown: r.chance(60),
	}
}

// drawCaller returns a task to make a call from, or nil.
func (r *rig) drawCaller() *twin {
	if w := r.drawTwin(); w != nil && w.takesOrders() {
		return w
	}
	return nil
}

// drawTwin favors running tasks, and then unfinished ones. It may return nil.
func (r *rig) drawTwin() *twin {
	twins := r.live
	if len(twins) == 0 || r.chance(5) {
		twins = r.twins
	}
	if len(twins) == 0 {
		return nil
	}
	w := oneOf(r, twins...)
	if w.held == nil && r.chance(50) {
		w = oneOf(r, twins...)
	}
	if w.handle == nil {
		return nil
	}
	return w
}

// drawTwinThat is drawTwin, but this often it takes a live task that fits, if there is one.
func (r *rig) drawTwinThat(percent int, fits func(*twin) bool) *twin {
	if n := len(r.live); n > 0 && r.chance(percent) {
		from := r.dice.IntN(n)
		for i := range n {
			if w := r.live[(from+i)%n]; fits(w) {
				return w
			}
		}
	}
	return r.drawTwin()
}

// drawTrigger returns a trigger and its grid, which may have no slot in the future.
func (r *rig) drawTrigger() (scheduler.Trigger, grid) {
	g := grid{period: r.drawPeriod(), epoch: time.Duration(r.start.UnixNano()), last: forever}
	trigger := scheduler.Every(g.period)
	switch {
	case g.period < horizon/8 && r.chance(50):
		g.last = g.slotAfter(r.m.now) + g.period*time.Duration(r.dice.IntN(8)-1)
		g.fault = oneOf(r, 0, 0, isError, isError|isBoom|isPanic)
		return finiteTrigger{trigger, r.start.Add(g.last), g.fault}, g
	case r.chance(40):
		return struct{ scheduler.Trigger }{trigger}, g // which the scheduler has to search
	}
	return trigger, g
}

// A finiteTrigger has the slots of another until last. Then it ends, panics or
// fails to advance.
type finiteTrigger struct {
	scheduler.Trigger
	last  time.Time
	fault traits
}

func (f finiteTrigger) Next(after time.Time) time.Time {
	next := f.Trigger.Next(after)
	switch {
	case !next.After(f.last):
		return next
	case f.fault&isPanic != 0:
		panic(testkit.ErrBoom)
	case f.fault != 0:
		return after
	}
	return time.Time{}
}
