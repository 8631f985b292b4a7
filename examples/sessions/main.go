// Sessions is an HTTP server that closes idle sessions by key, and on SIGTERM
// closes the rest. It plays its own visitors, and then signals itself.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/scheduler/scheduler"
)

type session struct {
	visits  int
	expires time.Time
}

type store struct {
	scheduler *scheduler.Scheduler
	expiry    *scheduler.Keyed[string]

	mu       sync.Mutex
	sessions map[string]session
}

// visit starts or renews a session.
func (st *store) visit(w http.ResponseWriter, r *http.Request) {
	user, idle := r.PathValue("user"), 200*time.Millisecond
	if r.URL.Query().Has("remember") {
		idle = time.Hour
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	renewed := session{st.sessions[user].visits + 1, time.Now().Add(idle)}
	if err := st.expiry.Set(user, idle); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	st.sessions[user] = renewed
	fmt.Printf("%q: visit %d, expires after %v idle\n", user, renewed.visits, idle)
}

func (st *store) expire(_ context.Context, user string) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	s, open := st.sessions[user]
	if !open || time.Now().Before(s.expires) && !st.scheduler.IsShutdown() {
		return nil // a visit got the lock first, and its Set gives another run
	}
	delete(st.sessions, user)
	fmt.Printf("%q: closed, visits: %d\n", user, s.visits)
	return nil
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()

	s, err := scheduler.New(4)
	if err != nil {
		return err
	}
	st := &store{scheduler: s, sessions: map[string]session{}}
	if st.expiry, err = scheduler.NewKeyed(s, st.expire, scheduler.FlushOnShutdown()); err != nil {
		return err
	}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /visit/{user}", st.visit)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go func() { fail(server.Serve(listener)) }()
	go func() {
		if err := play("http://"+listener.Addr().String(), st); err != nil {
			fail(err)
		}
	}()

	<-ctx.Done()
	fmt.Println("shutting down:", context.Cause(ctx))
	grace, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	// The server first, so that no request finds the scheduler shut down.
	return errors.Join(server.Shutdown(grace), s.ShutdownWithin(15*time.Second))
}

// play stands in for the outside world.
func play(url string, st *store) error {
	for _, path := range []string{"/visit/member?remember", "/visit/member?remember", "/visit/guest"} {
		response, err := http.Get(url + path)
		if err != nil {
			return err
		}
		response.Body.Close()
	}
	for st.expiry.Len() > 1 { // until the guest has expired
		time.Sleep(10 * time.Millisecond)
	}
	self, err := os.FindProcess(os.Getpid())
	if err != nil {
		return err
	}
	return self.Signal(syscall.SIGTERM) // on Windows an error, which also shuts down
}
