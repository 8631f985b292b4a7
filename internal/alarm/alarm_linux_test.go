package alarm

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func newAlarm(t *testing.T) *Alarm {
	t.Helper()
	a := new(Alarm)
	t.Cleanup(a.Close)
	return a
}

// awaitRing sleeps in the runtime's poller until a has rung. Like the alarm's
// users, it does not read the descriptor.
func awaitRing(t *testing.T, a *Alarm) {
	t.Helper()
	require.NoError(t, a.file.SetReadDeadline(time.Now().Add(time.Minute)), "the poller does not know the descriptor")
	conn, err := a.file.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, conn.Read(func(uintptr) bool { return hasRung(a) }))
}

func hasRung(a *Alarm) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(a.fd), Events: unix.POLLIN}}, 0)
		if err != unix.EINTR {
			return n > 0
		}
	}
}

func setting(t *testing.T, a *Alarm) (left, interval time.Duration) {
	t.Helper()
	var spec unix.ItimerSpec
	require.NoError(t, unix.TimerfdGettime(a.fd, &spec))
	return time.Duration(spec.Value.Nano()), time.Duration(spec.Interval.Nano())
}

func TestAlarmWakesThePollerAfterEachSetAndNeverEarly(t *testing.T) {
	a := newAlarm(t)
	for _, d := range []time.Duration{3 * time.Millisecond, 300 * time.Microsecond, 2 * time.Millisecond} {
		start := time.Now()
		a.Set(d)
		awaitRing(t, a)
		assert.GreaterOrEqual(t, time.Since(start), d)
	}
}

func TestAlarmForNowOrThePastRings(t *testing.T) {
	for _, d := range []time.Duration{0, -1, -time.Hour} {
		a := newAlarm(t)
		a.Set(d)
		awaitRing(t, a)
	}
}

func TestSetReplacesTheEarlierSettingOnTheSameDescriptorAndDoesNotRepeat(t *testing.T) {
	a := newAlarm(t)
	a.Set(0)
	awaitRing(t, a)
	file := a.file
	for _, d := range []time.Duration{5 * time.Hour, time.Hour, 9 * time.Hour} {
		a.Set(d)
		left, interval := setting(t, a)
		assert.InDelta(t, d, left, float64(10*time.Minute))
		assert.Zero(t, interval)
		assert.False(t, hasRung(a))
		assert.Same(t, file, a.file)
	}
}

func TestChildProcessesDoNotInheritTheDescriptor(t *testing.T) {
	a := newAlarm(t)
	a.Set(time.Hour)
	flags, err := unix.FcntlInt(uintptr(a.fd), unix.F_GETFD, 0)
	require.NoError(t, err)
	assert.NotZero(t, flags&unix.FD_CLOEXEC)
}

func TestCloseReleasesTheDescriptorOnceAndALaterSetTakesAnother(t *testing.T) {
	a := newAlarm(t)
	a.Close()
	a.Set(time.Hour)
	a.Close()
	assert.ErrorIs(t, unix.TimerfdGettime(a.fd, new(unix.ItimerSpec)), unix.EBADF)

	other := newAlarm(t) // takes the number that was just freed
	other.Set(time.Hour)
	a.Close()
	a.Set(0)
	awaitRing(t, a)
	left, _ := setting(t, other)
	assert.Greater(t, left, 30*time.Minute)
}

func TestSetDoesWithoutADescriptorAndAsksAgainNextTime(t *testing.T) {
	time.Sleep(time.Nanosecond) // has the runtime open its poller while it can
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
	_, openErr := os.Open(os.DevNull)
	a := newAlarm(t)
	a.Set(0)
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
	require.ErrorIs(t, openErr, unix.EMFILE)
	assert.Nil(t, a.file)

	a.Set(0)
	awaitRing(t, a)
}
