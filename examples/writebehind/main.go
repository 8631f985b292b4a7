// Writebehind saves rows in batches, and loses none when a save fails or the
// service stops. Here both happen: it stops at once, and its store is busy.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/scheduler/scheduler"
)

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	s, err := scheduler.New(4, scheduler.WithErrorHandler(func(_ context.Context, f scheduler.Failure) {
		fmt.Fprintf(out, "%v: attempt %d: %v\n", f.Task.Key(), f.Attempt, f.Err)
	}))
	if err != nil {
		return err
	}
	b, err := newBatcher(s, func(ctx context.Context, table string, rows []string) error {
		if run, _ := scheduler.RunInfo(ctx); run.Attempt < 3 {
			return errors.New("the store is busy")
		}
		fmt.Fprintf(out, "%s: saved %q\n", table, rows)
		return nil
	})
	if err != nil {
		return err
	}
	for _, row := range []string{"/", "/prices", "/signup"} {
		if err := b.add("visits", row); err != nil {
			return err
		}
	}

	fmt.Fprintln(out, "shutting down")
	err = s.ShutdownWithin(20 * time.Second)
	// A service would write these to a file, for its next start.
	fmt.Fprintln(out, "tables with unsaved rows:", len(b.unsaved()))
	return err
}
