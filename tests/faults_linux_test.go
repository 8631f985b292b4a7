package tests

import (
	"bytes"
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

// passesInChild runs the calling test in a process of its own, and meanwhile
// calls each of meanwhile. It reports false in that process.
func passesInChild(t *testing.T, meanwhile ...func(*os.Process)) bool {
	t.Helper()
	cmd := childProcess(t)
	if cmd == nil {
		return false
	}
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &out
	require.NoError(t, cmd.Start())
	for _, do := range meanwhile {
		do(cmd.Process)
	}
	assert.NoError(t, cmd.Wait(), "%s", &out)
	assert.Contains(t, out.String(), "--- PASS: "+t.Name())
	return true
}

func openAlarms() (n int) {
	for _, fd := range Must(os.ReadDir("/proc/self/fd")) {
		if target, _ := os.Readlink("/proc/self/fd/" + fd.Name()); target == "anon_inode:[timerfd]" {
			n++
		}
	}
	return n
}

// awaitAlarm has an idle worker wait for a deadline that is near enough for the alarm.
func awaitAlarm(t *testing.T, f *Fixture) {
	t.Helper()
	for range 200 { // on a busy machine a task can be due before any worker waits
		require.NoError(t, Must(f.Schedule(5*ms, Nop)).Wait(t.Context()))
		if openAlarms() > 0 {
			break
		}
	}
	require.Equal(t, 1, openAlarms())
}

func TestImportAndNewStartNothingAndTerminationLeavesNothing(t *testing.T) {
	if passesInChild(t) {
		return
	}
	debug.SetGCPercent(-1) // a finalizer would close a leaked descriptor
	for name, end := range waysToEnd {
		f := NewFixture(t, 4)
		goleak.VerifyNone(t)
		assert.Zero(t, openAlarms(), name)

		ScheduleMany(f, 4, 0, Sleeps(ms))
		awaitAlarm(t, f)
		require.NoError(t, end(f.Scheduler), name)
		assert.Zero(t, openAlarms(), name)
		goleak.VerifyNone(t)
	}
}

// scheduleNotEarly schedules n tasks, step apart, that fail if they start early.
func scheduleNotEarly(f *Fixture, n int, step time.Duration) (tasks []*scheduler.Task) {
	for i := range n {
		delay, before := time.Duration(i+1)*step, time.Now()
		tasks = append(tasks, Must(f.Schedule(delay, func(context.Context) error {
			if time.Since(before) < delay {
				return ErrBoom
			}
			return nil
		})))
	}
	return tasks
}

func TestTasksRunWithNoDescriptorLeftAndTheAlarmComesBack(t *testing.T) {
	if passesInChild(t) {
		return
	}
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
	require.ErrorIs(t, errorOf(os.Open(os.DevNull)), unix.EMFILE)

	starved, recovers := NewFixture(t, 2), NewFixture(t, 2)
	for _, task := range append(scheduleNotEarly(starved, 10, 2*ms), scheduleNotEarly(recovers, 10, 2*ms)...) {
		assert.NoError(t, task.Wait(t.Context()))
	}
	require.NoError(t, starved.Close())

	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
	assert.Zero(t, openAlarms())
	awaitAlarm(t, recovers)
}

func TestProcessThatIsStoppedAndContinuedLosesNoRun(t *testing.T) {
	const stall = 150 * ms
	if passesInChild(t, func(child *os.Process) {
		require.NoError(t, unix.Waitid(unix.P_PID, child.Pid, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil))
		time.Sleep(stall)
		require.NoError(t, child.Signal(unix.SIGCONT))
	}) {
		return
	}
	f := NewFixture(t, 2)
	awaitAlarm(t, f)
	const runs, period = 20, 10 * ms
	var slots Record[time.Time]
	tasks := append(scheduleNotEarly(f, Throng, runs*period/Throng), Must(f.ScheduleAtFixedRate(period, period, func(ctx context.Context) error {
		run, _ := scheduler.RunInfo(ctx)
		slots.Add(run.Scheduled)
		return nil
	}, scheduler.MaxRuns(runs))))

	// A signal to the calling thread takes effect before the call returns.
	runtime.LockOSThread()
	before := time.Now()
	require.NoError(t, unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGSTOP))
	runtime.UnlockOSThread()
	require.GreaterOrEqual(t, time.Since(before), stall)

	for _, task := range tasks {
		assert.NoError(t, task.Wait(t.Context()))
	}
	require.Len(t, slots.All(), runs)
	for i, slot := range slots.All() {
		assert.Equal(t, time.Duration(i)*period, slot.Sub(slots.All()[0]))
	}
	stats := f.Stats()
	assert.Equal(t, stats.Accepted+runs-1, stats.Runs)
}
