package main

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTimelineShowsHowEachScheduleRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, run(&out))
		assert.Equal(t, `
slots, 160ms apart    |       |       |       |       |       |       |       |
fixed rate, CatchUp   [=].....[================][=][=][=].....[=].....[=].....
fixed rate, Coalesce  [=].....[================][=]...[=].....[=].....[=].....
fixed rate, Skip      [=].....[================]......[=].....[=].....[=].....
fixed delay           [=]........[================]........[=]........[=].....
`, "\n"+out.String())
	})
}
