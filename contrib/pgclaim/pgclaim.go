// Package pgclaim runs each slot of a schedule on one replica of a service.
//
// Every replica schedules the same name and trigger. At each slot those with a
// free worker race to claim the name's row in PostgreSQL, and the winner runs
// the function under a lease that the database's clock times.
//
//   - A slot runs once without crashes. If the claimant dies, is canceled or
//     loses its lease, a replica runs the slot again.
//   - No slot is lost in silence. [scheduler.OnMissed] applies also to slots that
//     passed while no replica was up.
//   - Runs of one name do not overlap, provided that the function returns soon
//     after its context ends.
//   - Nothing runs unclaimed. A failure to reach the database goes to the
//     scheduler's error handler, and the schedule goes on.
//
// Any process that has the database can see and steer the jobs, with
// [Claimer.Status], [Claimer.List], [Claimer.RunNow], [Claimer.Pause] and
// [Claimer.Resume]. The table is created or upgraded on first use.
package pgclaim

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/scheduler/scheduler"
)

const (
	defaultLease      = 30 * time.Second
	defaultMaxCrashes = 3
	minLease          = time.Second
	maxNameBytes      = 1000
)

var (
	// ErrLeaseLost reaches the error handler when a run was canceled because its
	// lease could not be renewed in time, or when the end of a run could not be
	// recorded. Either way the slot may run again.
	ErrLeaseLost = errors.New("lease lost")

	// ErrCrashed reaches the error handler when a slot is given up because
	// [Claimer].MaxCrashes claimants have died on it.
	ErrCrashed = errors.New("too many claimants died")

	// ErrUnknown says that no replica has scheduled a name.
	ErrUnknown = errors.New("unknown job")
)

// A Claimer schedules jobs on one table. Share one among a process's jobs, and
// do not copy or change it after first use.
type Claimer struct {
	// Pool reaches the database. While Pool is exhausted or its connections do
	// not answer, the Claimer opens one connection of its own with Pool's
	// configuration, so that neither costs it a lease.
	Pool *pgxpool.Pool

	// Lease is how long a claim outlives a dead claimant. It does not limit the
	// length of a run. Zero means 30 seconds; the least is one second.
	Lease time.Duration

	// Table names the table as SQL would, as in "billing.claims". Without a
	// schema it is looked up along the connection's search_path. Empty means
	// scheduler_claims.
	Table string

	// Replica is what [Status] calls this process. Empty means the host name and
	// the process id.
	Replica string

	// MaxCrashes is how many claimants may die on one slot before the slot is
	// given up. Zero means three.
	MaxCrashes int

	mu       sync.Mutex
	loop     *loop             // nil while there is no job
	arrivals []*Job            // jobs that the loop has yet to take in
	unlisted map[*Job]struct{} // jobs whose name may have no row yet
}

// ScheduleOn runs fn at each slot of trigger that this replica claims under
// name. It does not wait for the database. Blank space around name is ignored.
// Slots that passed since any replica first scheduled name with this trigger,
// and have not run, are treated as [scheduler.OnMissed] says.
//
// A claimed slot is a one-shot task of s, whose Run.Scheduled is the slot, also
// when it is taken over. The options are those of [scheduler.Scheduler.ScheduleOn]
// but for MaxRuns and StopOnError: a failure, or ErrFinished, ends its slot and
// never the job. CancelWith ends the job. Shutdown ends it too, whatever the
// policy, once an attempt in progress has returned and been recorded.
//
// A bad argument gives an error that wraps [scheduler.ErrInvalid].
func (c *Claimer) ScheduleOn(s *scheduler.Scheduler, name string, trigger scheduler.Trigger, fn scheduler.Func, opts ...scheduler.TaskOption) (*Job, error) {
	conf, err := c.config()
	if err != nil {
		return nil, err
	}
	if name, err = cleanName(name); err != nil {
		return nil, err
	}
	switch {
	case s == nil:
		return nil, invalid("scheduler is nil")
	case trigger == nil:
		return nil, invalid("trigger is nil")
	case fn == nil:
		return nil, invalid("fn is nil")
	}
	started := time.Now()
	slots, err := newTimetable(trigger, started)
	if err != nil {
		return nil, invalid("%w", err)
	}
	feed, err := s.NewFeed()
	if err != nil {
		return nil, err
	}
	settings, err := jobSettings(feed, opts)
	if err != nil {
		feed.Close()
		return nil, err
	}
	j := &Job{
		name:  name,
		since: started.UnixNano(),
		s:     s,
		feed:  feed,
		fn:    fn,
		// A shutdown hands a waiting attempt to the replicas that stay up.
		opts:    slices.Concat([]scheduler.TaskOption{scheduler.Name(name)}, opts, []scheduler.TaskOption{scheduler.DropOnShutdown()}),
		planner: newPlanner(slots, settings, conf, started.UnixNano()),
		done:    make(chan struct{}),
	}
	c.add(j, conf)
	return j, nil
}

// jobSettings resolves a job's options. Those that would end the job on one
// replica and leave it running on the others are ignored as the scheduler's
// defaults, and refused otherwise.
func jobSettings(feed *scheduler.Feed, opts []scheduler.TaskOption) (scheduler.Settings, error) {
	settings, err := feed.Settings(append([]scheduler.TaskOption{scheduler.MaxRuns(0), scheduler.ContinueOnError()}, opts...)...)
	switch {
	case err != nil:
		return settings, fmt.Errorf("pgclaim: %w", err)
	case settings.MaxRuns != 0:
		return settings, invalid("MaxRuns would count on each replica apart; use a trigger that runs out of slots")
	case settings.StopOnError:
		return settings, invalid("StopOnError would stop only one replica; call Pause from the error handler")
	}
	return settings, nil
}

// add hands j to the loop, which it starts if there is none.
func (c *Claimer) add(j *Job, conf config) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.loop == nil {
		c.loop, c.unlisted = newLoop(c, conf), map[*Job]struct{}{}
		go c.loop.run()
	}
	j.loop = c.loop
	c.arrivals = append(c.arrivals, j)
	c.unlisted[j] = struct{}{}
	c.loop.poke()
}

// takeArrivals gives the loop its new jobs. If the loop is idle and there are
// none, the loop must end, and the next job starts another.
func (c *Claimer) takeArrivals(idle bool) []*Job {
	c.mu.Lock()
	defer c.mu.Unlock()
	jobs := c.arrivals
	c.arrivals = nil
	if idle && len(jobs) == 0 {
		c.loop, c.unlisted = nil, nil
	}
	return jobs
}

// markListed notes that j has a row, or needs none any more.
func (c *Claimer) markListed(j *Job) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.unlisted, j)
}

// A config is a Claimer's fields, checked and with the defaults filled in.
type config struct {
	table      table
	lease      time.Duration
	replica    string
	maxCrashes int
}

var defaultReplica = sync.OnceValue(func() string {
	host, _ := os.Hostname() // the process id alone is still of use
	return fmt.Sprintf("%s:%d", host, os.Getpid())
})

func (c *Claimer) config() (config, error) {
	switch {
	case c.Pool == nil:
		return config{}, invalid("Pool is nil")
	case c.Lease != 0 && c.Lease < minLease:
		return config{}, invalid("Lease is %v, under %v", c.Lease, minLease)
	case c.MaxCrashes < 0:
		return config{}, invalid("MaxCrashes is %d, must not be negative", c.MaxCrashes)
	}
	replica, err := cleanText("Replica", c.Replica)
	if err != nil {
		return config{}, err
	}
	table, err := parseTable(c.Table)
	return config{table, cmp.Or(c.Lease, defaultLease), cmp.Or(replica, defaultReplica()), cmp.Or(c.MaxCrashes, defaultMaxCrashes)}, err
}

// beat is the time between renewals. A run is canceled one beat before its
// lease could end.
func (c config) beat() time.Duration { return c.lease / 6 }

// timeout bounds each call to the database. Two calls can hang in a row and
// still leave time to renew a lease.
func (c config) timeout() time.Duration { return min(c.lease/4, 5*time.Second) }

// retry is the pause between tries while the database fails.
func (c config) retry() time.Duration { return min(c.beat(), pollInterval) }

// grace is the time that a living replica needs to be heard once the database
// is back: for a call that hangs, a pause and another call.
func (c config) grace() time.Duration { return c.timeout() + 2*c.retry() }

// notice is how long before the end of another's lease a replica checks that the
// row can be written. A lease that is being renewed never gets that short.
func (c config) notice() time.Duration { return c.grace() + c.retry() }

func cleanName(name string) (string, error) {
	name, err := cleanText("name", name)
	if err == nil && name == "" {
		err = invalid("name is empty")
	}
	return name, err
}

// cleanText trims text, and checks that PostgreSQL can store and index it.
func cleanText(what, text string) (string, error) {
	switch text = strings.TrimSpace(text); {
	case len(text) > maxNameBytes:
		return "", invalid("%s has %d bytes, over %d", what, len(text), maxNameBytes)
	case !utf8.ValidString(text) || strings.ContainsRune(text, 0):
		return "", invalid("%s %q is not UTF-8 text without NUL", what, text)
	}
	return text, nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("pgclaim: %w: %w", scheduler.ErrInvalid, fmt.Errorf(format, args...))
}
