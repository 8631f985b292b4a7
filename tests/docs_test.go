package tests

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// snippetScope declares what the manual's fragments take as given.
const snippetScope = `package manual

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/cron"
	"github.com/scheduler/scheduler/statuspage"
)

var (
	s      *scheduler.Scheduler
	err    error
	logger *slog.Logger
	mux    *http.ServeMux
	save   func(context.Context, string) error

	giveUp, sendReport, deliver, ping, backup scheduler.Func
)
`

// readFiles joins the files that match patterns, which start at the module's root.
func readFiles(t *testing.T, patterns ...string) string {
	var all strings.Builder
	for _, pattern := range patterns {
		names, err := filepath.Glob(filepath.Join("..", pattern))
		require.NoError(t, err)
		require.NotEmpty(t, names, pattern)
		for _, name := range names {
			text, err := os.ReadFile(name)
			require.NoError(t, err)
			all.Write(text)
		}
	}
	return strings.ReplaceAll(all.String(), "\r\n", "\n")
}

func vet(t *testing.T, source string) {
	name := filepath.Join(t.TempDir(), "snippet.go")
	require.NoError(t, os.WriteFile(name, []byte(source), 0o600))
	out, err := exec.CommandContext(t.Context(), "go", "vet", name).CombinedOutput()
	assert.NoError(t, err, "%s", out)
}

// asFunction wraps a fragment, and uses the variables that it declares.
func asFunction(t *testing.T, fragment string) string {
	literal, err := parser.ParseExpr("func() {\n" + fragment + "}")
	require.NoError(t, err, fragment)
	statements := literal.(*ast.FuncLit).Body.List
	if _, ok := statements[len(statements)-1].(*ast.ReturnStmt); ok { // nothing may follow it
		return "func _() error {\n" + fragment + "}\n"
	}
	for _, statement := range statements {
		if assign, ok := statement.(*ast.AssignStmt); ok && assign.Tok == token.DEFINE {
			for _, name := range assign.Lhs {
				fragment += fmt.Sprintf("_ = %s\n", name)
			}
		}
	}
	return "func _() error {\n" + strings.ReplaceAll(fragment, "_ = _\n", "") + "return nil\n}\n"
}

func TestEveryGoSnippetOfTheManualCompiles(t *testing.T) {
	// The recipes import other modules, so the tests of examples/recipes run them.
	manual := strings.Replace(readFiles(t, "README.md", "docs/*.md"), readFiles(t, "docs/recipes.md"), "", 1)
	fragments := snippetScope
	for _, match := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(manual, -1) {
		if snippet := match[1]; strings.HasPrefix(snippet, "package ") {
			vet(t, snippet)
		} else {
			fragments += asFunction(t, snippet)
		}
	}
	vet(t, fragments)
}

func TestEveryTestThatTheManualNamesExists(t *testing.T) {
	tests := regexp.MustCompile(`func Test\w+`).FindAllString(readFiles(t, "*_test.go", "*/*_test.go", "*/*/*_test.go"), -1)
	names := regexp.MustCompile(`\bTest[A-Z]\w+`).FindAllString(readFiles(t, "*.md", "docs/*.md"), -1)
	require.NotEmpty(t, names)
	for _, name := range names {
		assert.True(t, slices.Contains(tests, "func "+name), "%s does not exist", name)
	}
}
