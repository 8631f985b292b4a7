package tests

import (
	"context"
	"runtime"
	"runtime/pprof"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

// A depthContext answers a depthKey with the depth of the stack that asked.
type depthContext struct{ context.Context }

type depthKey struct{}

func (c depthContext) Value(key any) any {
	if key == (depthKey{}) {
		return runtime.Callers(0, make([]uintptr, 10_000))
	}
	return c.Context.Value(key)
}

func TestChainOfTasksSeesItsFirstAndNearestValuesAtAFlatCost(t *testing.T) {
	type linkKey int
	for name, derive := range map[string]func(context.Context) context.Context{
		"as it is":      func(ctx context.Context) context.Context { return ctx },
		"WithoutCancel": context.WithoutCancel,
		"WithTimeout": func(ctx context.Context) context.Context {
			ctx, cancel := context.WithTimeout(ctx, time.Hour)
			cancel()
			return ctx
		},
	} {
		t.Run(name, func(t *testing.T) {
			Bubble(t, 1, func(t *testing.T, f *Fixture) {
				const links = 400
				var depths []int
				var payloads []weak.Pointer[[64]byte]
				var link func(n int) scheduler.Func
				link = func(n int) scheduler.Func {
					return func(ctx context.Context) error {
						depth, ok := ctx.Value(depthKey{}).(int)
						assert.True(t, ok, "link %d lost the first context", n)
						for ancestor := max(0, n-8); ancestor < n; ancestor++ {
							assert.NotNil(t, ctx.Value(linkKey(ancestor)), "link %d lost the value of %d", n, ancestor)
						}
						payload := new([64]byte)
						depths, payloads = append(depths, depth), append(payloads, weak.Make(payload))
						return errorOf(f.Schedule(time.Second, link(n+1), scheduler.Values(derive(context.WithValue(ctx, linkKey(n), payload)))))
					}
				}
				Must(f.Schedule(time.Second, link(0), scheduler.Values(depthContext{t.Context()})))
				Advance(links * time.Second)
				require.Len(t, depths, links)
				assert.LessOrEqual(t, slices.Max(depths[100:]), slices.Max(depths[:100]), "the cost of a look-up")
				assert.Less(t, countAlive(payloads...), 50)
			})
		})
	}
}

func TestNearestAncestorsValueWinsInAChain(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		var seen Record[int]
		var link scheduler.Func
		link = func(ctx context.Context) error {
			n, _ := ctx.Value(tenantKey{}).(int)
			seen.Add(n)
			return errorOf(f.Schedule(time.Second, link, scheduler.Values(context.WithValue(ctx, tenantKey{}, n+1))))
		}
		Must(f.Submit(link, scheduler.Values(context.WithValue(t.Context(), tenantKey{}, 1))))
		Advance(99 * time.Second)
		assert.Len(t, seen.All(), 100)
		assert.IsIncreasing(t, seen.All())
	})
}

func labelGoroutine(ctx context.Context) {
	pprof.SetGoroutineLabels(pprof.WithLabels(ctx, pprof.Labels("tenant", "acme")))
}

func TestNoRunInheritsTheProfileLabelsOfAnother(t *testing.T) {
	for name, end := range map[string]scheduler.Func{"success": Nop, "error": Fail, "panic": panicsWith("ouch"), "Goexit": exitsGoroutine} {
		t.Run(name, func(t *testing.T) {
			Bubble(t, 1, func(t *testing.T, f *Fixture) {
				fn := func(ctx context.Context) error {
					assert.NotContains(t, ownLabels(), "acme")
					labelGoroutine(ctx)
					return end(ctx)
				}
				ScheduleMany(f, 2, 0, fn)
				<-Must(f.ScheduleAtFixedRate(0, time.Second, fn, scheduler.ContinueOnError(), scheduler.MaxRuns(2))).Done()
			}, scheduler.WithErrorHandler(func(ctx context.Context, _ scheduler.Failure) { labelGoroutine(ctx) }))
		})
	}
}

func TestInvokedFunctionInheritsNoProfileLabelsOfItsCaller(t *testing.T) {
	allAndAny(t, 1, func(t *testing.T, f *Fixture, invoke invoker) {
		outer := Must(f.Submit(func(ctx context.Context) error {
			labelGoroutine(ctx)
			return invoke(ctx, f.Scheduler, yields(1, func(context.Context) error {
				assert.NotContains(t, ownLabels(), "acme")
				return nil
			}))
		}))
		assert.NoError(t, outer.Wait(t.Context()))
	})
}

// An uncomparableContext cannot be a map's key.
type uncomparableContext struct {
	context.Context
	_ []int
}

func TestCancelWithTakesAContextThatCannotBeCompared(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		ctx, cancel := context.WithCancel(t.Context())
		task, _ := m.launch(f, time.Hour, Nop, scheduler.CancelWith(uncomparableContext{Context: ctx}))
		cancel()
		synctest.Wait()
		AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled)
	})
}

func TestTaskKeepsItsAncestorsValuesHoweverFarTheirChainGoesOn(t *testing.T) {
	type linkKey int
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		var siblings Record[*scheduler.Task]
		var link func(n int) scheduler.Func
		link = func(n int) scheduler.Func {
			return func(ctx context.Context) error {
				ctx = context.WithValue(ctx, linkKey(n), n)
				siblings.Add(Must(f.Schedule(Forever, Nop, scheduler.Values(ctx))))
				Must(f.Schedule(time.Second, link(n+1), scheduler.Values(ctx)))
				if n == 3 { // this run outlasts twenty of its descendants
					time.Sleep(20 * time.Second)
					run, _ := scheduler.RunInfo(ctx)
					assert.Equal(t, scheduler.Running, run.Task.State())
					assert.Equal(t, 2, ctx.Value(linkKey(2)))
				}
				return nil
			}
		}
		Must(f.Submit(link(0), scheduler.Values(context.WithValue(t.Context(), tenantKey{}, "acme"))))
		Advance(40 * time.Second)
		require.Len(t, siblings.All(), 41)
		for n, task := range siblings.All() {
			assert.Equal(t, "acme", task.Value(tenantKey{}))
			for ancestor := max(0, n-7); ancestor <= n; ancestor++ {
				assert.Equal(t, ancestor, task.Value(linkKey(ancestor)), "task %d", n)
			}
		}
	})
}
