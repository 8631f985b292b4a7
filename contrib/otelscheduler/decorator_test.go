package otelscheduler_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/contrib/otelscheduler"
)

func takes(d time.Duration) scheduler.Func {
	return func(context.Context) error {
		time.Sleep(d)
		return nil
	}
}

func TestSpanCoversTheAttempt(t *testing.T) {
	inBubble(t, func(t *testing.T, k *sdk) {
		due := time.Now().Add(time.Minute)
		var seen trace.SpanContext
		task := must(k.scheduler().Schedule(time.Minute, func(ctx context.Context) error {
			seen = trace.SpanContextFromContext(ctx)
			return takes(time.Second)(ctx)
		}, scheduler.Name("report")))
		require.NoError(t, task.Wait(t.Context()))

		span := k.onlySpan()
		assert.Equal(t, "report", span.Name())
		assert.Equal(t, span.SpanContext(), seen, "the function's own spans are its children")
		assert.WithinDuration(t, due, span.StartTime(), 0)
		assert.WithinDuration(t, due.Add(time.Second), span.EndTime(), 0)
		assert.Empty(t, span.Links())
		assert.Equal(t, otelscheduler.ScopeName, span.InstrumentationScope().Name)
		assert.Equal(t, map[string]any{
			"scheduler.task.name":     "report",
			"scheduler.task.periodic": false,
			"scheduler.run.attempt":   int64(1),
			"scheduler.run.missed":    int64(0),
			"scheduler.run.lateness":  0.0,
			"scheduler.run.outcome":   "succeeded",
		}, asMap(span.Attributes()))
	})
}

func TestEachAttemptIsANewTraceLinkedToTheSchedulingSpan(t *testing.T) {
	inBubble(t, func(t *testing.T, k *sdk) {
		outerHook := func(_ *scheduler.Task, next scheduler.Func) scheduler.Func {
			return func(ctx context.Context) error {
				ctx, _ = k.traces.Tracer("test").Start(ctx, "outer")
				return next(ctx)
			}
		}
		ctx, request := k.traces.Tracer("test").Start(t.Context(), "request")
		task := must(k.scheduler(outerHook).Submit(func(context.Context) error { return assert.AnError },
			scheduler.Values(ctx), scheduler.Retry(scheduler.ExponentialBackoff(3, time.Second, time.Minute))))
		require.ErrorIs(t, task.Wait(t.Context()), assert.AnError)

		require.Len(t, k.spans.Ended(), 3)
		traces := map[trace.TraceID]bool{request.SpanContext().TraceID(): true}
		for i, span := range k.spans.Ended() {
			traces[span.SpanContext().TraceID()] = true
			assert.False(t, span.Parent().IsValid())
			assert.Equal(t, []sdktrace.Link{{SpanContext: request.SpanContext()}}, span.Links())
			assert.Equal(t, int64(i+1), asMap(span.Attributes())["scheduler.run.attempt"])
		}
		assert.Len(t, traces, 4)
	})
}

func TestTheErrorHandlerSeesTheSchedulingSpanNotTheAttempts(t *testing.T) {
	inBubble(t, func(t *testing.T, k *sdk) {
		var seen []trace.SpanContext
		s := must(scheduler.New(1, scheduler.WithDecorateTask(otelscheduler.Decorator(k.options()...)),
			scheduler.WithErrorHandler(func(ctx context.Context, _ scheduler.Failure) {
				seen = append(seen, trace.SpanContextFromContext(ctx))
			})))
		defer s.Close()
		ctx, request := k.traces.Tracer("test").Start(t.Context(), "request")
		<-must(s.Submit(fails, scheduler.Values(ctx))).Done()
		<-must(s.Submit(fails)).Done()
		assert.Equal(t, []trace.SpanContext{request.SpanContext(), {}}, seen)
	})
}

func TestAChainOfSuccessorsKeepsMemoryFlat(t *testing.T) {
	type tenantKey struct{}
	const warm, runs = 1_000, 30_000
	s := newScheduler(t, scheduler.WithDecorateTask(otelscheduler.Decorator(otelscheduler.WithTracerProvider(sdktrace.NewTracerProvider()))))

	var (
		step     scheduler.Func
		n        int
		previous trace.SpanContext
		before   int64
		growth   = make(chan int64)
	)
	step = func(ctx context.Context) error {
		switch n++; n {
		case warm:
			before = liveHeap()
		case runs:
			run, _ := scheduler.RunInfo(ctx)
			assert.Equal(t, "acme", ctx.Value(tenantKey{}))
			assert.Equal(t, []sdktrace.Link{{SpanContext: previous}}, trace.SpanFromContext(ctx).(sdktrace.ReadOnlySpan).Links())
			growth <- liveHeap() - before
			runtime.KeepAlive(run)
			return nil
		}
		previous = trace.SpanContextFromContext(ctx)
		must(s.Submit(step, scheduler.Values(ctx)))
		return nil
	}
	must(s.Submit(step, scheduler.Values(context.WithValue(t.Context(), tenantKey{}, "acme"))))
	assert.Less(t, <-growth, int64(8*runs), "less than a pointer for each run")
}

func TestInvokeAllLinksToItsCaller(t *testing.T) {
	inBubble(t, func(t *testing.T, k *sdk) {
		ctx, request := k.traces.Tracer("test").Start(t.Context(), "request")
		must(scheduler.InvokeAll(ctx, k.scheduler(), func(context.Context) (int, error) { return 1, nil }))
		assert.Equal(t, []sdktrace.Link{{SpanContext: request.SpanContext()}}, k.onlySpan().Links())
		assert.Equal(t, "scheduler.run", k.onlySpan().Name())
	})
}

func TestPeriodicSpansCountMissedSlots(t *testing.T) {
	inBubble(t, func(t *testing.T, k *sdk) {
		task := must(k.scheduler().ScheduleAtFixedRate(0, time.Second, takes(2500*time.Millisecond),
			scheduler.OnMissed(scheduler.Skip), scheduler.MaxRuns(2)))
		require.NoError(t, task.Wait(t.Context()))

		require.Len(t, k.spans.Ended(), 2)
		assert.Subset(t, asMap(k.spans.Ended()[1].Attributes()),
			map[string]any{"scheduler.task.periodic": true, "scheduler.run.missed": int64(2)})
	})
}

func TestOutcomeAgreesWithTheScheduler(t *testing.T) {
	returns := func(err error) scheduler.Func { return func(context.Context) error { return err } }
	whenDone := func(fn scheduler.Func) scheduler.Func {
		return func(ctx context.Context) error {
			<-ctx.Done()
			return fn(ctx)
		}
	}
	const plain = "*errors.errorString"
	for name, c := range map[string]struct {
		fn                 scheduler.Func
		cancel             bool
		outcome            string
		errorType, message string
	}{
		"nil":                  {fn: nothing, outcome: "succeeded"},
		"finished":             {fn: returns(scheduler.ErrFinished), outcome: "succeeded"},
		"nil after a cancel":   {fn: whenDone(nothing), cancel: true, outcome: "succeeded"},
		"context's error":      {fn: whenDone(context.Context.Err), cancel: true, outcome: "canceled"},
		"context's cause":      {fn: whenDone(context.Cause), cancel: true, outcome: "canceled"},
		"error after a cancel": {whenDone(returns(errors.New("disk"))), true, "failed", plain, "disk"},
		"another's cancel":     {returns(context.Canceled), false, "failed", plain, "context canceled"},
		"timeout":              {whenDone(context.Context.Err), false, "failed", "context.deadlineExceededError", "context deadline exceeded"},
		"wrapped finished":     {fn: returns(fmt.Errorf("x: %w", scheduler.ErrFinished)), outcome: "succeeded"},
		"joined finished":      {returns(errors.Join(io.EOF, scheduler.ErrFinished)), false, "failed", "*errors.joinError", "EOF\n" + scheduler.ErrFinished.Error()},
		"typed error":          {returns(&fs.PathError{Op: "open", Path: "a\xff", Err: fs.ErrExist}), false, "failed", "*fs.PathError", "open a\uFFFD: file already exists"},
		"nil pointer":          {returns((*statusError)(nil)), false, "failed", "*otelscheduler_test.statusError", "<nil>"},
		"nil that unwraps":     {returns((*fs.PathError)(nil)), false, "failed", "*fs.PathError", "<nil>"},
		"panic":                {explode, false, "failed", "panic", "panic: [1 2]"},
		"Goexit":               {exit, false, "failed", "panic", "runtime.Goexit"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, k *sdk) {
				task := must(k.scheduler().Submit(c.fn, scheduler.Timeout(time.Second)))
				synctest.Wait()
				if c.cancel {
					task.Cancel()
				}
				<-task.Done()
				states := map[string]scheduler.State{"succeeded": scheduler.Succeeded, "failed": scheduler.Failed, "canceled": scheduler.Canceled}
				assert.Equal(t, states[c.outcome], task.State())

				span, labels := k.onlySpan(), "scheduler.run.outcome="+c.outcome
				assert.Equal(t, c.outcome, asMap(span.Attributes())["scheduler.run.outcome"])
				if c.outcome == "failed" {
					labels = "error.type=" + c.errorType + "," + labels
					assert.Equal(t, sdktrace.Status{Code: codes.Error, Description: c.message}, span.Status())
					assert.Equal(t, c.errorType, asMap(span.Attributes())["error.type"])
					require.Len(t, span.Events(), 1)
					assert.Equal(t, "exception", span.Events()[0].Name)
					assert.Subset(t, asMap(span.Events()[0].Attributes), map[string]any{"exception.type": c.errorType, "exception.message": c.message})
				} else {
					assert.Zero(t, span.Status())
					assert.Empty(t, span.Events())
				}
				assert.Equal(t, uint64(1), k.histogram("scheduler.run.duration")[labels].Count)
			})
		})
	}
}

type statusError struct{ status string }

func (e *statusError) Error() string { return e.status }

func explode(context.Context) error { panic([]int{1, 2}) }

func exit(context.Context) error {
	runtime.Goexit()
	return nil
}

func TestGivingWayToACancelWithContextIsNoFailure(t *testing.T) {
	for name, report := range map[string]func(context.Context) error{"error": context.Context.Err, "cause": context.Cause} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, k *sdk) {
				group, cancel := context.WithCancelCause(t.Context())
				task := must(k.scheduler().Submit(func(context.Context) error {
					cancel(errors.New("deploy"))
					return report(group)
				}, scheduler.CancelWith(group)))
				<-task.Done()
				assert.Equal(t, scheduler.Canceled, task.State())
				assert.Equal(t, "canceled", asMap(k.onlySpan().Attributes())["scheduler.run.outcome"])
			})
		})
	}
}

func TestPanicWithNilStillFailsTheTask(t *testing.T) {
	t.Setenv("GODEBUG", "panicnil=1")
	inBubble(t, func(t *testing.T, k *sdk) {
		task := must(k.scheduler().Submit(func(context.Context) error { panic(nil) }))
		<-task.Done()
		assert.Equal(t, scheduler.Failed, task.State())
	})
}

func TestPanicKeepsItsValueAndStack(t *testing.T) {
	inBubble(t, func(t *testing.T, k *sdk) {
		var panicked *scheduler.PanicError
		require.ErrorAs(t, must(k.scheduler().Submit(explode)).Wait(t.Context()), &panicked)
		assert.Equal(t, []int{1, 2}, panicked.Value)
		assert.Contains(t, string(panicked.Stack), "otelscheduler_test.explode")
		assert.Contains(t, asMap(k.onlySpan().Events()[0].Attributes)["exception.stacktrace"], "otelscheduler_test.explode")
	})
}

func TestHistogramsResolveMicroseconds(t *testing.T) {
	inBubble(t, func(t *testing.T, k *sdk) {
		s := k.scheduler()
		must(s.Submit(takes(50 * time.Microsecond)))
		// Due after 10 µs, it waits 40 more for the only worker.
		late := must(s.Schedule(10*time.Microsecond, takes(2*time.Microsecond), scheduler.Name("late")))
		require.NoError(t, late.Wait(t.Context()))

		for _, c := range []struct {
			name, labels      string
			value, lower, top float64
		}{
			{"scheduler.run.lateness", "scheduler.task.name=late", 40e-6, 25e-6, 50e-6},
			{"scheduler.run.duration", "scheduler.run.outcome=succeeded,scheduler.task.name=late", 2e-6, 1e-6, 2.5e-6},
		} {
			assert.Equal(t, "s", k.metrics()[c.name].Unit)
			point := k.histogram(c.name)[c.labels]
			require.Equal(t, uint64(1), point.Count, c.name)
			assert.InEpsilon(t, c.value, point.Sum, 1e-9, c.name)
			bucket := slices.Index(point.BucketCounts, 1)
			assert.Equal(t, []float64{c.lower, c.top}, point.Bounds[bucket-1:bucket+1], c.name)
			require.Len(t, point.Exemplars, 1)
			assert.Equal(t, k.spans.Ended()[1].SpanContext().SpanID(), trace.SpanID(point.Exemplars[0].SpanID))
		}
	})
}

func TestKeysAreNeverLabels(t *testing.T) {
	inBubble(t, func(t *testing.T, k *sdk) {
		s := k.scheduler()
		sessions := must(scheduler.NewKeyed(s, func(context.Context, string) error { return assert.AnError }, scheduler.Name("expire")))
		require.NoError(t, sessions.Set("key-1", time.Second))
		require.NoError(t, sessions.Set("key-2", time.Second))
		require.NoError(t, s.Shutdown(t.Context()))

		assert.Equal(t, []string{"scheduler.task.name=expire"}, slices.Collect(maps.Keys(k.histogram("scheduler.run.lateness"))))
		assert.Equal(t, []string{"error.type=*errors.errorString,scheduler.run.outcome=failed,scheduler.task.name=expire"},
			slices.Collect(maps.Keys(k.histogram("scheduler.run.duration"))))
		require.Len(t, k.spans.Ended(), 2)
		for _, span := range k.spans.Ended() {
			assert.NotContains(t, fmt.Sprint(span.Name(), asMap(span.Attributes())), "key-")
		}
	})
}

func TestAStoppedTaskLeavesNoTelemetry(t *testing.T) {
	inBubble(t, func(t *testing.T, k *sdk) {
		require.True(t, must(k.scheduler().Schedule(time.Second, nothing)).Stop())
		time.Sleep(time.Minute)
		assert.Empty(t, k.spans.Started())
		assert.Empty(t, k.metrics())
	})
}

func TestLatenessIsLeftOutWithoutTheRunsContext(t *testing.T) {
	inBubble(t, func(t *testing.T, k *sdk) {
		detach := func(_ *scheduler.Task, next scheduler.Func) scheduler.Func {
			return func(context.Context) error { return next(t.Context()) }
		}
		require.NoError(t, must(k.scheduler(detach).Submit(nothing)).Wait(t.Context()))
		assert.Empty(t, k.histogram("scheduler.run.lateness"))
		assert.Len(t, k.histogram("scheduler.run.duration"), 1)
	})
}

func TestAttributesReachEveryConcurrentAttempt(t *testing.T) {
	inBubble(t, func(t *testing.T, k *sdk) {
		s := newScheduler(t, scheduler.WithDecorateTask(otelscheduler.Decorator(k.options(
			otelscheduler.WithAttributes(attribute.String("pool", "mail")),
			otelscheduler.WithAttributes(attribute.Int("shard", 2)),
		)...)))
		require.NoError(t, s.SetWorkers(8))
		for i := range 100 {
			must(s.Submit(takes(time.Second), scheduler.Name(fmt.Sprint(i%2))))
		}
		require.NoError(t, s.Shutdown(t.Context()))

		assert.Equal(t, uint64(50), k.histogram("scheduler.run.lateness")["pool=mail,scheduler.task.name=0,shard=2"].Count)
		assert.Equal(t, uint64(50), k.histogram("scheduler.run.duration")["pool=mail,scheduler.run.outcome=succeeded,scheduler.task.name=1,shard=2"].Count)
		assert.Subset(t, asMap(k.spans.Ended()[0].Attributes()), map[string]any{"pool": "mail", "shard": int64(2)})
	})
}

func TestGlobalProvidersAreTheDefault(t *testing.T) {
	k := newSDK(t)
	traces, meters := otel.GetTracerProvider(), otel.GetMeterProvider()
	t.Cleanup(func() {
		otel.SetTracerProvider(traces)
		otel.SetMeterProvider(meters)
	})
	otel.SetTracerProvider(k.traces)
	otel.SetMeterProvider(k.meters)

	s := newScheduler(t, scheduler.WithDecorateTask(otelscheduler.Decorator(otelscheduler.WithTracerProvider(nil))))
	require.NoError(t, must(s.Submit(nothing)).Wait(t.Context()))
	assert.Len(t, k.spans.Ended(), 1)
	assert.Len(t, k.histogram("scheduler.run.duration"), 1)
}

// BenchmarkRun times one run of an empty periodic task that is always due.
func BenchmarkRun(b *testing.B) {
	meters := otelscheduler.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader())))
	traces := func(sampler sdktrace.Sampler) otelscheduler.Option {
		provider := sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler), sdktrace.WithBatcher(tracetest.NewNoopExporter(), sdktrace.WithBlocking()))
		b.Cleanup(func() { require.NoError(b, provider.Shutdown(context.WithoutCancel(b.Context()))) })
		return otelscheduler.WithTracerProvider(provider)
	}
	for _, c := range []struct {
		name  string
		hooks []scheduler.DecorateTask
	}{
		{"plain", nil},
		{"no-sdk", []scheduler.DecorateTask{otelscheduler.Decorator()}},
		{"metrics", []scheduler.DecorateTask{otelscheduler.Decorator(meters)}},
		{"unsampled", []scheduler.DecorateTask{otelscheduler.Decorator(meters, traces(sdktrace.NeverSample()))}},
		{"sampled", []scheduler.DecorateTask{otelscheduler.Decorator(meters, traces(sdktrace.AlwaysSample()))}},
	} {
		b.Run(c.name, func(b *testing.B) {
			s := newScheduler(b, scheduler.WithDecorateTask(c.hooks...))
			b.ReportAllocs()
			b.ResetTimer()
			task := must(s.ScheduleAtFixedRate(0, time.Nanosecond, nothing, scheduler.Name("empty"), scheduler.MaxRuns(b.N)))
			require.NoError(b, task.Wait(b.Context()))
		})
	}
}
