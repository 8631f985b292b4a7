package statuspage

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/scheduler/scheduler"
)

const (
	// The list of runs is the shorter, since it stands above the failing tasks.
	maxRunning, maxPeriodic = 30, 200

	// patience is how long a due run may wait before the page calls it trouble.
	patience = 5 * time.Second
)

// A snapshot holds every fact on the page. It is also the JSON document.
type snapshot struct {
	Time   time.Time `json:"time"`
	State  string    `json:"state"` // running, draining or terminated
	Behind bool      `json:"behind"`
	Filter string    `json:"filter,omitempty"`
	Stats  stats     `json:"stats"`

	// Trouble counts the periodic tasks with each mark, whatever the filter.
	Trouble  map[trouble]uint64 `json:"trouble"`
	Running  list               `json:"running"`
	Periodic list               `json:"periodic"`
}

type stats struct {
	Workers  uint64  `json:"workers"`
	Running  uint64  `json:"running"`
	Pending  uint64  `json:"pending"`
	Lag      seconds `json:"lagSeconds"`
	Accepted uint64  `json:"accepted"`
	Rejected uint64  `json:"rejected"`
	Canceled uint64  `json:"canceled"`
	Runs     uint64  `json:"runs"`
	Failures uint64  `json:"failures"`
	Missed   uint64  `json:"missed"`
}

// Elastic reports whether the limit on workers is too high to mean anything.
func (s stats) Elastic() bool { return s.Workers >= math.MaxInt32 }

type list struct {
	Total   uint64 `json:"total"`   // before the filter
	Omitted uint64 `json:"omitted"` // matched the filter, but did not fit
	Tasks   []row  `json:"tasks"`
}

type row struct {
	Name         string    `json:"name"`
	Key          string    `json:"key,omitempty"`
	State        string    `json:"state"`
	Trouble      trouble   `json:"trouble,omitempty"`
	Attempt      int       `json:"attempt"`
	Started      time.Time `json:"started,omitzero"`
	Age          seconds   `json:"ageSeconds,omitempty"`
	Next         time.Time `json:"next,omitzero"`
	Runs         uint64    `json:"runs"`
	Failures     uint64    `json:"failures"`
	LastStarted  time.Time `json:"lastStarted,omitzero"`
	LastDuration seconds   `json:"lastDurationSeconds,omitempty"`
	LastError    string    `json:"lastError,omitempty"`
	LastSuccess  time.Time `json:"lastSuccess,omitzero"`
}

// A trouble is one of the marks that the package comment defines, or empty.
type trouble string

const (
	stalled trouble = "stalled"
	failing trouble = "failing"
	late    trouble = "late"
	slow    trouble = "slow"
)

var worstFirst = []trouble{stalled, failing, late, slow, ""}

func diagnose(info *scheduler.TaskInfo, now time.Time) trouble {
	running, age := !info.Started.IsZero(), now.Sub(info.Started)
	overdue := !info.Next.IsZero() && now.Sub(info.Next) >= patience
	switch {
	case running && overdue && age >= patience:
		return stalled
	case info.State == scheduler.Paused:
		return ""
	case info.LastErr != nil:
		return failing
	case !running && overdue:
		return late
	case running && info.Runs > 0 && age >= time.Minute && age/10 >= info.LastDuration:
		return slow
	}
	return ""
}

// An entry is a task as it was read, before the work of making a row of it.
type entry struct {
	scheduler.TaskInfo
	task    *scheduler.Task
	trouble trouble
	place   int // in the scheduler's own list
}

func takeSnapshot(s *scheduler.Scheduler, filter string) snapshot {
	st := s.Stats()
	status := snapshot{
		Time:   time.Now(),
		State:  lifeStage(s),
		Behind: st.Lag >= time.Second,
		Filter: strings.TrimSpace(filter),
		Stats: stats{
			uint64(st.Workers), uint64(st.Running), uint64(st.Pending), seconds(st.Lag.Seconds()),
			st.Accepted, st.Rejected, st.Canceled, st.Runs, st.Failures, st.Missed,
		},
		Trouble: map[trouble]uint64{},
	}
	running := shortlist{limit: maxRunning, order: byPlace, filter: strings.ToLower(status.Filter)}
	for e := range read(s.RunningTasks(), status.Time, scheduler.Running) {
		running.offer(e)
	}
	periodic := shortlist{limit: maxPeriodic, order: byUrgency, filter: running.filter}
	for e := range read(s.PeriodicTasks(), status.Time, scheduler.Running, scheduler.Pending, scheduler.Paused) {
		if e.trouble != "" {
			status.Trouble[e.trouble]++
		}
		periodic.offer(e)
	}
	status.Running, status.Periodic = running.list(status.Time), periodic.list(status.Time)
	return status
}

func lifeStage(s *scheduler.Scheduler) string {
	select {
	case <-s.Done():
		return "terminated"
	default:
	}
	if s.IsShutdown() {
		return "draining"
	}
	return "running"
}

// read leaves out the tasks that have left the given states since they were listed.
func read(tasks []*scheduler.Task, now time.Time, states ...scheduler.State) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for i, task := range tasks {
			info := task.Info()
			if slices.Contains(states, info.State) && !yield(entry{info, task, diagnose(&info, now), i}) {
				return
			}
		}
	}
}

func byPlace(a, b entry) int { return cmp.Compare(a.place, b.place) }

// byUrgency puts trouble first, in an order that holds still while it is read,
// and then what runs next.
func byUrgency(a, b entry) int {
	if a.trouble != "" || b.trouble != "" {
		return cmp.Or(cmp.Compare(slices.Index(worstFirst, a.trouble), slices.Index(worstFirst, b.trouble)), byPlace(a, b))
	}
	return cmp.Or(cmp.Compare(a.turn(), b.turn()), a.Next.Compare(b.Next), byPlace(a, b))
}

// turn orders the running tasks before those that wait for a time, and those
// before the ones that have no time to wait for.
func (e *entry) turn() int {
	switch {
	case e.State == scheduler.Running:
		return 0
	case e.State == scheduler.Pending && !e.Next.IsZero():
		return 1
	}
	return 2
}

// A shortlist finds the first entries, in some order, that match a filter. It holds
// few at a time, because a request's garbage brings on collections that delay runs.
type shortlist struct {
	limit  int
	order  func(a, b entry) int
	filter string // in lower case

	kept           []entry
	total, omitted uint64
}

func (l *shortlist) offer(e entry) {
	l.total++
	switch {
	case l.filter != "" && !strings.Contains(strings.ToLower(e.Name), l.filter):
	case l.omitted > 0 && l.order(e, l.kept[l.limit-1]) > 0: // it is behind the last one that a trim has kept
		l.omitted++
	default:
		if l.kept = append(l.kept, e); len(l.kept) == 2*l.limit {
			l.trim()
		}
	}
}

func (l *shortlist) trim() {
	slices.SortFunc(l.kept, l.order)
	if excess := len(l.kept) - l.limit; excess > 0 {
		l.kept, l.omitted = l.kept[:l.limit], l.omitted+uint64(excess)
	}
}

func (l *shortlist) list(now time.Time) list {
	l.trim()
	rows := make([]row, len(l.kept))
	for i := range rows {
		rows[i] = l.kept[i].row(now)
	}
	return list{l.total, l.omitted, rows}
}

func (e *entry) row(now time.Time) row {
	r := row{
		Name:         clip(e.Name),
		Key:          clip(formatKey(e.task.Key())),
		State:        strings.ToLower(e.State.String()),
		Trouble:      e.trouble,
		Attempt:      e.Attempt,
		Started:      e.Started,
		Runs:         uint64(e.Runs),
		Failures:     uint64(e.Failures),
		LastStarted:  e.LastStarted,
		LastDuration: seconds(e.LastDuration.Seconds()),
		LastSuccess:  e.LastSuccess,
	}
	if e.Next.Year() <= 9999 { // JSON has no form for a later time
		r.Next = e.Next
	}
	if !e.Started.IsZero() {
		r.Age = seconds(max(now.Sub(e.Started), 0).Seconds()) // it may have started during the request
	}
	if e.LastErr != nil {
		r.LastError = clip(fmt.Sprint(e.LastErr)) // Sprint survives an Error method that panics
	}
	return r
}
