package scheduler

import (
	"context"
	"time"

	"github.com/scheduler/scheduler/internal/cadence"
)

// A config is what is settled about a task when it is made: its shard, its kind
// and its options. It never changes once the task is shared, so reading it needs
// no lock. Tasks without options of their own share one. It fills 64 bytes, which
// keeps a timeout with a name and the common options smaller than a time.Timer.
type config struct {
	shard   *shard
	rare    *rareConfig // shared until an option changes it
	name    string
	values  context.Context
	timeout time.Duration

	kind       kind
	onError    errorAction
	onShutdown shutdownAction
	ownsRare   bool
}

// A rareConfig holds the options that few short-lived tasks have.
type rareConfig struct {
	cadence.Rules
	retry      Backoff
	cancelWith context.Context
	owner      owner
}

// noRare is the rareConfig of tasks that have none of its options.
var noRare rareConfig

// A kind says how a task was made, and so how it repeats.
type kind uint8

const (
	oneShot kind = iota
	future       // a one-shot whose error a Future delivers
	fixedDelay
	fixedRate
	triggered
	kinds // the number of kinds; also the kind of the defaults, which every option fits
)

func (k kind) periodic() bool { return k >= fixedDelay }

// An owner is a layer, such as Keyed, that makes tasks on a user's behalf. Its
// methods are called under the lock of the task's shard.
type owner interface {
	// admitted is told that t has been accepted, and is about to wait for the first time.
	admitted(t *Task)
	// waits is told that t is about to wait for due, and returns when it is to be due.
	waits(t *Task, due instant) instant
	// ended is told that an admitted task has ended.
	ended(t *Task)
}

// editRare returns rare options that c may change.
func (c *config) editRare() *rareConfig {
	if !c.ownsRare {
		c.rare, c.ownsRare = new(*c.rare), true
	}
	return c.rare
}

// derive makes c a copy of from, for tasks of kind k, and applies opts to it.
func (c *config) derive(from *config, k kind, opts []TaskOption) error {
	*c = *from
	c.kind, c.ownsRare = k, false
	for i, opt := range opts {
		if opt == nil {
			return invalid("task option %d is nil", i)
		}
		if err := opt(c); err != nil {
			return err
		}
	}
	return nil
}

// setUp readies a new shard for tasks.
func (s *Scheduler) setUp(sh *shard) {
	sh.s = s
	for k := range kinds {
		c := &sh.plain[k]
		*c = s.defaults
		c.shard, c.kind = sh, k
	}
}

// configure gives t the defaults and opts, in sh.
func (t *Task) configure(sh *shard, k kind, opts []TaskOption) error {
	if t.config = &sh.plain[k]; len(opts) == 0 {
		return nil
	}
	t.config = new(config)
	return t.config.derive(&sh.plain[k], k, opts)
}
