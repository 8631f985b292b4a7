// One replica of a billing service. pgclaim decides when invoices are due, and
// River does the work for each tenant, on every replica. Prepare the database
// once, then start as many replicas as you like:
//
//	export DATABASE_URL=postgres://localhost/app
//	go run . -setup
//	go run . -every 10s
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/contrib/pgclaim"
)

func main() {
	setup := flag.Bool("setup", false, "create the tables and 300 tenants, and exit")
	every := flag.Duration("every", 24*time.Hour, "the time between invoices")
	lease := flag.Duration("lease", 30*time.Second, "how long a dead replica keeps its slot")
	flag.Parse()
	url := os.Getenv("DATABASE_URL")
	if url == "" {
		log.Fatal("set DATABASE_URL to a PostgreSQL database")
	}
	if err := run(url, *setup, *every, *lease); err != nil {
		log.Fatal(err)
	}
}

func run(url string, setup bool, every, lease time.Duration) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	if setup {
		return createTables(ctx, pool)
	}

	workers := river.NewWorkers()
	river.AddWorker(workers, &invoiceWorker{pool: pool})
	river.AddWorker(workers, &reminderWorker{})
	queue, err := river.NewClient(riverpgxv5.New(pool), &river.Config{
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 20}},
		Workers: workers,
		// River knows a job for a duplicate only as long as it keeps the first.
		CompletedJobRetentionPeriod: 30 * 24 * time.Hour,
	})
	if err != nil {
		return err
	}
	s, err := scheduler.New(2)
	if err != nil {
		return err
	}
	defer s.Close()

	claims := &pgclaim.Claimer{Pool: pool, Lease: lease}
	if _, err := claims.ScheduleOn(s, "invoices", scheduler.Every(every), fanOut(pool, queue),
		scheduler.OnMissed(scheduler.CatchUp),
		scheduler.Retry(scheduler.ExponentialBackoff(10, time.Second, time.Minute))); err != nil {
		return err
	}
	// River would cancel its jobs when this context ends, so it gets one that does not.
	if err := queue.Start(context.WithoutCancel(ctx)); err != nil {
		return err
	}

	<-ctx.Done()
	grace, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	return errors.Join(s.Shutdown(grace), queue.Stop(grace))
}

func createTables(ctx context.Context, pool *pgxpool.Pool) error {
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), nil)
	if err != nil {
		return err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return err
	}
	_, err = pool.Exec(ctx, `
		CREATE TABLE IF NOT EXISTS example_tenants (id bigint PRIMARY KEY);
		CREATE TABLE IF NOT EXISTS example_invoices (tenant bigint NOT NULL, period timestamptz NOT NULL);
		INSERT INTO example_tenants SELECT generate_series(1, 300) ON CONFLICT DO NOTHING`)
	return err
}
