package cron_test

import (
	"fmt"
	"log"
	"time"

	"github.com/scheduler/scheduler/cron"
)

// Berlin skips 02:00 to 03:00 on 29 March 2026, and the run is not lost.
func ExampleParse() {
	nightly, err := cron.Parse("CRON_TZ=Europe/Berlin 30 2 * * *", nil)
	if err != nil {
		log.Fatal(err)
	}
	slot := time.Date(2026, time.March, 28, 0, 0, 0, 0, time.UTC)
	for range 3 {
		slot = nightly.Next(slot)
		fmt.Println(slot.Format("Mon Jan 2 15:04 MST"))
	}
	// Output:
	// Sat Mar 28 02:30 CET
	// Sun Mar 29 03:30 CEST
	// Mon Mar 30 02:30 CEST
}
