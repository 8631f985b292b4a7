package scheduler

import (
	"context"
	"sync"
	"time"
	"unsafe"

	"github.com/scheduler/scheduler/internal/cadence"
)

// A config is what is settled about a task when it is made: its shard, its kind
// and its options. It never changes once the task is shared, so reading it needs
// no lock. Tasks with the same options mostly share one.
type config struct {
	shard   *shard
	rare    *rareConfig // shared until an option changes it
	name    string
	values  context.Context // read it through Task.values
	timeout time.Duration
	traits
}

// traits are the small fields of a config.
type traits struct {
	kind       kind
	onError    errorAction
	onShutdown shutdownAction
	ownsRare   bool // an option has changed rare
	ownsValues bool // an option has changed values
	valued     bool // the task is a valuedTask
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
	waits(t *Task, due, now instant) instant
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
	c.kind, c.ownsRare, c.ownsValues = k, false, false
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

// drafts are configs to apply options to. They are pooled, since a config that
// an option is given escapes to the heap.
var drafts = sync.Pool{New: func() any { return new(config) }}

// newDraft applies opts to the plain config of sh for kind k.
func newDraft(sh *shard, k kind, opts []TaskOption) (*config, error) {
	d := drafts.Get().(*config)
	return d, d.derive(&sh.plain[k], k, opts)
}

// discard gives a draft back to the pool.
func (c *config) discard() {
	*c = config{}
	drafts.Put(c)
}

// configFor returns the config of a task of kind k in sh, with the defaults and opts.
func (sh *shard) configFor(k kind, opts []TaskOption) (*config, error) {
	if len(opts) == 0 {
		return &sh.plain[k], nil
	}
	d, err := newDraft(sh, k, opts)
	if err != nil {
		return nil, err
	}
	defer d.discard()
	if d.ownsValues || !d.canShare() {
		return new(*d), nil
	}
	return d.share(), nil
}

// newOneShot returns a task in sh with the defaults and opts. It is as small as
// its options allow.
func (sh *shard) newOneShot(opts []TaskOption) (t *Task, err error) {
	d, err := newDraft(sh, oneShot, opts)
	switch {
	case err != nil:
		return nil, err
	case !d.canShare():
		both := &struct {
			task   Task
			config config
		}{config: *d}
		t, both.task.config = &both.task, &both.config
	case d.ownsValues:
		valued := &valuedTask{values: d.values}
		d.values, d.ownsValues, d.valued = nil, false, true
		t, valued.config = &valued.Task, d.share()
	default:
		t = &Task{config: d.share()}
	}
	d.discard()
	return t, nil
}

// canShare reports whether c's rare options can be compared, and kept beyond
// the life of its task.
func (c *config) canShare() bool {
	return !c.ownsRare || c.rare.retry == nil && c.rare.cancelWith == nil
}

// share returns a lasting copy of c. Calls from one place in a program mostly
// have the same options, so it is the same copy if c's shard has seen its like lately.
func (c *config) share() *config {
	n := uint(len(c.name)) + uint(c.timeout>>20) + uint(c.kind)
	if c.name != "" {
		n += uint(c.name[len(c.name)-1])
	}
	slot := &c.shard.recent[n%uint(len(c.shard.recent))]
	old := slot.Load()
	if old != nil && old.name == c.name && old.timeout == c.timeout && old.traits == c.traits &&
		(!c.ownsRare || old.rare.Rules == c.rare.Rules) {
		return old
	}
	fresh := new(*c)
	slot.Store(fresh)
	return fresh
}

// A valuedTask is a one-shot with Values of its own, as a request's timeout is.
// Keeping them behind the task lets it share its config.
type valuedTask struct {
	Task
	values context.Context
}

// values returns what the Values option gave t, or nil.
func (t *Task) values() context.Context {
	if t.config.valued {
		return (*valuedTask)(unsafe.Pointer(t)).values
	}
	return t.config.values
}
