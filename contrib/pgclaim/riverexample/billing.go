package main

import (
	"context"
	"log"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/scheduler/scheduler"
)

const (
	pageSize    = 100
	remindAfter = 3 * 24 * time.Hour
)

// An invoice is the River job for one tenant and one slot.
type invoice struct {
	Tenant int64     `json:"tenant"`
	Period time.Time `json:"period"`
}

func (invoice) Kind() string { return "invoice" }

// InsertOpts makes a second job for the same tenant and slot a no-op.
func (invoice) InsertOpts() river.InsertOpts {
	return river.InsertOpts{UniqueOpts: river.UniqueOpts{ByArgs: true}}
}

// fanOut returns the function of the pgclaim job. If its replica dies halfway,
// another runs it again from the start, with the same Run.Scheduled, and River
// skips the jobs that it has already.
func fanOut(pool *pgxpool.Pool, queue *river.Client[pgx.Tx]) scheduler.Func {
	return func(ctx context.Context) error {
		run, _ := scheduler.RunInfo(ctx)
		period := run.Scheduled.UTC() // replicas in different time zones must write the same arguments
		for last := int64(0); ; {
			rows, _ := pool.Query(ctx, `SELECT id FROM example_tenants WHERE id > $1 ORDER BY id LIMIT $2`, last, pageSize)
			tenants, err := pgx.CollectRows(rows, pgx.RowTo[int64])
			if err != nil || len(tenants) == 0 {
				return err
			}
			jobs := make([]river.InsertManyParams, len(tenants))
			for i, tenant := range tenants {
				jobs[i].Args, last = invoice{tenant, period}, tenant
			}
			if _, err := queue.InsertMany(ctx, jobs); err != nil {
				return err
			}
		}
	}
}

type invoiceWorker struct {
	river.WorkerDefaults[invoice]
	pool *pgxpool.Pool
}

// Work writes the invoice, queues its reminder and completes the job in one
// transaction, so that a crash leaves all of them or none.
func (w *invoiceWorker) Work(ctx context.Context, job *river.Job[invoice]) error {
	return pgx.BeginFunc(ctx, w.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `INSERT INTO example_invoices VALUES ($1, $2)`, job.Args.Tenant, job.Args.Period); err != nil {
			return err
		}
		// A delay of days must outlive this process, so it goes to River and not to a scheduler.
		due := &river.InsertOpts{ScheduledAt: time.Now().Add(remindAfter)}
		if _, err := river.ClientFromContext[pgx.Tx](ctx).InsertTx(ctx, tx, reminder(job.Args), due); err != nil {
			return err
		}
		_, err := river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, job)
		return err
	})
}

// A reminder is the River job that follows up an invoice.
type reminder invoice

func (reminder) Kind() string { return "reminder" }

type reminderWorker struct{ river.WorkerDefaults[reminder] }

func (*reminderWorker) Work(_ context.Context, job *river.Job[reminder]) error {
	log.Printf("reminding tenant %d of the invoice of %v", job.Args.Tenant, job.Args.Period)
	return nil
}
