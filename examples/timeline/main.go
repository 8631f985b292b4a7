// Timeline draws what one slow run does to a fixed rate and to a fixed delay.
package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/scheduler/scheduler"
)

const (
	cell    = 20 * time.Millisecond // one column of the drawing
	columns = 56
	period  = 8 * cell
)

// A row draws the runs of one task.
type row struct {
	label string
	start time.Time
	runs  int
	cells []byte
}

func (r *row) column() int { return min(int(time.Since(r.start).Round(cell)/cell), columns) }

// work takes 3 cells, except for the second run, which takes 18.
func (r *row) work(context.Context) error {
	from, length := r.column(), 3*cell
	if r.runs++; r.runs == 2 {
		length = 18 * cell
	}
	time.Sleep(length)
	if to := r.column(); to-from >= 2 {
		copy(r.cells[from:], "["+strings.Repeat("=", to-from-2)+"]")
	}
	return nil
}

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	s, err := scheduler.New(4)
	if err != nil {
		return err
	}
	defer s.Close()

	var rows []*row
	addRow := func(label string) scheduler.Func {
		r := &row{label: label, start: time.Now(), cells: bytes.Repeat([]byte("."), columns)}
		rows = append(rows, r)
		return r.work
	}
	for _, policy := range []scheduler.MissedPolicy{scheduler.CatchUp, scheduler.Coalesce, scheduler.Skip} {
		if _, err := s.ScheduleAtFixedRate(0, period, addRow("fixed rate, "+policy.String()), scheduler.OnMissed(policy)); err != nil {
			return err
		}
	}
	if _, err := s.ScheduleWithFixedDelay(0, period, addRow("fixed delay")); err != nil {
		return err
	}

	time.Sleep(columns*cell - cell/2)
	if err := s.ShutdownWithin(5 * time.Second); err != nil { // after it, the rows are safe to read
		return err
	}

	slot := "|" + strings.Repeat(" ", int(period/cell)-1)
	fmt.Fprintf(out, "%-21s %s|\n", fmt.Sprint("slots, ", period, " apart"), strings.Repeat(slot, int(columns*cell/period)))
	for _, r := range rows {
		fmt.Fprintf(out, "%-21s %s\n", r.label, r.cells)
	}
	return nil
}
