package main

import (
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachAttemptIsLoggedAndLabeled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, run(&out))
		assert.Equal(t, `
level=INFO msg=ran task=reindex attempt=1 late=0s took=50ms error="index is locked"
level=INFO msg=ran task=reindex attempt=2 late=0s took=50ms error=<nil>
level=INFO msg="the run had a pprof label" task=reindex
`, "\n"+regexp.MustCompile(`time=\S+ `).ReplaceAllString(out.String(), ""))
	})
}
