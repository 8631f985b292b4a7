package race

import (
	"cmp"
	"context"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/tests/testkit"
)

// A run's context is made bit by bit, as it is asked for. These tests ask from
// several goroutines while the run returns or is canceled.

// A sighting is what one goroutine has learned of a context.
type sighting struct {
	done    <-chan struct{}
	derived context.Context
	cause   error
	run     scheduler.Run
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// look asks ctx one random question, and checks that the answer fits the others.
func (s *sighting) look(ctx context.Context, t *testing.T) {
	switch rand.N(5) {
	case 0:
		if s.done = ctx.Done(); isClosed(s.done) {
			assert.Error(t, ctx.Err(), "Done is closed")
		}
	case 1:
		if ctx.Err() != nil {
			assert.True(t, isClosed(ctx.Done()), "Err is set, and Done is open")
		}
	case 2:
		s.cause = cmp.Or(s.cause, context.Cause(ctx))
	case 3:
		s.run, _ = scheduler.RunInfo(ctx)
	default:
		var cancel context.CancelFunc
		s.derived, cancel = context.WithCancel(ctx)
		t.Cleanup(cancel)
	}
}

// check compares s with a context whose task is done.
func (s *sighting) check(ctx context.Context, t *testing.T, task *scheduler.Task) {
	if s.done != nil {
		assert.Equal(t, s.done, ctx.Done(), "Done gave two channels")
	}
	if s.derived != nil {
		<-s.derived.Done()
	}
	if s.cause != nil {
		assert.Equal(t, s.cause, context.Cause(ctx), "the cause changed")
	}
	if s.run.Task != nil {
		assert.Same(t, task, s.run.Task)
		assert.Equal(t, 1, s.run.Attempt)
		assert.False(t, s.run.Started.Before(s.run.Due), "Started is before Due")
		assert.False(t, s.run.Started.After(time.Now().Add(time.Second)), "Started is in the future")
	}
}

func TestContextAgreesWithItselfAsItsRunEnds(t *testing.T) {
	options := [][]scheduler.TaskOption{nil, nil, {scheduler.Timeout(time.Hour)}, {retryOnce}}
	inEachQueue(t, func(t *testing.T, f *testkit.Fixture) {
		for range 300 {
			const watchers = 3
			cancels, contexts := coinFlip(), make(chan context.Context, 1)
			task := testkit.Must(f.Submit(func(ctx context.Context) error {
				contexts <- ctx
				if dawdle(step / 4); !cancels {
					assert.NoError(t, ctx.Err(), "while the run is in progress")
				}
				return nil
			}, options[rand.N(len(options))]...))
			ctx := <-contexts
			var sightings [watchers]sighting
			together(watchers, func(i int) {
				for range rand.N(3) {
					dawdle(step / 8)
					sightings[i].look(ctx, t)
				}
				if cancels && i == 0 {
					assert.False(t, task.Cancel(), "the run has begun")
				}
			})
			assert.NoError(t, task.Wait(t.Context()))
			assert.Equal(t, context.Canceled, ctx.Err())
			assert.True(t, isClosed(ctx.Done()), "the context outlives its task")
			for i := range sightings {
				sightings[i].check(ctx, t, task)
			}
		}
	})
}

func TestCancelReachesARunThatIsOnlyNowAskingForItsContext(t *testing.T) {
	inEachQueue(t, func(t *testing.T, f *testkit.Fixture) {
		for range 500 {
			polls := coinFlip()
			task := testkit.Must(f.Submit(func(ctx context.Context) error {
				for dawdle(step / 8); polls && ctx.Err() == nil; {
					runtime.Gosched()
				}
				<-ctx.Done()
				assert.ErrorIs(t, context.Cause(ctx), scheduler.ErrCanceled)
				return ctx.Err()
			}))
			dawdle(step / 4)
			task.Cancel()
			assert.ErrorIs(t, task.Wait(t.Context()), scheduler.ErrCanceled)
		}
		assert.Empty(t, f.Failures.All())
	})
}
