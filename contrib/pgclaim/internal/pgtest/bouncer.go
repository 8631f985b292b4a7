package pgtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const bouncerConfig = `[databases]
postgres = host=%[1]s port=5432 user=postgres
[pgbouncer]
unix_socket_dir = %[1]s
listen_port = 6432
auth_type = any
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
pidfile = bouncer.pid
logfile = bouncer.log
`

// Bouncer starts PgBouncer in transaction mode in front of the server, on a
// socket in the server's folder, and returns its connection string.
func (s *Server) Bouncer(t testing.TB) string {
	t.Helper()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/pgbouncer")
	}
	if err != nil {
		need(t, fmt.Errorf("%w: pgbouncer", errMissing))
	}
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "bouncer.ini"), fmt.Appendf(nil, bouncerConfig, s.dir), 0o644))
	cmd := s.command(program, "--quiet", "bouncer.ini")
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		// The command may be runuser, which would leave its child behind if killed.
		process := cmd.Process
		if text, err := os.ReadFile(filepath.Join(s.dir, "bouncer.pid")); err == nil {
			pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
			require.NoError(t, err)
			process, err = os.FindProcess(pid)
			require.NoError(t, err)
		}
		require.NoError(t, process.Kill())
		_ = cmd.Wait() // it reports the kill
	})
	require.Eventually(t, func() bool { return execute(s.url(6432), "SELECT") == nil }, time.Minute, 20*time.Millisecond)
	return s.url(6432)
}
