package main

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/statuspage"
	"github.com/scheduler/scheduler/tests/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTheDemoHasAFailingAStuckAndAPausedTask(t *testing.T) {
	testkit.Bubble(t, 8, func(t *testing.T, f *testkit.Fixture) {
		require.NoError(t, addTasks(f.Scheduler))
		testkit.Advance(16 * time.Second)

		request, response := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		request.Header.Set("Accept", "application/json")
		statuspage.Handler(f.Scheduler).ServeHTTP(response, request)
		type task struct{ Name, State, Trouble string }
		var status struct {
			Trouble  map[string]int
			Periodic struct{ Tasks []task }
		}
		require.NoError(t, json.NewDecoder(response.Body).Decode(&status))
		assert.Equal(t, map[string]int{"failing": 1, "stalled": 1}, status.Trouble)
		assert.Subset(t, status.Periodic.Tasks, []task{
			{"export to warehouse", "running", "stalled"},
			{"sync exchange rates", "pending", "failing"},
			{"rebuild search index", "paused", ""},
		})
	}, scheduler.WithLogger(slog.New(slog.DiscardHandler)))
}

func TestThePageIsServedUntilTheInterrupt(t *testing.T) {
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	served := make(chan error, 1)
	go func() { served <- serve(ctx, listener) }()

	response, err := http.Get("http://" + listener.Addr().String())
	require.NoError(t, err)
	defer response.Body.Close()
	assert.Contains(t, string(testkit.Must(io.ReadAll(response.Body))), "daily report")

	interrupt()
	assert.NoError(t, <-served)
}
