package pgclaim

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
)

// releasedCommit is the release that wrote format version 1.
const releasedCommit = "31af3d5"

func command(t *testing.T, dir string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOWORK=off")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%v\n%s", args, out)
}

// buildReadmeProgram builds testdata/readme with the release and with the present code.
func buildReadmeProgram(t *testing.T) (released, present string) {
	if err := exec.Command("git", "cat-file", "-e", releasedCommit).Run(); err != nil && os.Getenv("CI") == "" {
		t.Skip("this test needs the repository's history")
	}
	dir := t.TempDir()
	released, present = filepath.Join(dir, "released.exe"), filepath.Join(dir, "present.exe")
	command(t, "../..", "git", "archive", "--output", filepath.Join(dir, "source.tar"), releasedCommit)
	command(t, dir, "tar", "-xf", "source.tar")
	module := filepath.Join(dir, "contrib", "pgclaim")
	require.NoError(t, os.CopyFS(filepath.Join(module, "testdata"), os.DirFS("testdata")))
	command(t, module, "go", "build", "-buildvcs=false", "-o", released, "./testdata/readme")
	command(t, ".", "go", "build", "-buildvcs=false", "-o", present, "./testdata/readme")
	return released, present
}

func TestReleasedReplicasWorkBesideNewOnes(t *testing.T) {
	// It is not parallel, since the builds would starve tests that keep a lease.
	released, present := buildReadmeProgram(t)
	db := newDatabase(t)
	f := startFleet(t, db.url, false)
	f.add(0, released)
	f.add(0, released)
	f.await("end", 20)

	// A deploy. With each mix, wait until both kinds have won slots again.
	bothKindsRun := func() {
		seen := len(f.events("end"))
		eventually(t, func() bool {
			ends := f.events("end")[seen:]
			return len(ends) >= 100 &&
				slices.ContainsFunc(ends, func(e event) bool { return e.replica < 2 }) &&
				slices.ContainsFunc(ends, func(e event) bool { return e.replica >= 2 })
		})
	}
	f.add(0, present)
	bothKindsRun()
	f.stop(0)
	f.add(0, present)
	bothKindsRun()
	f.stop(2, 3) // a rollback
	f.await("end", len(f.events("end"))+20)
	f.stop()
	f.assertEachSlotRanOnceAlone()
	assert.Empty(t, f.events("failure"))

	// A released replica that takes over a run of RunNow must not repeat the last slot.
	db.exec(`UPDATE scheduler_claims SET lease_until = NULL`)
	last := db.row().slot
	require.NoError(t, db.operator().Pause(t.Context(), "job"))
	require.NoError(t, db.operator().RunNow(t.Context(), "job"))
	r := db.replica(longLease)
	_, calls := r.schedule(scheduler.Every(10 * time.Millisecond))
	receive(t, calls)
	r.s.Close()
	f = startFleet(t, db.url, false)
	f.add(0, released)
	assert.Equal(t, last+1, f.await("end", 1)[0].slot)
}
