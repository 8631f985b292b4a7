// Three replicas share a schedule, and each slot's invoices are sent once.
//
//	DATABASE_URL=postgres://localhost/app go run ./example
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/contrib/pgclaim"
)

func main() {
	url := os.Getenv("DATABASE_URL")
	if url == "" {
		log.Fatal("set DATABASE_URL to a PostgreSQL database")
	}
	ctx, stop := context.WithTimeout(context.Background(), 30*time.Second)
	sent := make(chan string, 100)
	var replicas sync.WaitGroup
	for _, id := range []string{"a", "b", "c"} { // in a real service, three processes
		replicas.Go(func() {
			if err := replica(ctx, url, id, sent); err != nil {
				log.Fatal(err)
			}
		})
	}
	for range 3 {
		select {
		case line := <-sent:
			fmt.Println(line)
		case <-ctx.Done():
			log.Fatal("no replica could claim a slot")
		}
	}
	stop()
	replicas.Wait()
}

func replica(ctx context.Context, url, id string, sent chan<- string) error {
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	s, err := scheduler.New(2)
	if err != nil {
		return err
	}
	defer s.Close()

	claims := &pgclaim.Claimer{Pool: pool}
	job, err := claims.ScheduleOn(s, "example-invoices", scheduler.Every(time.Second), func(ctx context.Context) error {
		run, _ := scheduler.RunInfo(ctx)
		sent <- fmt.Sprintf("%s invoices sent by replica %s", run.Scheduled.Format(time.TimeOnly), id)
		return nil
	}, scheduler.CancelWith(ctx))
	if err != nil {
		return err
	}
	if err := job.Wait(context.Background()); !errors.Is(err, scheduler.ErrCanceled) {
		return err
	}
	return nil
}
