package otelscheduler

import (
	"cmp"
	"context"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/scheduler/scheduler"
)

const (
	nameKey     = attribute.Key("scheduler.task.name")
	periodicKey = attribute.Key("scheduler.task.periodic")
	endedAsKey  = attribute.Key("scheduler.task.outcome")
	attemptKey  = attribute.Key("scheduler.run.attempt")
	missedKey   = attribute.Key("scheduler.run.missed")
	latenessKey = attribute.Key("scheduler.run.lateness")
	outcomeKey  = attribute.Key("scheduler.run.outcome")

	unnamedSpan = "scheduler.run"
)

// An attempt is the telemetry of one call of a task's function.
type attempt struct {
	span     trace.Span
	duration metric.Float64Histogram
	labels   []attribute.KeyValue // the attributes that are few enough for a metric
	started  time.Time
}

// labels returns a new list of the common attributes and the task's name, if it has one.
func labels(common []attribute.KeyValue, name string) []attribute.KeyValue {
	list := append(make([]attribute.KeyValue, 0, len(common)+3), common...) // room for the name and the outcome
	if name != "" {
		list = append(list, nameKey.String(name))
	}
	return list
}

// begin starts the attempt's span and records its lateness.
func (d *decorator) begin(ctx context.Context, task *scheduler.Task) (context.Context, attempt) {
	name := validUTF8(task.Name())
	labels := labels(d.attrs, name)

	opts := append(make([]trace.SpanStartOption, 0, 3), trace.WithNewRoot(), trace.WithAttributes(labels...))
	if origin := trace.SpanContextFromContext(taskValues{ctx, task}); origin.IsValid() {
		opts = append(opts, trace.WithLinks(trace.Link{SpanContext: origin}))
	}
	ctx, span := d.tracer.Start(ctx, cmp.Or(name, unnamedSpan), opts...)

	if run, ok := scheduler.RunInfo(ctx); ok { // an outer hook may have dropped the run's context
		lateness := max(run.Started.Sub(run.Due), 0).Seconds()
		d.lateness.Record(ctx, lateness, metric.WithAttributes(labels...))
		if span.IsRecording() {
			span.SetAttributes(
				periodicKey.Bool(task.IsPeriodic()),
				attemptKey.Int(run.Attempt),
				missedKey.Int(run.Missed),
				latenessKey.Float64(lateness),
			)
		}
	}
	return ctx, attempt{span, d.duration, labels, time.Now()}
}

// end records the attempt's duration and ends its span.
func (a attempt) end(ctx context.Context, outcome ...attribute.KeyValue) {
	a.duration.Record(ctx, time.Since(a.started).Seconds(), metric.WithAttributes(append(a.labels, outcome...)...))
	a.span.SetAttributes(outcome...)
	a.span.End()
}

// fail ends the attempt with an error status and an exception event.
func (a attempt) fail(ctx context.Context, errorType attribute.KeyValue, message string, details ...attribute.KeyValue) {
	message = validUTF8(message)
	details = append(details, semconv.ExceptionType(errorType.Value.AsString()), semconv.ExceptionMessage(message))
	a.span.AddEvent(semconv.ExceptionEventName, trace.WithAttributes(details...))
	a.span.SetStatus(codes.Error, message)
	a.end(ctx, outcomeKey.String("failed"), errorType)
}

// validUTF8 keeps one stray byte from costing a whole export or scrape.
func validUTF8(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// taskValues shows only the values that a task was scheduled with. The run's
// context has them too, but there an outer hook's span may hide the original.
type taskValues struct {
	context.Context
	task *scheduler.Task
}

func (v taskValues) Value(key any) any { return v.task.Value(key) }
