// Controller keeps the replicas of each app at the wanted number. It reconciles
// an app when it changes, again with a growing backoff while that fails, and now
// and then in case the app has drifted.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"sync"
	"time"

	"github.com/scheduler/scheduler"
)

const resync = 10 * time.Minute

// A scaleFunc brings an app to a number of replicas. It may be repeated.
type scaleFunc func(ctx context.Context, app string, replicas int) error

type controller struct {
	queue *scheduler.Keyed[string]
	scale scaleFunc

	mu     sync.Mutex
	wanted map[string]int
}

func newController(s *scheduler.Scheduler, scale scaleFunc) (*controller, error) {
	c := &controller{scale: scale, wanted: map[string]int{}}
	var err error
	c.queue, err = scheduler.NewKeyed(s, c.reconcile,
		scheduler.Name("reconcile"),
		scheduler.Timeout(30*time.Second),
		scheduler.Retry(scheduler.ExponentialBackoff(math.MaxInt, 50*time.Millisecond, 5*time.Minute)),
		scheduler.DropOnShutdown()) // a controller reconciles every app when it starts
	return c, err
}

// want records a change. Unlike Set, SetEarlier keeps the count of failures, so a
// stream of changes to a broken app does not restart its backoff.
func (c *controller) want(app string, replicas int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wanted[app] = replicas
	return c.queue.SetEarlier(app, 0)
}

// forget stops managing an app, and interrupts a run for it.
func (c *controller) forget(app string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.wanted, app)
	c.queue.Cancel(app)
}

// reconcile reads the latest wish, so one run serves all the changes before it.
func (c *controller) reconcile(ctx context.Context, app string) error {
	c.mu.Lock()
	replicas, managed := c.wanted[app]
	c.mu.Unlock()
	if !managed {
		return nil
	}
	// A change or a retry that is due sooner takes the place of this next run.
	if err := c.queue.SetEarlier(app, resync); err != nil && !errors.Is(err, scheduler.ErrShutdown) {
		return err
	}
	return c.scale(ctx, app, replicas)
}

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	s, err := scheduler.New(4, scheduler.WithErrorHandler(func(_ context.Context, f scheduler.Failure) {
		fmt.Fprintf(out, "%v: attempt %d: %v\n", f.Task.Key(), f.Attempt, f.Err)
	}))
	if err != nil {
		return err
	}

	// This stands in for a cluster, which has no room for "db" at first.
	scaled := make(chan string)
	c, err := newController(s, func(ctx context.Context, app string, replicas int) error {
		if run, _ := scheduler.RunInfo(ctx); app == "db" && run.Attempt < 4 {
			return errors.New("no node has room")
		}
		scaled <- fmt.Sprintf("%s: %d replicas", app, replicas)
		return nil
	})
	if err != nil {
		return err
	}
	for _, app := range []string{"web", "db"} {
		if err := c.want(app, 3); err != nil {
			return err
		}
		fmt.Fprintln(out, <-scaled)
	}
	c.forget("web")
	return s.ShutdownWithin(5 * time.Second)
}
