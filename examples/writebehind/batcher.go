package main

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/scheduler/scheduler"
)

const (
	longestWait = time.Second // for a row, while the store is well
	fullBatch   = 100         // rows that are worth a save at once
	mostRows    = 10_000      // that one table may have waiting
)

var errBacklog = errors.New("too many rows are waiting to be saved")

// A saveFunc stores all of the rows, or returns an error. A failed save is
// repeated, so one that may have half worked has to ignore rows it has seen.
type saveFunc func(ctx context.Context, table string, rows []string) error

// A batcher collects rows by table, and saves them in order. A row leaves its
// buffer only once it is saved.
type batcher struct {
	saves *scheduler.Keyed[string]
	save  saveFunc

	mu      sync.Mutex
	buffers map[string][]string
}

func newBatcher(s *scheduler.Scheduler, save saveFunc) (*batcher, error) {
	b := &batcher{save: save, buffers: map[string][]string{}}
	var err error
	b.saves, err = scheduler.NewKeyed(s, b.flush,
		scheduler.Name("save"),
		scheduler.Timeout(5*time.Second),
		scheduler.Retry(scheduler.ExponentialBackoff(math.MaxInt, 100*time.Millisecond, 2*time.Second)),
		scheduler.FlushOnShutdown())
	return b, err
}

// add accepts a row, unless it returns an error.
func (b *batcher) add(table, row string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	wait := longestWait
	switch len(b.buffers[table]) {
	case mostRows:
		return errBacklog
	case fullBatch - 1:
		wait = 0
	}
	// The run that this asks for has to wait for the lock, so it will see the row.
	if err := b.saves.SetEarlier(table, wait); err != nil {
		return err
	}
	b.buffers[table] = append(b.buffers[table], row)
	return nil
}

// flush never runs twice at once for one table, so only add can change the
// buffer during the save, and add only appends.
func (b *batcher) flush(ctx context.Context, table string) error {
	b.mu.Lock()
	rows := slices.Clone(b.buffers[table])
	b.mu.Unlock()
	if len(rows) == 0 {
		return nil // the run before took them
	}
	if err := b.save(ctx, table, rows); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.buffers[table] = b.buffers[table][len(rows):]; len(b.buffers[table]) == 0 {
		delete(b.buffers, table)
	}
	return nil
}

// unsaved returns what is left, by table. After a shutdown that is nothing, unless
// the store was down for the whole grace or a save panicked.
func (b *batcher) unsaved() map[string][]string {
	b.mu.Lock()
	defer b.mu.Unlock()
	left := map[string][]string{}
	for table, rows := range b.buffers {
		left[table] = slices.Clone(rows)
	}
	return left
}
