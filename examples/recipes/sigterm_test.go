//go:build unix

package recipes

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/tests/testkit"
)

func serve(s *scheduler.Scheduler, server *http.Server, listener net.Listener) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	g, ctx := errgroup.WithContext(ctx) // golang.org/x/sync/errgroup
	g.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	g.Go(func() error {
		<-ctx.Done() // the signal came, or the server failed
		grace, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		return errors.Join(server.Shutdown(grace), s.ShutdownWithin(15*time.Second)) // the server first: requests add tasks
	})
	return g.Wait()
}

func TestRequestInFlightAtSIGTERMStillGetsItsTaskRun(t *testing.T) {
	s := testkit.Must(scheduler.New(1))
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	stopping := make(chan struct{})
	server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		assert.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGTERM))
		<-stopping
		_, err := s.Schedule(time.Millisecond, testkit.Nop)
		assert.NoError(t, err)
	})}
	server.RegisterOnShutdown(func() { close(stopping) })
	served := make(chan error)
	go func() { served <- serve(s, server, listener) }()

	response, err := http.Get("http://" + listener.Addr().String())
	require.NoError(t, err)
	response.Body.Close()
	require.NoError(t, <-served)
	assert.EqualValues(t, 1, s.Stats().Runs)
}

func TestServerThatFailsEndsTheSchedulerToo(t *testing.T) {
	s := testkit.Must(scheduler.New(1))
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	require.NoError(t, listener.Close())
	assert.ErrorIs(t, serve(s, &http.Server{}, listener), net.ErrClosed)
	assert.True(t, s.IsShutdown())
}
