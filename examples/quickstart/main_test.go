package main

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTourShowsEachStepAtItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, run(t.Context(), &out))
		assert.Equal(t, `
   0 ms  decorator    prints "runs" whenever a task starts
   0 ms  one-shot     is due in 100 ms, and works for 40 ms
 100 ms  one-shot     runs
 140 ms  fixed rate   starts every 100 ms
 140 ms  fixed rate   runs
 240 ms  fixed rate   runs
 340 ms  fixed rate   runs
 380 ms  fixed delay  rests for 100 ms after each run
 380 ms  fixed delay  runs
 520 ms  fixed delay  runs
 660 ms  fixed delay  runs
 800 ms  future       runs
 800 ms  future       gives 42
 800 ms  cancel       leaves a task that was due in an hour Canceled
 800 ms  shutdown     waits for a last task
 900 ms  last task    runs
 940 ms  shutdown     is complete: 6 tasks, 9 runs, 1 canceled
`, "\n"+out.String())
	})
}
