package recipes

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/scheduler/scheduler/tests/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// squeezed returns a file's text with one space for each stretch of blank space,
// and without the checks of err, which the page leaves out.
func squeezed(name string) string {
	text := strings.ReplaceAll(string(testkit.Must(os.ReadFile(name))), "require.NoError(t, err)", "")
	return strings.Join(strings.Fields(text), " ")
}

func TestEverySnippetOfThePageIsInATest(t *testing.T) {
	var tests strings.Builder
	for _, name := range testkit.Must(filepath.Glob("*_test.go")) {
		tests.WriteString(squeezed(name))
	}
	snippets := regexp.MustCompile("```go (.*?) ```").FindAllStringSubmatch(squeezed("../../docs/recipes.md"), -1)
	require.NotEmpty(t, snippets)
	for _, snippet := range snippets {
		found := strings.Contains(tests.String(), snippet[1])
		assert.True(t, found, "no test has this snippet: %s", snippet[1])
	}
}
