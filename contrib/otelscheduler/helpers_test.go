package otelscheduler_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/contrib/otelscheduler"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func nothing(context.Context) error { return nil }

func fails(context.Context) error { return assert.AnError }

// must unwraps a call that no test expects to fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// An sdk is the real SDK, exporting to memory.
type sdk struct {
	*testing.T
	spans  *tracetest.SpanRecorder
	reader *sdkmetric.ManualReader
	traces *sdktrace.TracerProvider
	meters *sdkmetric.MeterProvider
}

func newSDK(t *testing.T) *sdk {
	k := &sdk{T: t, spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	k.traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(k.spans))
	k.meters = sdkmetric.NewMeterProvider(sdkmetric.WithReader(k.reader))
	return k
}

// inBubble runs a test in virtual time.
func inBubble(t *testing.T, test func(t *testing.T, k *sdk)) {
	synctest.Test(t, func(t *testing.T) { test(t, newSDK(t)) })
}

func (k *sdk) options(more ...otelscheduler.Option) []otelscheduler.Option {
	return append(more, otelscheduler.WithTracerProvider(k.traces), otelscheduler.WithMeterProvider(k.meters))
}

// newScheduler returns a quiet scheduler with one worker, closed when the test ends.
func newScheduler(t testing.TB, opts ...scheduler.Option) *scheduler.Scheduler {
	s := must(scheduler.New(1, append(opts, scheduler.WithErrorHandler(func(context.Context, scheduler.Failure) {}))...))
	t.Cleanup(func() { s.Close() })
	return s
}

// scheduler returns an instrumented scheduler, with the outer hooks around ours.
func (k *sdk) scheduler(outer ...scheduler.DecorateTask) *scheduler.Scheduler {
	return newScheduler(k, scheduler.WithDecorateTask(append(outer, otelscheduler.Decorator(k.options()...))...))
}

func (k *sdk) onlySpan() sdktrace.ReadOnlySpan {
	k.Helper()
	require.Len(k, k.spans.Ended(), 1)
	return k.spans.Ended()[0]
}

func (k *sdk) metrics() map[string]metricdata.Metrics {
	var collected metricdata.ResourceMetrics
	require.NoError(k, k.reader.Collect(k.Context(), &collected))
	byName := map[string]metricdata.Metrics{}
	for _, scope := range collected.ScopeMetrics {
		require.Equal(k, otelscheduler.ScopeName, scope.Scope.Name)
		for _, m := range scope.Metrics {
			byName[m.Name] = m
		}
	}
	return byName
}

// histogram returns a histogram's points by their attributes.
func (k *sdk) histogram(name string) map[string]metricdata.HistogramDataPoint[float64] {
	points := map[string]metricdata.HistogramDataPoint[float64]{}
	histogram, _ := k.metrics()[name].Data.(metricdata.Histogram[float64])
	for _, p := range histogram.DataPoints {
		points[p.Attributes.Encoded(attribute.DefaultEncoder())] = p
	}
	return points
}

// gauge returns a gauge's values by their attributes.
func (k *sdk) gauge(name string) map[string]float64 {
	values := map[string]float64{}
	gauge, _ := k.metrics()[name].Data.(metricdata.Gauge[float64])
	for _, p := range gauge.DataPoints {
		values[p.Attributes.Encoded(attribute.DefaultEncoder())] = p.Value
	}
	return values
}

// liveHeap returns the bytes in use after a collection.
func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func asMap(attrs []attribute.KeyValue) map[string]any {
	m := map[string]any{}
	for _, kv := range attrs {
		m[string(kv.Key)] = kv.Value.AsInterface()
	}
	return m
}
