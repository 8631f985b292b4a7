// Decorator logs every attempt of every task, and labels it so that CPU and
// goroutine profiles can be split by task.
package main

import (
	"context"
	"errors"
	"io"
	"log"
	"log/slog"
	"os"
	"runtime/pprof"
	"time"

	"github.com/scheduler/scheduler"
)

// logged logs each attempt when it returns.
func logged(logger *slog.Logger) scheduler.DecorateTask {
	return func(task *scheduler.Task, next scheduler.Func) scheduler.Func {
		return func(ctx context.Context) error {
			run, _ := scheduler.RunInfo(ctx)
			err := next(ctx)
			logger.InfoContext(ctx, "ran", "task", task.Name(), "attempt", run.Attempt,
				"late", run.Started.Sub(run.Due), "took", time.Since(run.Started), "error", err)
			return err
		}
	}
}

// labeled is for "go tool pprof -tagfocus task=reindex".
func labeled(task *scheduler.Task, next scheduler.Func) scheduler.Func {
	labels := pprof.Labels("task", task.Name()) // once per task, not per attempt
	return func(ctx context.Context) (err error) {
		pprof.Do(ctx, labels, func(ctx context.Context) { err = next(ctx) })
		return err
	}
}

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	logger := slog.New(slog.NewTextHandler(out, nil))
	s, err := scheduler.New(1, scheduler.WithDecorateTask(logged(logger), labeled))
	if err != nil {
		return err
	}
	defer s.Close()

	work := func(ctx context.Context) (string, error) {
		time.Sleep(50 * time.Millisecond)
		if run, _ := scheduler.RunInfo(ctx); run.Attempt == 1 {
			return "", errors.New("index is locked")
		}
		label, _ := pprof.Label(ctx, "task")
		return label, nil
	}
	twice := func(attempt int, _ error) (time.Duration, bool) { return 100 * time.Millisecond, attempt < 2 }
	future, err := scheduler.Call(s, 0, work, scheduler.Name("reindex"), scheduler.Retry(twice))
	if err != nil {
		return err
	}
	label, err := future.Get(context.Background())
	if err != nil {
		return err
	}
	logger.Info("the run had a pprof label", "task", label)
	return nil
}
