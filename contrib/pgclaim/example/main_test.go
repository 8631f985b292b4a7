package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler/contrib/pgclaim/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestExampleSendsEachSlotOnce(t *testing.T) {
	t.Setenv("DATABASE_URL", pgtest.URL(t))
	out, err := os.Create(t.TempDir() + "/stdout")
	require.NoError(t, err)
	defer out.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = out

	main()

	text, err := os.ReadFile(out.Name())
	require.NoError(t, err)
	require.Regexp(t, `^(\d\d:\d\d:\d\d invoices sent by replica [abc]\n){3}$`, string(text))
	var slots []string
	for line := range strings.Lines(string(text)) {
		slots = append(slots, strings.Fields(line)[0])
	}
	assert.Len(t, slices.Compact(slots), 3)
}
