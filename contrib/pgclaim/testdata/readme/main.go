// This replica uses only what the README of format version 1 describes. The
// tests build it with that release and with the present code.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/contrib/pgclaim"
)

func main() {
	var id int
	var skew time.Duration
	var dir, url string
	must(fmt.Sscanf(os.Getenv("REPLICA"), "%d %d %q %q", &id, &skew, &dir, &url))
	events := must(os.OpenFile(filepath.Join(dir, "events"), os.O_APPEND|os.O_WRONLY, 0))
	emit := func(kind string, run scheduler.Run) { fmt.Fprintln(events, kind, id, run.Scheduled.UnixNano()) }

	pool := must(pgxpool.New(context.Background(), url))
	defer pool.Close()
	s := must(scheduler.New(2, scheduler.WithErrorHandler(func(_ context.Context, f scheduler.Failure) {
		emit("failure", f.Run)
		log.Println("replica", id, f.Err)
	})))
	defer s.Close()

	claims := &pgclaim.Claimer{Pool: pool}
	job := must(claims.ScheduleOn(s, "job", scheduler.Every(10*time.Millisecond), func(ctx context.Context) error {
		run, _ := scheduler.RunInfo(ctx)
		emit("start", run)
		emit("end", run)
		return nil
	}, scheduler.Retry(scheduler.ExponentialBackoff(5, time.Second, time.Minute))))

	must(io.Copy(io.Discard, os.Stdin))
	_ = s.Shutdown(context.Background())
	<-job.Done()
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
