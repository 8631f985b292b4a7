// Command example follows a retried task from the request that scheduled it to
// its spans and counters. A real service would export them instead of printing.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"go.opentelemetry.io/otel"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/contrib/otelscheduler"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	spans, reader := tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))

	s, err := scheduler.New(4, scheduler.WithDecorateTask(otelscheduler.Decorator()))
	if err != nil {
		return err
	}
	defer s.Close()
	if _, err := otelscheduler.ObserveStats(s); err != nil {
		return err
	}

	requestCtx, request := otel.Tracer("shop").Start(ctx, "POST /orders")
	defer request.End()
	task, err := s.Schedule(10*time.Millisecond, sendReceipt,
		scheduler.Name("send receipt"),
		scheduler.Values(requestCtx), // links each attempt to the request
		scheduler.Retry(scheduler.ExponentialBackoff(3, 10*time.Millisecond, time.Second)))
	if err != nil {
		return err
	}
	if err := task.Wait(ctx); err != nil {
		return err
	}

	for _, span := range spans.Ended() {
		linked := span.Links()[0].SpanContext.Equal(request.SpanContext())
		fmt.Printf("span %q: linked to the request: %t, error: %q\n", span.Name(), linked, span.Status().Description)
	}
	return printCounters(ctx, reader)
}

func sendReceipt(ctx context.Context) error {
	if run, _ := scheduler.RunInfo(ctx); run.Attempt == 1 {
		return errors.New("mail server busy")
	}
	return nil
}

func printCounters(ctx context.Context, reader sdkmetric.Reader) error {
	var collected metricdata.ResourceMetrics
	if err := reader.Collect(ctx, &collected); err != nil {
		return err
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if sum, ok := m.Data.(metricdata.Sum[int64]); ok && sum.IsMonotonic {
			fmt.Println(m.Name, sum.DataPoints[0].Value)
		}
	}
	return nil
}
