// Package pgtest gives tests a real PostgreSQL.
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

var errMissing = errors.New("a program is not installed")

var errNoServer = fmt.Errorf("%w: PostgreSQL (initdb and pg_ctl), unless DATABASE_URL is set", errMissing)

// A Server lives in a temporary folder and listens only on a socket there.
type Server struct{ bin, dir string }

var (
	shared    *Server
	sharedURL = sync.OnceValues(func() (string, error) {
		if u := os.Getenv("DATABASE_URL"); u != "" {
			return u, nil
		}
		var err error
		if shared, err = newServer(); err != nil {
			return "", err
		}
		return shared.URL(), nil
	})
)

// Main is a TestMain that checks for leaked goroutines and removes the shared server.
// The tests mostly wait, so it runs more of them at once than a small machine has cores.
func Main(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // the command line is parsed later, and wins
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		if shared != nil {
			shared.remove()
		}
		os.Exit(code)
	}))
}

// URL returns a connection string for an empty schema of the test's own, in
// the database at DATABASE_URL or else on a server that the tests share.
func URL(t testing.TB) string {
	t.Helper()
	base, err := sharedURL()
	need(t, err)
	schema := "pgtest_" + strings.ToLower(rand.Text())
	require.NoError(t, execute(base, "CREATE SCHEMA "+schema))
	t.Cleanup(func() { require.NoError(t, execute(base, "DROP SCHEMA "+schema+" CASCADE")) })
	switch {
	case !strings.Contains(base, "://"):
		return base + " search_path=" + schema
	case strings.Contains(base, "?"):
		return base + "&search_path=" + schema
	default:
		return base + "?search_path=" + schema
	}
}

// NewServer starts a server that the test may stop and start.
func NewServer(t testing.TB) *Server {
	t.Helper()
	s, err := newServer()
	if errors.Is(err, errNoServer) && os.Getenv("DATABASE_URL") != "" {
		err = fmt.Errorf("this test needs a server to itself, so it cannot use DATABASE_URL: %w", err)
	}
	need(t, err)
	t.Cleanup(s.remove)
	return s
}

// URL returns the server's connection string.
func (s *Server) URL() string { return s.url(5432) }

// url names a socket in the server's folder. The port is only a part of its file name.
func (s *Server) url(port int) string {
	return fmt.Sprintf("postgres:///postgres?user=postgres&port=%d&host=%s", port, url.QueryEscape(s.dir))
}

// Start returns once the server accepts connections.
func (s *Server) Start() error {
	return s.run("pg_ctl", "start", "--wait", "--log=log",
		"-o", fmt.Sprintf("-p 5432 -c listen_addresses= -c max_connections=300 -k '%s'", s.dir))
}

// Flush makes the server flush each commit to disk, as a production one does.
func (s *Server) Flush(t testing.TB) {
	t.Helper()
	require.NoError(t, execute(s.URL(), "ALTER SYSTEM SET fsync = on"))
	require.NoError(t, execute(s.URL(), "SELECT pg_reload_conf()"))
}

// Crash stops the server without a clean shutdown.
func (s *Server) Crash() error { return s.run("pg_ctl", "stop", "--wait", "--mode=immediate") }

func need(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, errMissing) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
}

func newServer() (*Server, error) {
	initdb, err := exec.LookPath("initdb")
	if err != nil {
		debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
		if len(debian) == 0 {
			return nil, errNoServer
		}
		initdb = debian[len(debian)-1]
	}
	dir, err := os.MkdirTemp("", "pgtest")
	if err != nil {
		return nil, err
	}
	s := &Server{bin: filepath.Dir(initdb), dir: dir}
	if os.Geteuid() == 0 {
		err = run(exec.Command("chown", "postgres", dir))
	}
	if err == nil {
		err = s.run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "data", "postgresql.auto.conf"), []byte("fsync = off\n"), 0o600)
	}
	if err == nil {
		err = s.Start()
	}
	if err != nil {
		s.remove()
		return nil, err
	}
	return s, nil
}

func (s *Server) remove() {
	_ = s.Crash() // it may be down already
	_ = os.RemoveAll(s.dir)
}

func (s *Server) run(program string, args ...string) error {
	return run(s.command(append([]string{filepath.Join(s.bin, program), "--pgdata=data"}, args...)...))
}

func (s *Server) command(args ...string) *exec.Cmd {
	if os.Geteuid() == 0 { // PostgreSQL and PgBouncer refuse to run as root
		args = append([]string{"runuser", "-u", "postgres", "--"}, args...)
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = s.dir
	return cmd
}

func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w\n%s", cmd, err, out)
	}
	return nil
}

func execute(connString, sql string) error {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, connString)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql)
	return err
}
