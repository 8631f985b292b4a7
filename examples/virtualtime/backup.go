// Package virtualtime shows how to test code that uses a scheduler. Its test runs
// a day of backups under testing/synctest, with no clock to inject:
//
//	go test -v ./examples/virtualtime
package virtualtime

import (
	"time"

	"github.com/scheduler/scheduler"
)

// StartBackups runs backup every hour. A backup gets ten minutes, and one that
// fails is tried once more, five minutes later.
func StartBackups(s *scheduler.Scheduler, backup scheduler.Func) (*scheduler.Task, error) {
	return s.ScheduleAtFixedRate(time.Hour, time.Hour, backup,
		scheduler.Name("backup"),
		scheduler.Timeout(10*time.Minute),
		scheduler.Retry(func(attempt int, _ error) (time.Duration, bool) { return 5 * time.Minute, attempt < 2 }))
}
