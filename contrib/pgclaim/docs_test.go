package pgclaim

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readFiles(t *testing.T, pattern string) string {
	names, err := filepath.Glob(pattern)
	require.NoError(t, err)
	require.NotEmpty(t, names)
	var all strings.Builder
	for _, name := range names {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		all.Write(text)
	}
	return strings.ReplaceAll(all.String(), "\r\n", "\n")
}

func TestReadmeSnippetsAreInTheExamples(t *testing.T) {
	examples := strings.ReplaceAll(readFiles(t, "example_test.go"), "\n\t", "\n")
	snippets := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(readFiles(t, "README.md"), -1)
	require.NotEmpty(t, snippets)
	for _, snippet := range snippets {
		assert.Contains(t, examples, snippet[1])
	}
}

func TestEveryTestThatTheReadmeNamesExists(t *testing.T) {
	tests := regexp.MustCompile(`func Test\w+`).FindAllString(readFiles(t, "*_test.go"), -1)
	names := regexp.MustCompile(`\bTest[A-Z]\w+`).FindAllString(readFiles(t, "README.md"), -1)
	require.NotEmpty(t, names)
	for _, name := range names {
		assert.Contains(t, tests, "func "+name)
	}
}

func TestDocumentedSchemaIsWhatIsCreated(t *testing.T) {
	sql := table(defaultTable).in(createSQL + "\n" + upgradeSQL)
	assert.Contains(t, readFiles(t, "SCHEMA.md"), sql)
	assert.Contains(t, sql, schemaVersion1)
}
