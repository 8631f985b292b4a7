// Webhook delivers an event to three receivers on its own loopback server, and
// retries the failures that may pass.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler"
)

// A statusError is a receiver's refusal.
type statusError int

func (e statusError) Error() string { return fmt.Sprint(int(e), " ", http.StatusText(int(e))) }

func post(ctx context.Context, url, event string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(event))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= 300 {
		return statusError(response.StatusCode)
	}
	return nil
}

var exponential = scheduler.ExponentialBackoff(4, 50*time.Millisecond, time.Minute)

// backoff gives up at once if the receiver will never take the request.
func backoff(attempt int, err error) (time.Duration, bool) {
	if status, ok := errors.AsType[statusError](err); ok && status < 500 && status != http.StatusTooManyRequests {
		return 0, false
	}
	return exponential(attempt, err)
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	server := httptest.NewServer(receivers())
	defer server.Close()

	s, err := scheduler.New(4,
		scheduler.WithTaskDefaults(scheduler.Retry(backoff), scheduler.Timeout(30*time.Second)),
		scheduler.WithErrorHandler(func(_ context.Context, f scheduler.Failure) {
			fmt.Printf("%s: attempt %d: %v\n", f.Task.Name(), f.Attempt, f.Err)
		}))
	if err != nil {
		return err
	}
	defer s.Close()

	for _, path := range []string{"/flaky", "/gone", "/down"} {
		delivery, err := s.Submit(func(ctx context.Context) error {
			return post(ctx, server.URL+path, `{"type":"order.paid"}`)
		}, scheduler.Name(path))
		if err != nil {
			return err
		}
		<-delivery.Done() // only to keep the output in order
		fmt.Printf("%s: %v\n", path, delivery.State())
	}
	return s.ShutdownWithin(5 * time.Second)
}

// receivers stands in for other people's servers.
func receivers() http.Handler {
	var calls atomic.Int32
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/gone":
			w.WriteHeader(http.StatusGone)
		case r.URL.Path == "/down":
			w.WriteHeader(http.StatusBadGateway)
		case calls.Add(1) <= 2:
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
}
