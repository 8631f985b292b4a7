package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler"
)

// overloaded offers a small pool ten times what it can serve, and then lets it drain.
func (c config) overloaded(out io.Writer) error {
	const (
		workers, limit = 4, 500
		runTime        = 2 * time.Millisecond
		offer          = 10 * workers * int(step/runTime) // tasks in each step
		backlog        = limit / workers * runTime        // the wait at the back of a full queue
	)
	s, err := scheduler.New(workers, scheduler.WithMaxTasks(limit))
	if err != nil {
		return err
	}
	defer s.ShutdownNow()
	var ran atomic.Uint64
	work := func(context.Context) error {
		time.Sleep(runTime)
		ran.Add(1)
		return nil
	}
	fmt.Fprintf(out, "\nOverload: %d workers, runs of %v, at most %d tasks\n", workers, runTime, limit)
	fmt.Fprintf(out, "%8s  %s  %9s  %9s  %9s  %8s\n", "time", usageHeader, "pending", "accepted", "refused", "lag")
	var (
		accepted, refused uint64
		refusing, lag     time.Duration
		history           []usage
	)
	ticker := time.NewTicker(step)
	defer ticker.Stop()
	for start := time.Now(); len(history) < readings; <-ticker.C {
		for range offer {
			before := time.Now()
			switch _, err := s.Submit(work); {
			case errors.Is(err, scheduler.ErrFull):
				refusing += time.Since(before)
				refused++
			case err != nil:
				return err
			default:
				accepted++
			}
		}
		st := s.Stats()
		lag = max(lag, st.Lag)
		if st.Pending+st.Running > limit {
			return fmt.Errorf("%d tasks are unfinished, above the limit of %d", st.Pending+st.Running, limit)
		}
		if since := time.Since(start); since >= time.Duration(len(history)+1)*c.overload/readings {
			u, err := readUsage()
			if err != nil {
				return err
			}
			if history = append(history, u); len(history)%4 == 0 {
				fmt.Fprintf(out, "%8v  %v  %9d  %9d  %9d  %8v\n", since.Round(100*time.Millisecond), u, st.Pending, accepted, refused, st.Lag.Round(time.Millisecond))
			}
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := s.Shutdown(ctx); err != nil {
		return fmt.Errorf("drain: %w", err)
	}
	switch st := s.Stats(); {
	case refused == 0:
		return errors.New("no task was refused")
	case st.Accepted != accepted || st.Rejected != refused || ran.Load() != accepted:
		return fmt.Errorf("%d accepted, %d refused and %d run, but Stats is %+v", accepted, refused, ran.Load(), st)
	case lag < backlog/2:
		return fmt.Errorf("the largest Stats.Lag was %v behind a backlog of %v", lag, backlog)
	}
	fmt.Fprintf(out, "Offered %.1f times what ran. A refusal took %v, clock reads included. The largest Stats.Lag was %v.\n",
		float64(accepted+refused)/float64(accepted), refusing/time.Duration(refused), lag.Round(time.Millisecond))
	return flat(history)
}
