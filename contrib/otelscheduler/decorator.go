package otelscheduler

import (
	"context"
	"fmt"
	"runtime/debug"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/scheduler/scheduler"
)

// buckets are in seconds. The SDK's default puts everything under five seconds in one.
var buckets = []float64{
	1e-6, 2.5e-6, 5e-6, 1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4,
	1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,
	1, 2.5, 5, 10, 30, 60, 300, 900, 3600,
}

var panicType = semconv.ErrorTypeKey.String("panic")

// Decorator returns a hook for [scheduler.WithDecorateTask] that makes a span of
// each attempt, and records the histograms scheduler.run.lateness and
// scheduler.run.duration. List it first, so that it covers the other hooks.
//
// Each span starts a trace of its own, since a task may run long after the
// request that scheduled it, and forever. Schedule with [scheduler.Values] to
// link it to that request's span.
//
// The hook also reports gauges for the periodic tasks that have a name: when they
// were first scheduled, last succeeded and are next due, and whether they have
// ended. The gauges last until the hook and its schedulers are garbage collected.
//
// Errors and panics are recorded and passed on unchanged. As in the scheduler,
// neither [scheduler.ErrFinished] nor giving way to a cancellation is a failure.
// If an instrument cannot be made, the error goes to [otel.Handle].
func Decorator(opts ...Option) scheduler.DecorateTask {
	c := newConfig(opts)
	d := &decorator{
		tracer:   c.tracer(),
		lateness: histogram(c.meter(), "scheduler.run.lateness", "Time from when an attempt was due until it started."),
		duration: histogram(c.meter(), "scheduler.run.duration", "Time that an attempt ran for."),
		attrs:    c.attrs,
	}
	periodic := &roster{byName: map[string]*record{}}
	if err := periodic.report(c); err != nil {
		otel.Handle(err)
	}
	// Most timeouts are stopped before they run, so their work waits for an attempt.
	return func(task *scheduler.Task, next scheduler.Func) scheduler.Func {
		if task.IsPeriodic() && task.Name() != "" {
			periodic.add(task)
		}
		return func(ctx context.Context) error { return d.run(ctx, task, next) }
	}
}

type decorator struct {
	tracer             trace.Tracer
	lateness, duration metric.Float64Histogram
	attrs              []attribute.KeyValue
}

func histogram(meter metric.Meter, name, description string) metric.Float64Histogram {
	h, err := meter.Float64Histogram(name,
		metric.WithUnit("s"), metric.WithDescription(description), metric.WithExplicitBucketBoundaries(buckets...))
	if err != nil {
		otel.Handle(err)
	}
	if h == nil { // the SDK returns a working one with most errors, but a provider need not
		return noop.Float64Histogram{}
	}
	return h
}

func (d *decorator) run(ctx context.Context, task *scheduler.Task, next scheduler.Func) (err error) {
	ctx, attempt := d.begin(ctx, task)
	returned := false
	defer func() {
		if returned {
			return
		}
		// The panicking frames stay on the stack, here and for the scheduler.
		value := recover()
		stack := semconv.ExceptionStacktrace(string(debug.Stack()))
		if value == nil {
			attempt.fail(ctx, panicType, "runtime.Goexit", stack)
			err = &scheduler.PanicError{Stack: debug.Stack()} // seen only if it was panic(nil) under GODEBUG=panicnil=1
			return
		}
		attempt.fail(ctx, panicType, fmt.Sprint("panic: ", value), stack)
		panic(value)
	}()
	err = next(ctx)
	returned = true

	switch scheduler.Outcome(ctx, err) {
	case scheduler.Succeeded:
		attempt.end(ctx, outcomeKey.String("succeeded"))
	case scheduler.Canceled:
		attempt.end(ctx, outcomeKey.String("canceled"))
	default:
		attempt.fail(ctx, errorType(err), fmt.Sprint(err)) // Sprint survives a nil pointer in err
	}
	return err
}

func errorType(err error) (attr attribute.KeyValue) {
	defer func() {
		if recover() != nil { // in the Unwrap of a nil pointer, say
			attr = semconv.ErrorTypeKey.String(fmt.Sprintf("%T", err))
		}
	}()
	return semconv.ErrorType(err)
}
