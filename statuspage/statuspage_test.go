package statuspage_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io/fs"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/statuspage"
	"github.com/scheduler/scheduler/tests/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// bubble runs a test in virtual time, on a scheduler that logs no stall.
func bubble(t *testing.T, workers int, test func(*testing.T, site)) {
	testkit.Bubble(t, workers, func(t *testing.T, f *testkit.Fixture) { test(t, site{f.Scheduler, t}) },
		scheduler.WithLogger(slog.New(slog.DiscardHandler)))
}

// A site is a scheduler and its page.
type site struct {
	*scheduler.Scheduler
	t *testing.T
}

// request takes the names and values of headers in turn.
func (s site) request(method, target string, headers ...string) *httptest.ResponseRecorder {
	synctest.Wait()
	request := httptest.NewRequest(method, target, nil)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response := httptest.NewRecorder()
	statuspage.Handler(s.Scheduler).ServeHTTP(response, request)
	return response
}

func (s site) get(filter string, headers ...string) string {
	response := s.request(http.MethodGet, "/any/path?name="+url.QueryEscape(filter), headers...)
	require.Equal(s.t, http.StatusOK, response.Code, response.Body)
	return response.Body.String()
}

var markup = regexp.MustCompile(`(?s)<style.*?</style>|<script.*?</script>|<[^>]*>`)

// text returns the words that the page shows.
func (s site) text(filter string) string {
	return strings.Join(strings.Fields(markup.ReplaceAllString(s.get(filter), " ")), " ")
}

func (s site) json(filter string) string { return s.get(filter, "Accept", "application/json") }

type list struct {
	Total, Omitted int
	Tasks          []struct{ Name, Key, Trouble, LastError string }
}

func (s site) lists(filter string) (running, periodic list) {
	var document struct{ Running, Periodic list }
	require.NoError(s.t, json.Unmarshal([]byte(s.json(filter)), &document))
	return document.Running, document.Periodic
}

// names returns each task's name, and its mark if it has one.
func (l list) names() (names []string) {
	for _, task := range l.Tasks {
		names = append(names, strings.TrimSuffix(task.Name+":"+task.Trouble, ":"))
	}
	return names
}

func (s site) hourly(name string, first time.Duration, fn scheduler.Func) *scheduler.Task {
	return testkit.Must(s.ScheduleAtFixedRate(first, time.Hour, fn, scheduler.Name(name)))
}

// inTurn calls each function for one run, and the last for all that follow.
func inTurn(fns ...scheduler.Func) scheduler.Func {
	return func(ctx context.Context) error {
		fn := fns[0]
		if len(fns) > 1 {
			fns = fns[1:]
		}
		return fn(ctx)
	}
}

func TestPageAndJSONHoldTheSameFacts(t *testing.T) {
	bubble(t, 4, func(t *testing.T, s site) {
		s.hourly("backup", 0, inTurn(testkit.Sleeps(2500*time.Millisecond), testkit.Nop, testkit.Fail))
		testkit.Must(s.Schedule(2*time.Hour+50*time.Minute, inTurn(testkit.Fail, testkit.UntilCanceled), scheduler.Name("upload"),
			scheduler.Retry(func(int, error) (time.Duration, bool) { return time.Minute, true })))
		for range 1200 {
			testkit.Must(s.Schedule(24*time.Hour, testkit.Nop))
		}
		testkit.Must(s.Schedule(time.Hour, testkit.Nop)).Stop()
		testkit.Advance(2*time.Hour + 57*time.Minute)

		text := s.text("")
		for _, want := range []string{
			"Needs attention The workers keep up. 1 failing",
			"Workers in use 1 of 4 Lag 0 s Pending 1,201 Runs 4 Failures 2 Missed 0 Accepted 1,203 Rejected 0 Canceled 1",
			"Running now (1) oldest first upload attempt 2 6 min",
			"backup boom failing pending in 3 min 57 min ago 0 s 2 h ago 3 1",
		} {
			assert.Contains(t, text, want)
		}
		assert.Contains(t, s.get(""), `<progress value="1" max="4"`)
		assert.Contains(t, s.get(""), `title="`+time.Now().Add(3*time.Minute).Format("2006-01-02 15:04:05 MST")+`">in 3 min<`)

		at := func(ago time.Duration) string { return time.Now().Add(-ago).Format(time.RFC3339) }
		assert.JSONEq(t, fmt.Sprintf(`{
			"time": %q, "state": "running", "behind": false, "trouble": {"failing": 1},
			"stats": {"workers": 4, "running": 1, "pending": 1201, "lagSeconds": 0,
				"accepted": 1203, "rejected": 0, "canceled": 1, "runs": 4, "failures": 2, "missed": 0},
			"running": {"total": 1, "omitted": 0, "tasks": [
				{"name": "upload", "state": "running", "attempt": 2, "started": %q, "ageSeconds": 360, "runs": 0, "failures": 0}]},
			"periodic": {"total": 1, "omitted": 0, "tasks": [
				{"name": "backup", "state": "pending", "trouble": "failing", "attempt": 1, "next": %q, "runs": 3, "failures": 1,
					"lastStarted": %q, "lastError": "boom", "lastSuccess": %q}]}
		}`, at(0), at(6*time.Minute), at(-3*time.Minute), at(57*time.Minute), at(117*time.Minute)), s.json(""))
	})
}

func TestTroubleComesFirstAndThenWhatRunsNext(t *testing.T) {
	bubble(t, 3, func(t *testing.T, s site) {
		paused := s.hourly("paused", 0, testkit.Fail)
		s.hourly("later", 50*time.Minute, testkit.Nop)
		s.hourly("sooner", 40*time.Minute, testkit.Nop)
		s.hourly("long", 2*time.Second, testkit.UntilCanceled)
		testkit.Must(s.ScheduleWithFixedDelay(0, 3*time.Second, inTurn(testkit.Nop, testkit.UntilCanceled), scheduler.Name("delay")))
		s.hourly("starved", time.Minute, testkit.Nop)
		s.hourly("broken", 0, testkit.Fail)
		testkit.Must(s.ScheduleAtFixedRate(4*time.Second, time.Minute, testkit.UntilCanceled, scheduler.Name("rate")))
		testkit.Advance(time.Second)
		paused.Pause()

		testkit.Advance(time.Minute)
		_, periodic := s.lists("")
		assert.Equal(t, []string{"broken:failing", "delay", "rate", "long", "starved", "sooner", "later", "paused"}, periodic.names())

		testkit.Advance(9 * time.Second)
		running, periodic := s.lists("")
		assert.Equal(t, []string{"long", "delay:slow", "rate:stalled"}, running.names())
		assert.Equal(t, []string{"rate:stalled", "broken:failing", "starved:late", "delay:slow", "long", "sooner", "later", "paused"}, periodic.names())
		assert.Contains(t, s.text(""), "Falling behind A due task has waited 10 s for a worker. 1 failing 1 late 1 slow 1 stalled")
		assert.Contains(t, s.text(""), "rate stalled running 66 s 6 s ago")
	})
}

func nap(ctx context.Context) error { return testkit.Sleeps(time.Minute)(ctx) }

func TestEachStageOfLifeHasItsHeadline(t *testing.T) {
	bubble(t, math.MaxInt, func(t *testing.T, s site) {
		check := func(state string, phrases ...string) {
			t.Helper()
			assert.Contains(t, s.json(""), `"state":"`+state+`","behind"`)
			for _, phrase := range phrases {
				assert.Contains(t, s.text(""), phrase)
			}
		}
		check("running", "No tasks yet", "0 with no limit", "Nothing is running.", "No periodic task is scheduled.")
		assert.Contains(t, s.json(""), `"tasks":[]`)

		testkit.Must(s.Schedule(time.Second, nap))
		check("running", "Keeping up Idle")
		testkit.Advance(2 * time.Second)
		check("running", "Keeping up Workers in use 1", "statuspage_test.nap")
		go func() { assert.NoError(t, s.Shutdown(t.Context())) }()
		check("draining", "Shutting down")
		<-s.Done()
		check("terminated", "Terminated", "Nothing is running.")
	})
}

func TestLongListsAreCutAndTheFilterReachesTheRest(t *testing.T) {
	bubble(t, 300, func(t *testing.T, s site) {
		for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(1500) {
			s.hourly(fmt.Sprint("Probe ", i), time.Duration(i)*time.Second, testkit.UntilCanceled)
		}
		s.hourly("broken", 0, testkit.Fail)
		testkit.Advance(249 * time.Second)

		running, periodic := s.lists("")
		assert.Equal(t, []int{250, 30, 220}, []int{running.Total, len(running.Tasks), running.Omitted})
		assert.Equal(t, []int{1501, 200, 1301}, []int{periodic.Total, len(periodic.Tasks), periodic.Omitted})
		soonest := []string{"broken:failing"}
		for i := range 199 {
			soonest = append(soonest, fmt.Sprint("Probe ", i))
		}
		assert.Equal(t, soonest[1:31], running.names())
		assert.Equal(t, soonest, periodic.names())
		assert.Regexp(t, ` 220 more not shown.* 1,301 more not shown`, s.text(""))

		running, periodic = s.lists(" pROBE 1499\t")
		assert.Empty(t, running.Tasks)
		assert.Equal(t, []string{"Probe 1499"}, periodic.names())
		assert.Zero(t, periodic.Omitted)
		assert.Regexp(t, `1 failing.*No running task matches “zebra”.*No periodic task matches “zebra”`, s.text("zebra"))
		assert.Contains(t, s.get("zebra"), `name="name" value="zebra"`)
	})
}

func TestNamesAndErrorsStayText(t *testing.T) {
	bubble(t, 2, func(t *testing.T, s site) {
		const hostile = `"></script><img src=x onerror='alert(1)'>{{.}}`
		returns := func(err error) scheduler.Func { return func(context.Context) error { return err } }
		s.hourly(hostile, 0, inTurn(returns(errors.New(hostile)), testkit.UntilCanceled))
		s.hourly("long\xff", 0, returns(errors.New("x"+strings.Repeat("é", 1<<20))))
		s.hourly("nil", 0, returns((*fs.PathError)(nil)))
		testkit.Must(s.ScheduleOn(oddTrigger{time.Now().Add(2 * time.Hour).In(time.FixedZone(hostile, 0))}, testkit.Nop))
		testkit.Must(s.ScheduleOn(oddTrigger{time.Date(12000, 1, 1, 0, 0, 0, 0, time.UTC)}, testkit.Nop))
		testkit.Advance(time.Hour)

		for _, filter := range []string{"", hostile, hostile + "no match"} {
			page := s.get(filter)
			assert.Contains(t, page, "&lt;img src=x")
			assert.NotContains(t, page, "<img")
			assert.True(t, utf8.ValidString(page))
		}
		_, periodic := s.lists("")
		assert.Equal(t, []string{hostile + ":failing", "long\uFFFD:failing", "nil:failing"}, periodic.names()[:3])
		assert.Equal(t, hostile, periodic.Tasks[0].LastError)
		assert.Equal(t, "x"+strings.Repeat("é", 249)+"…", periodic.Tasks[1].LastError)
		assert.Equal(t, "<nil>", periodic.Tasks[2].LastError)
	})
}

type oddTrigger struct{ slot time.Time }

func (o oddTrigger) Next(after time.Time) time.Time {
	if after.Before(o.slot) {
		return o.slot
	}
	return time.Time{}
}

type (
	stringer string
	token    string
	session  struct{ user, token string }
)

func (s stringer) String() string { return string(s) }

func (token) LogValue() slog.Value { return slog.StringValue("redacted") }

func (s session) LogValue() slog.Value {
	return slog.GroupValue(slog.String("user", s.user), slog.Any("token", token(s.token)))
}

func TestAKeyShowsOnlyWhatItWouldLog(t *testing.T) {
	for key, want := range map[any]string{
		"secret":                   "",
		stringer("secret"):         "",
		token("secret"):            "redacted",
		session{"<ann>", "secret"}: "user=<ann> token=redacted",
	} {
		bubble(t, 1, func(t *testing.T, s site) {
			keyed := testkit.Must(scheduler.NewKeyed(s.Scheduler, func(ctx context.Context, _ any) error { return testkit.UntilCanceled(ctx) }))
			require.NoError(t, keyed.Set(key, 0))
			running, _ := s.lists("")
			require.Len(t, running.Tasks, 1)
			assert.Equal(t, want, running.Tasks[0].Key)
			assert.Contains(t, s.text(""), html.EscapeString(want))
			assert.NotContains(t, s.get("")+s.json(""), "secret")
		})
	}
}

func TestOnlyGETAndHEADAreServed(t *testing.T) {
	bubble(t, 1, func(t *testing.T, s site) {
		get, head := s.request(http.MethodGet, "/"), s.request(http.MethodHead, "/")
		assert.Equal(t, http.StatusOK, head.Code)
		assert.Empty(t, head.Body.String())
		assert.Equal(t, fmt.Sprint(get.Body.Len()), head.Header().Get("Content-Length"))
		assert.Equal(t, "no-store", get.Header().Get("Cache-Control"))

		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete} {
			response := s.request(method, "/")
			assert.Equal(t, http.StatusMethodNotAllowed, response.Code)
			assert.Equal(t, "GET, HEAD", response.Header().Get("Allow"))
		}
	})
}

func TestAcceptChoosesTheForm(t *testing.T) {
	const asHTML, asJSON = "text/html; charset=utf-8", "application/json"
	bubble(t, 1, func(t *testing.T, s site) {
		for accept, want := range map[string]string{
			"":    asHTML,
			"*/*": asHTML,
			"text/html,application/xhtml+xml,*/*;q=0.8": asHTML,
			"text/html, application/json;q=0.9":         asHTML,
			"application/json;q=0":                      asHTML,
			"application/json":                          asJSON,
			" Application/JSON ; charset=utf-8":         asJSON,
			"application/json, text/plain, */*":         asJSON,
			"text/html;q=0.5, application/json":         asJSON,
		} {
			assert.Equal(t, want, s.request(http.MethodGet, "/", "Accept", accept).Header().Get("Content-Type"), accept)
		}
	})
}

func TestThePageIsSelfContained(t *testing.T) {
	bubble(t, 1, func(t *testing.T, s site) {
		response := s.request(http.MethodGet, "/a/b/")
		page, policy := response.Body.String(), response.Header().Get("Content-Security-Policy")
		assert.Equal(t, []string{`href="data:,"`}, regexp.MustCompile(`\b(href|src|action)="[^"]*"|url\(|@import`).FindAllString(page, -1))
		assert.Contains(t, policy, "default-src 'none'")
		for _, element := range []string{"style", "script"} {
			nonce := regexp.MustCompile(`<` + element + ` nonce="(\w+)">`).FindStringSubmatch(page)
			require.NotNil(t, nonce)
			assert.Contains(t, policy, element+"-src 'nonce-"+nonce[1]+"'")
		}

		part := strings.TrimSpace(s.get("", "Statuspage-Refresh", "1"))
		assert.Regexp(t, `(?s)^<main id="live">.*</main>$`, part)
		assert.Contains(t, page, part)
	})
	_, pattern := http.DefaultServeMux.Handler(httptest.NewRequest(http.MethodGet, "/debug/scheduler", nil))
	assert.Empty(t, pattern)
}

func TestANilSchedulerIsRefusedAtOnce(t *testing.T) {
	assert.PanicsWithValue(t, "statuspage: the scheduler is nil", func() { statuspage.Handler(nil) })
}

func TestTasksMayComeAndGoDuringARequest(t *testing.T) {
	s := testkit.NewFixture(t, 4).Scheduler
	testkit.Must(s.ScheduleWithFixedDelay(0, time.Microsecond, func(context.Context) error {
		_, err := s.ScheduleAtFixedRate(0, time.Microsecond, testkit.Nop, scheduler.MaxRuns(3))
		return err
	}))
	handler := statuspage.Handler(s)
	for range 300 {
		request, response := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		request.Header.Set("Accept", "application/json")
		handler.ServeHTTP(response, request)
		require.Equal(t, http.StatusOK, response.Code)
		require.NotRegexp(t, `"state":"(succeeded|canceled)"|Seconds":-`, response.Body.String())
	}
}
