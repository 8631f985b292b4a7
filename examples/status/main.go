// Status serves the status page of a busy scheduler on loopback, until it is
// interrupted. One of its tasks is failing, one is stuck and one is paused.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/cron"
	"github.com/scheduler/scheduler/statuspage"
)

func main() {
	address := flag.String("listen", "127.0.0.1:0", "the address to serve on; with port 0, the system picks one")
	flag.Parse()
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("Open http://%s/debug/scheduler\n", listener.Addr())

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = serve(ctx, listener)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, listener net.Listener) error {
	s, err := scheduler.New(8, scheduler.WithLogger(slog.New(slog.DiscardHandler))) // the page shows the failures
	if err != nil {
		return err
	}
	defer s.Close()
	if err := addTasks(s); err != nil {
		return err
	}

	mux := http.NewServeMux()
	mux.Handle("/debug/scheduler", statuspage.Handler(s)) // in a real service, behind its authentication
	mux.Handle("/{$}", http.RedirectHandler("/debug/scheduler", http.StatusFound))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	// The stuck task outlasts the grace, and the error names it.
	if err := s.ShutdownWithin(time.Second); err != nil {
		fmt.Println(err)
	}
	return nil
}

// An order shows on the page because it is a slog.LogValuer. Other keys do not.
type order int

func (o order) LogValue() slog.Value { return slog.StringValue(fmt.Sprint("order ", int(o))) }

func addTasks(s *scheduler.Scheduler) error {
	receipts, err := scheduler.NewKeyed(s, func(ctx context.Context, _ order) error { return takes(2 * time.Second)(ctx) },
		scheduler.Name("send receipt"))
	if err != nil {
		return err
	}
	lastOrder := order(1000)
	takeOrders := func(context.Context) error {
		lastOrder++
		return receipts.Set(lastOrder, rand.N(3*time.Second))
	}

	for _, job := range []struct {
		name, spec string
		fn         scheduler.Func
	}{
		{"take orders", "@every 800ms", takeOrders},
		{"heartbeat", "@every 2s", takes(5 * time.Millisecond)},
		{"refresh cache", "@every 5s", takes(1500 * time.Millisecond)},
		{"sync exchange rates", "@every 3s", fromRun(2, fail)},
		{"export to warehouse", "@every 2s", fromRun(2, hang)},
		{"rotate logs", "@hourly", takes(time.Second)},
		{"daily report", "0 9 * * MON-FRI", takes(time.Minute)},
	} {
		trigger, err := cron.Parse(job.spec, time.Local)
		if err != nil {
			return err
		}
		if _, err := s.ScheduleOn(trigger, job.fn, scheduler.Name(job.name)); err != nil {
			return err
		}
	}

	reindex, err := s.ScheduleWithFixedDelay(time.Minute, time.Minute, takes(time.Second), scheduler.Name("rebuild search index"))
	if err != nil {
		return err
	}
	reindex.Pause()
	return nil
}

// takes returns a task that works for about the given time.
func takes(typical time.Duration) scheduler.Func {
	return func(ctx context.Context) error {
		select {
		case <-time.After(typical/2 + rand.N(typical)):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// fromRun returns a task that works at first, and is broken from its nth run on.
func fromRun(n int, broken scheduler.Func) scheduler.Func {
	runs := 0
	return func(ctx context.Context) error {
		if runs++; runs >= n {
			return broken(ctx)
		}
		return takes(300 * time.Millisecond)(ctx)
	}
}

func fail(ctx context.Context) error {
	if err := takes(100 * time.Millisecond)(ctx); err != nil {
		return err
	}
	return errors.New("GET /v1/rates: 503 Service Unavailable")
}

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}
