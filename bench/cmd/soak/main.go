// Command soak runs a mixed load with faults, and then overloads a scheduler. It
// fails if the books do not balance, or if memory, goroutines or descriptors grow.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"
)

type config struct {
	duration, overload time.Duration
	pending, rate      int
	seed               uint64
}

func main() {
	log.SetFlags(0)
	var c config
	flag.DurationVar(&c.duration, "duration", time.Minute, "how long the mixed load runs")
	flag.DurationVar(&c.overload, "overload", 10*time.Second, "how long the overload runs")
	flag.IntVar(&c.pending, "pending", 200_000, "far-off tasks kept pending throughout")
	flag.IntVar(&c.rate, "rate", 5000, "scenarios begun each second, at most")
	flag.Uint64Var(&c.seed, "seed", 1, "seed for the choice of scenarios")
	flag.Parse()
	if err := c.run(os.Stdout); err != nil {
		log.Fatal("FAIL: ", err)
	}
	fmt.Println("PASS")
}

func (c config) run(out io.Writer) error {
	if c.duration < time.Second || c.overload < time.Second || c.pending < 1 || c.rate < 1 {
		return errors.New("-duration and -overload must be at least 1s, and -pending and -rate at least 1")
	}
	if err := c.mixed(out); err != nil {
		return fmt.Errorf("mixed load: %w", err)
	}
	if err := c.overloaded(out); err != nil {
		return fmt.Errorf("overload: %w", err)
	}
	return nil
}
