package promtest

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.uber.org/goleak"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/contrib/otelscheduler"
	"github.com/scheduler/scheduler/tests/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func explode(context.Context) error { panic("boom") }

// A service is a scheduler whose metrics Prometheus can scrape.
type service struct {
	*scheduler.Scheduler
	metrics http.Handler
}

func startService(t *testing.T, workers int) service {
	registry := prometheus.NewPedanticRegistry()
	exporter := testkit.Must(otelprom.New(otelprom.WithRegisterer(registry), otelprom.WithoutScopeInfo()))
	meters := otelscheduler.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter)))
	s := testkit.NewFixture(t, workers,
		scheduler.WithDecorateTask(otelscheduler.Decorator(meters)), scheduler.WithLogger(slog.New(slog.DiscardHandler))).Scheduler
	testkit.Must(otelscheduler.ObserveStats(s, meters))
	return service{s, promhttp.HandlerFor(registry, promhttp.HandlerOpts{})}
}

func (s service) scrape(t *testing.T) string {
	response := httptest.NewRecorder()
	s.metrics.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	require.Equal(t, http.StatusOK, response.Code, response.Body)
	return response.Body.String()
}

func TestScrape(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t, 1)
		testkit.Must(s.Submit(testkit.Sleeps(20*time.Microsecond), scheduler.Name("sync")))
		testkit.Must(s.Submit(explode, scheduler.Name("a\"}\n\xff")))
		testkit.Must(s.Submit(testkit.Nop))
		testkit.Must(s.ScheduleOn(scheduler.Every(time.Hour), testkit.Nop, scheduler.Name("b\"}\n\xff")))
		testkit.Advance(time.Second)

		scraped := s.scrape(t)
		for _, line := range []string{
			`scheduler_run_duration_seconds_bucket{scheduler_run_outcome="succeeded",scheduler_task_name="sync",le="1e-05"} 0`,
			`scheduler_run_duration_seconds_bucket{scheduler_run_outcome="succeeded",scheduler_task_name="sync",le="2.5e-05"} 1`,
			`scheduler_run_duration_seconds_count{error_type="panic",scheduler_run_outcome="failed",scheduler_task_name="a\"}\n` + "\uFFFD" + `"} 1`,
			`scheduler_task_next_due_timestamp_seconds{scheduler_task_name="b\"}\n` + "\uFFFD" + `"} 9.466884e+08`,
			"scheduler_run_lateness_seconds_sum 2e-05",
			"# TYPE scheduler_task_pending gauge",
			"scheduler_worker_limit 1",
			"scheduler_queue_lag_seconds 0",
			"scheduler_task_accepted_total 4",
			"scheduler_run_failed_total 1",
		} {
			assert.Contains(t, scraped, "\n"+line+"\n")
		}
	})
}
