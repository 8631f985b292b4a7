package pgclaim_test

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/contrib/pgclaim"
)

// Every replica runs this, and one of them sends each night's invoices.
func ExampleClaimer_ScheduleOn() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Print(err)
		return
	}
	defer pool.Close()
	s, _ := scheduler.New(4)
	defer s.Close()
	sendInvoices := func(ctx context.Context) error {
		run, _ := scheduler.RunInfo(ctx)
		log.Println("sending the invoices of", run.Scheduled)
		return nil
	}

	claims := &pgclaim.Claimer{Pool: pool}
	job, err := claims.ScheduleOn(s, "invoices", scheduler.Every(24*time.Hour), sendInvoices,
		scheduler.Retry(scheduler.ExponentialBackoff(5, time.Second, time.Minute)))
	if err != nil {
		log.Print(err)
		return
	}

	<-ctx.Done()
	_ = s.Shutdown(context.Background()) // lets a run in progress return, and records it
	log.Println(job.Wait(context.Background()))
}

// A tool that has only the database runs again each job whose last slot failed.
func ExampleClaimer_List() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Print(err)
		return
	}
	defer pool.Close()
	claims := &pgclaim.Claimer{Pool: pool}

	jobs, err := claims.List(ctx)
	for _, job := range jobs {
		if job.State == scheduler.Failed {
			log.Printf("%s failed on %s: %s", job.Name, job.Replica, job.Err)
			err = errors.Join(err, claims.RunNow(ctx, job.Name))
		}
	}
	if err != nil {
		log.Print(err)
	}
}
