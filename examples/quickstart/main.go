// Quickstart is a one-second tour of the scheduler.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/scheduler/scheduler"
)

const ms = time.Millisecond

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	start := time.Now()
	logger := log.New(out, "", 0) // safe for concurrent use
	say := func(topic string, news ...any) {
		logger.Printf("%4d ms  %-12s %s", time.Since(start).Milliseconds(), topic, fmt.Sprint(news...))
	}

	// A decorator wraps the function of every task. This one announces each run.
	announce := func(task *scheduler.Task, next scheduler.Func) scheduler.Func {
		return func(ctx context.Context) error {
			say(task.Name(), "runs")
			return next(ctx)
		}
	}
	s, err := scheduler.New(4, scheduler.WithDecorateTask(announce))
	if err != nil {
		return err
	}
	defer s.Close()
	say("decorator", `prints "runs" whenever a task starts`)

	work := func(context.Context) error {
		time.Sleep(40 * ms)
		return nil
	}

	say("one-shot", "is due in 100 ms, and works for 40 ms")
	once, err := s.Schedule(100*ms, work, scheduler.Name("one-shot"))
	if err != nil {
		return err
	}
	<-once.Done()

	say("fixed rate", "starts every 100 ms")
	rate, err := s.ScheduleAtFixedRate(0, 100*ms, work, scheduler.Name("fixed rate"), scheduler.MaxRuns(3))
	if err != nil {
		return err
	}
	<-rate.Done()

	say("fixed delay", "rests for 100 ms after each run")
	delay, err := s.ScheduleWithFixedDelay(0, 100*ms, work, scheduler.Name("fixed delay"), scheduler.MaxRuns(3))
	if err != nil {
		return err
	}
	<-delay.Done()

	future, err := scheduler.Call(s, 100*ms, func(context.Context) (int, error) { return 6 * 7, nil }, scheduler.Name("future"))
	if err != nil {
		return err
	}
	answer, err := future.Get(ctx)
	if err != nil {
		return err
	}
	say("future", "gives ", answer)

	unwanted, err := s.Schedule(time.Hour, work)
	if err != nil {
		return err
	}
	unwanted.Cancel()
	say("cancel", "leaves a task that was due in an hour ", unwanted.State())

	say("shutdown", "waits for a last task")
	if _, err := s.Schedule(100*ms, work, scheduler.Name("last task")); err != nil {
		return err
	}
	if err := s.ShutdownWithin(5 * time.Second); err != nil {
		return err
	}
	stats := s.Stats()
	say("shutdown", fmt.Sprintf("is complete: %d tasks, %d runs, %d canceled", stats.Accepted, stats.Runs, stats.Canceled))
	return nil
}
