// Package pgclaim runs each slot of a schedule on one replica of a service.
//
// Every replica schedules the same name and trigger. At each slot they race to
// claim the name's row in PostgreSQL, and the winner runs the function under a
// lease that the database's clock times.
//
//   - A slot runs once without crashes, and at least once with them: if the
//     claimant dies, is canceled or loses its lease, a replica runs the slot again.
//     A replica that starts takes up the latest slot, if that has yet to run.
//   - Runs of one name do not overlap, provided that the function returns soon
//     after its context ends. Slots that pass during a run give one run after it.
//   - Nothing runs unclaimed. A failure to reach the database goes to the
//     scheduler's error handler, and the schedule goes on.
//
// The table, scheduler_claims, is created on first use.
package pgclaim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/scheduler/scheduler"
)

const (
	defaultLease = 30 * time.Second
	minLease     = time.Second
	maxNameBytes = 1000
)

// ErrLeaseLost reaches the error handler when a run was canceled because its
// lease could not be renewed in time.
var ErrLeaseLost = errors.New("lease lost")

// A Claimer schedules jobs on one database. Share one among a process's jobs,
// and do not copy or change it after first use.
type Claimer struct {
	// Pool reaches the database. While it holds claims, the Claimer also opens
	// up to four connections of its own with Pool's configuration, so that a
	// busy Pool cannot cost it a lease.
	Pool *pgxpool.Pool

	// Lease is how long a claim outlives a dead claimant. It does not limit the
	// length of a run. Zero means 30 seconds; the least is one second.
	Lease time.Duration

	reserve reserve
}

// ScheduleOn runs fn at each slot of trigger that this replica claims under
// name. It does not wait for the database. Blank space around name is ignored.
// If the trigger's latest past slot has not run, it is claimed at once, unless
// it passed before any replica had scheduled name.
//
// A claimed slot is a one-shot task of s, whose Run.Scheduled is the slot, also
// when it is taken over. So opts are those of a one-shot, such as Retry and
// Timeout, and a failure ends its slot, never the job. CancelWith ends the job.
// Shutdown ends it too, whatever the policy, once a run in progress returns.
//
// A bad argument gives an error that wraps [scheduler.ErrInvalid].
func (c *Claimer) ScheduleOn(s *scheduler.Scheduler, name string, trigger scheduler.Trigger, fn scheduler.Func, opts ...scheduler.TaskOption) (*Job, error) {
	name = strings.TrimSpace(name)
	if err := c.validate(s, name, trigger, fn, opts); err != nil {
		return nil, err
	}
	ownOpts := slices.Concat(opts, []scheduler.TaskOption{scheduler.Name("pgclaim:" + name), scheduler.Retry(nil)})
	j := &Job{
		claimer: c,
		s:       s,
		name:    name,
		lease:   cmp.Or(c.Lease, defaultLease),
		trigger: trigger,
		started: time.Now().Round(0),
		fn:      fn,
		// Jitter delays the claim, and so not the run as well.
		runOpts: slices.Concat([]scheduler.TaskOption{scheduler.Name(name)}, opts,
			[]scheduler.TaskOption{scheduler.Jitter(0), scheduler.DropOnShutdown()}),
		reportOpts: slices.Concat(ownOpts, []scheduler.TaskOption{
			scheduler.Jitter(0), scheduler.CancelWith(context.Background()), scheduler.FlushOnShutdown(),
		}),
		wake: make(chan struct{}, 1),
		done: make(chan struct{}),
	}
	ticker, err := s.ScheduleOn(endless{trigger}, j.tick, append(ownOpts, scheduler.ContinueOnError(),
		scheduler.MaxRuns(0), scheduler.OnMissed(scheduler.Coalesce), scheduler.DropOnShutdown())...)
	if err != nil {
		return nil, err
	}
	// Look back only now, so that no slot falls between this and the ticker's first.
	p, err := locate(trigger, time.Now().Round(0))
	if err != nil {
		ticker.Stop()
		return nil, fmt.Errorf("pgclaim: %w: %w", scheduler.ErrInvalid, err)
	}
	j.position.CompareAndSwap(nil, &p)
	j.zone = cmp.Or(p.next, p.slot).Location()
	j.canceled, j.cancel = context.WithCancelCause(context.Background())
	j.stopped, j.stop = context.WithCancelCause(j.canceled)
	go j.serve(ticker)
	return j, nil
}

func (c *Claimer) validate(s *scheduler.Scheduler, name string, trigger scheduler.Trigger, fn scheduler.Func, opts []scheduler.TaskOption) error {
	var problem string
	switch {
	case c.Pool == nil:
		problem = "Pool is nil"
	case c.Lease != 0 && c.Lease < minLease:
		problem = fmt.Sprintf("Lease is %v, under %v", c.Lease, minLease)
	case s == nil:
		problem = "scheduler is nil"
	case trigger == nil:
		problem = "trigger is nil"
	case fn == nil:
		problem = "fn is nil"
	case name == "":
		problem = "name is empty"
	case len(name) > maxNameBytes:
		problem = fmt.Sprintf("name has %d bytes, over %d", len(name), maxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsRune(name, 0):
		problem = fmt.Sprintf("name %q is not UTF-8 text without NUL", name)
	}
	if problem != "" {
		return fmt.Errorf("pgclaim: %w: %s", scheduler.ErrInvalid, problem)
	}
	// NewKeyed checks a one-shot's options without scheduling anything.
	if _, err := scheduler.NewKeyed(s, func(context.Context, string) error { return nil }, opts...); err != nil {
		return fmt.Errorf("pgclaim: each slot is a one-shot task, and the job outlives its failures: %w", err)
	}
	return nil
}
