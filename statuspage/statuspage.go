// Package statuspage serves a page that shows whether a scheduler is keeping up,
// what is running, what runs next and what is failing.
//
//	mux.Handle("/debug/scheduler", statuspage.Handler(s))
//
// The page shows the names and errors of tasks to whoever can reach it, so mount
// it behind the service's own authentication, as with net/http/pprof. It shows
// the key of a [scheduler.Keyed] task only if the key is a [log/slog.LogValuer].
//
// Tasks in trouble come first, each with one of these marks:
//
//   - stalled: a run has held back its task's next slot for 5 seconds.
//   - failing: the last attempt failed, and the task is not paused.
//   - late: the task has been due for 5 seconds, and has not started.
//   - slow: a run has taken a minute, and ten times as long as the one before.
//
// A task that has ended is not listed. A pending one-shot is only counted.
package statuspage

import (
	"bytes"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"html/template"
	"mime"
	"net/http"
	"strconv"
	"strings"

	"github.com/scheduler/scheduler"
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"count": formatCount,
	"exact": formatExact,
	"span":  formatSpan,
	"when":  formatWhen,
}).Parse(pageSource))

// Handler returns a read-only page about s, for GET and HEAD under any path. It
// registers no route, and the page loads nothing from elsewhere.
//
// The query parameter name keeps the tasks whose name contains it, in any letter
// case. The lists are cut to 30 runs and 200 periodic tasks. A request whose Accept
// header prefers application/json gets the same facts as JSON, with durations in
// seconds.
//
// Handler panics if s is nil.
func Handler(s *scheduler.Scheduler) http.Handler {
	if s == nil {
		panic("statuspage: the scheduler is nil")
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			header.Set("Allow", "GET, HEAD")
			http.Error(w, "the status page is read-only: use GET or HEAD", http.StatusMethodNotAllowed)
			return
		}
		var body bytes.Buffer
		if err := render(&body, header, r, takeSnapshot(s, r.URL.Query().Get("name"))); err != nil {
			http.Error(w, "statuspage: "+err.Error(), http.StatusInternalServerError)
			return
		}
		header.Set("Cache-Control", "no-store")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Content-Length", strconv.Itoa(body.Len()))
		header.Add("Vary", "Accept")
		if r.Method == http.MethodGet {
			_, _ = body.WriteTo(w) // it fails only if the client has gone
		}
	})
}

// render writes the snapshot in the form that r asks for.
func render(body *bytes.Buffer, header http.Header, r *http.Request, status snapshot) error {
	if quality(r, "application/json") > quality(r, "text/html") {
		header.Set("Content-Type", "application/json")
		return json.NewEncoder(body).Encode(status)
	}
	nonce := rand.Text()
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Content-Security-Policy", "default-src 'none'; img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'; "+
		"style-src 'nonce-"+nonce+"'; script-src 'nonce-"+nonce+"'")
	if r.Header.Get("Statuspage-Refresh") != "" { // the page's script asks only for the part that changes
		return page.ExecuteTemplate(body, "live", status)
	}
	return page.Execute(body, struct {
		Nonce  string
		Status snapshot
	}{nonce, status})
}

// quality returns the weight that r's Accept header gives to a media type by
// name, or 0.
func quality(r *http.Request, mediaType string) float64 {
	for item := range strings.SplitSeq(strings.Join(r.Header.Values("Accept"), ","), ",") {
		if name, params, _ := mime.ParseMediaType(item); name == mediaType {
			if q, err := strconv.ParseFloat(params["q"], 64); err == nil {
				return q
			}
			return 1
		}
	}
	return 0
}
