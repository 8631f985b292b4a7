package pgclaim

import (
	"context"
	"log"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
)

func TestJitterDoesNotDelayReports(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		r := db.replica(longLease, scheduler.WithTaskDefaults(scheduler.Jitter(time.Hour)))
		r.cut.Store(true)
		r.schedule(never, scheduler.Jitter(time.Hour))
		time.Sleep(time.Millisecond)
		assert.Len(t, r.failures, 1)
		start := time.Now()
		require.NoError(t, r.s.Shutdown(t.Context()))
		assert.Zero(t, time.Since(start), "Shutdown waited for the report")
	})
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestQueuedReportIsNeverDroppedInSilence(t *testing.T) {
	for _, end := range []string{"CancelWith", "Shutdown", "ShutdownNow"} {
		t.Run(end, func(t *testing.T) {
			inBubble(t, func(t *testing.T, db *database) {
				logged := make(logLines, 10)
				defer log.SetOutput(log.Writer())
				log.SetOutput(logged)
				r := db.replica(longLease)
				_, err := r.s.Submit(func(context.Context) error { time.Sleep(time.Minute); return nil })
				require.NoError(t, err)
				r.cut.Store(true)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				r.schedule(never, scheduler.CancelWith(ctx), scheduler.DropOnShutdown())
				synctest.Wait()

				map[string]func(){
					"CancelWith":  cancel,
					"Shutdown":    r.beginShutdown,
					"ShutdownNow": func() { r.s.ShutdownNow() },
				}[end]()
				time.Sleep(time.Minute)
				if end == "ShutdownNow" {
					assert.Contains(t, receive(t, logged), "read claim")
				} else {
					assert.ErrorContains(t, receive(t, r.failures), "read claim")
				}
				synctest.Wait()
				assert.Empty(t, logged)
				assert.Empty(t, r.failures)
			})
		})
	}
}
