package virtualtime

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
)

func TestBackupsOutlastAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // the bubble's clock starts at midnight UTC
		var failures []string
		// Make the scheduler inside the bubble, and close it there.
		s, err := scheduler.New(1, scheduler.WithErrorHandler(func(_ context.Context, f scheduler.Failure) {
			failures = append(failures, time.Now().UTC().Format("15:04"))
			t.Log(time.Now().UTC().Format("15:04"), "attempt", f.Attempt, "failed:", f.Err)
		}))
		require.NoError(t, err)
		defer s.Close()

		backups := 0
		task, err := StartBackups(s, func(ctx context.Context) error {
			if time.Now().UTC().Hour() == 3 { // the storage hangs from 03:00 to 04:00
				<-ctx.Done()
				return ctx.Err()
			}
			backups++
			return nil
		})
		require.NoError(t, err)

		time.Sleep(24 * time.Hour)
		synctest.Wait() // lets the run that is due at this very instant finish

		assert.Equal(t, 23, backups)
		assert.Equal(t, []string{"03:10", "03:25"}, failures)
		assert.Equal(t, time.Hour, task.Delay())
	})
}
