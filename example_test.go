package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/scheduler/scheduler"
)

// The other examples leave out the checks for errors that cannot occur in them.
func Example() {
	s, err := scheduler.New(4)
	if err != nil {
		log.Fatal(err)
	}
	_, err = s.Schedule(10*time.Millisecond, func(context.Context) error {
		fmt.Println("hello, a little later")
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := s.Shutdown(context.Background()); err != nil { // waits for the task
		log.Fatal(err)
	}
	// Output: hello, a little later
}

func ExampleScheduler_Submit() {
	s, _ := scheduler.New(4)
	defer s.Close()

	task, _ := s.Submit(func(context.Context) error {
		fmt.Println("working")
		return nil
	})
	err := task.Wait(context.Background())
	fmt.Println(task.State(), err)
	// Output:
	// working
	// Succeeded <nil>
}

func ExampleScheduler_Schedule() {
	s, _ := scheduler.New(4)
	defer s.Close()

	start := time.Now()
	task, _ := s.Schedule(5*time.Millisecond, func(context.Context) error {
		fmt.Println("early:", time.Since(start) < 5*time.Millisecond)
		return nil
	})
	<-task.Done()
	// Output: early: false
}

// The slots of a fixed rate do not drift, however long the runs take.
func ExampleScheduler_ScheduleAtFixedRate() {
	s, _ := scheduler.New(4)
	defer s.Close()

	var slots []time.Time
	task, _ := s.ScheduleAtFixedRate(0, 5*time.Millisecond, func(ctx context.Context) error {
		run, _ := scheduler.RunInfo(ctx)
		slots = append(slots, run.Scheduled) // runs never overlap, so no lock is needed
		time.Sleep(2 * time.Millisecond)
		return nil
	}, scheduler.MaxRuns(3))
	<-task.Done()

	for _, slot := range slots {
		fmt.Println(slot.Sub(slots[0]).Round(time.Millisecond))
	}
	// Output:
	// 0s
	// 5ms
	// 10ms
}

// A poll that rests between runs, and ends itself with ErrFinished.
func ExampleScheduler_ScheduleWithFixedDelay() {
	s, _ := scheduler.New(4)
	defer s.Close()

	progress := 0
	task, _ := s.ScheduleWithFixedDelay(0, time.Millisecond, func(context.Context) error {
		progress += 50
		fmt.Printf("export: %d%%\n", progress)
		if progress == 100 {
			return scheduler.ErrFinished
		}
		return nil
	})
	<-task.Done()
	fmt.Println(task.State())
	// Output:
	// export: 50%
	// export: 100%
	// Succeeded
}

func ExampleCall() {
	s, _ := scheduler.New(4)
	defer s.Close()

	future, _ := scheduler.Call(s, time.Millisecond, func(context.Context) (int, error) {
		return 6 * 7, nil
	})
	fmt.Println(future.Get(context.Background()))
	// Output: 42 <nil>
}

func ExampleInvokeAll() {
	s, _ := scheduler.New(4)
	defer s.Close()

	ctx := context.Background()
	futures, _ := scheduler.InvokeAll(ctx, s,
		func(context.Context) (int, error) { return 12, nil },
		func(context.Context) (int, error) { return 0, errors.New("out of stock") },
	)
	for _, future := range futures {
		fmt.Println(future.Get(ctx))
	}
	// Output:
	// 12 <nil>
	// 0 out of stock
}

func ExampleInvokeAny() {
	s, _ := scheduler.New(4)
	defer s.Close()

	stuck := func(ctx context.Context) (string, error) {
		<-ctx.Done() // ends once the other has answered
		return "", ctx.Err()
	}
	healthy := func(context.Context) (string, error) { return "mirror 2", nil }
	fmt.Println(scheduler.InvokeAny(context.Background(), s, stuck, healthy))
	// Output: mirror 2 <nil>
}

// By default, pending one-shots still run and periodic tasks are canceled.
func ExampleScheduler_Shutdown() {
	s, _ := scheduler.New(4)
	defer s.Close() // cancels what is left if Shutdown gives up

	work := func(context.Context) error { return nil }
	once, _ := s.Schedule(5*time.Millisecond, work)
	hourly, _ := s.ScheduleAtFixedRate(0, time.Hour, work)

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	fmt.Println(s.Shutdown(ctx))
	fmt.Println(once.State(), hourly.State())

	_, err := s.Submit(work)
	fmt.Println(err)
	// Output:
	// <nil>
	// Succeeded Canceled
	// scheduler: shut down
}

func ExampleScheduler_ShutdownNow() {
	s, _ := scheduler.New(4)

	work := func(context.Context) error { return nil }
	_, _ = s.Schedule(2*time.Hour, work, scheduler.Name("backup"))
	_, _ = s.Schedule(time.Hour, work, scheduler.Name("reminder"))

	for _, task := range s.ShutdownNow() {
		fmt.Println(task.Name(), task.State())
	}
	<-s.Done()
	// Output:
	// reminder Canceled
	// backup Canceled
}

func ExampleScheduler_Stats() {
	s, _ := scheduler.New(4)
	defer s.Close()

	work := func(context.Context) error { return nil }
	_, _ = s.Schedule(time.Hour, work)
	task, _ := s.Submit(work)
	<-task.Done()

	stats := s.Stats()
	fmt.Println("accepted:", stats.Accepted, "runs:", stats.Runs, "pending:", stats.Pending)
	// Output: accepted: 2 runs: 1 pending: 1
}

func ExampleScheduler_Tasks() {
	s, _ := scheduler.New(4)
	defer s.Close()

	work := func(context.Context) error { return nil }
	_, _ = s.Schedule(24*time.Hour, work, scheduler.Name("backup"))
	_, _ = s.Schedule(time.Hour, work, scheduler.Name("reminder"))

	for _, task := range s.Tasks() {
		fmt.Println(task.Name(), task.State(), task.Delay().Round(time.Hour))
	}
	// Output:
	// reminder Pending 1h0m0s
	// backup Pending 24h0m0s
}

func ExampleScheduler_SetWorkers() {
	s, _ := scheduler.New(1)
	defer s.Close()

	_, _ = s.Submit(func(ctx context.Context) error {
		<-ctx.Done() // keeps the only worker
		return nil
	})
	task, _ := s.Submit(func(context.Context) error {
		fmt.Println("running on the second worker")
		return nil
	})
	_ = s.SetWorkers(2)
	<-task.Done()
	// Output: running on the second worker
}

func ExampleTask_Stop() {
	s, _ := scheduler.New(4)
	defer s.Close()

	timeout, _ := s.Schedule(time.Hour, func(context.Context) error {
		fmt.Println("no reply")
		return nil
	})
	if timeout.Stop() {
		fmt.Println("the function never ran, and never will")
	}
	fmt.Println(timeout.Err())
	// Output:
	// the function never ran, and never will
	// scheduler: task canceled
}

func ExampleTask_Cancel() {
	s, _ := scheduler.New(4)
	defer s.Close()

	started := make(chan struct{})
	task, _ := s.Submit(func(ctx context.Context) error {
		close(started)
		<-ctx.Done()
		fmt.Println("interrupted:", context.Cause(ctx))
		return ctx.Err()
	})
	<-started
	task.Cancel()
	<-task.Done()
	fmt.Println(task.State())
	// Output:
	// interrupted: scheduler: task canceled
	// Canceled
}

func ExampleTask_Reset() {
	s, _ := scheduler.New(4)
	defer s.Close()

	lease, _ := s.Schedule(time.Hour, func(context.Context) error {
		fmt.Println("lease ended")
		return nil
	})
	fmt.Println("renewed:", lease.Reset(2*time.Hour))
	lease.Reset(0) // end it now
	<-lease.Done()
	fmt.Println("renewed:", lease.Reset(2*time.Hour))
	// Output:
	// renewed: true
	// lease ended
	// renewed: false
}

// A periodic task reaches its own handle through RunInfo, here to come back
// sooner while there is more to do.
func ExampleRunInfo() {
	s, _ := scheduler.New(4)
	defer s.Close()

	pages := make(chan int)
	page := 0
	_, _ = s.ScheduleWithFixedDelay(0, time.Hour, func(ctx context.Context) error {
		page++
		pages <- page
		if page < 3 {
			run, _ := scheduler.RunInfo(ctx)
			run.Task.Reset(0)
		}
		return nil
	})
	fmt.Println(<-pages, <-pages, <-pages)
	// Output: 1 2 3
}

func ExamplePolicy() {
	s, _ := scheduler.New(4, scheduler.WithPolicy(scheduler.Policy{CancelDelayedOnShutdown: true}))

	task, _ := s.Schedule(time.Hour, func(context.Context) error { return nil })
	_ = s.Shutdown(context.Background()) // does not wait for the hour
	fmt.Println(task.State(), errors.Is(task.Err(), scheduler.ErrShutdown))
	// Output: Canceled true
}

func ExampleWithDecorateTask() {
	announce := func(task *scheduler.Task, next scheduler.Func) scheduler.Func {
		return func(ctx context.Context) error {
			fmt.Println("begin", task.Name())
			defer fmt.Println("end", task.Name())
			return next(ctx)
		}
	}
	s, _ := scheduler.New(4, scheduler.WithDecorateTask(announce))
	defer s.Close()

	task, _ := s.Submit(func(context.Context) error {
		fmt.Println("working")
		return nil
	}, scheduler.Name("backup"))
	<-task.Done()
	// Output:
	// begin backup
	// working
	// end backup
}

func ExampleWithErrorHandler() {
	s, _ := scheduler.New(4, scheduler.WithErrorHandler(func(_ context.Context, f scheduler.Failure) {
		if p, ok := errors.AsType[*scheduler.PanicError](f.Err); ok {
			fmt.Println(f.Task.Name(), "panicked:", p.Value)
		}
	}))
	defer s.Close()

	task, _ := s.Submit(func(context.Context) error { panic("no such table") }, scheduler.Name("report"))
	<-task.Done()
	fmt.Println(task.State())
	// Output:
	// report panicked: no such table
	// Failed
}

func ExampleContinueOnError() {
	s, _ := scheduler.New(4, scheduler.WithErrorHandler(func(_ context.Context, f scheduler.Failure) {
		fmt.Println(f.Err, "- final:", f.Final)
	}))
	defer s.Close()

	task, _ := s.ScheduleAtFixedRate(0, time.Millisecond, func(context.Context) error {
		panic("nil map")
	}, scheduler.ContinueOnError(), scheduler.MaxRuns(2))
	<-task.Done()
	// Output:
	// scheduler: panic: nil map - final: false
	// scheduler: panic: nil map - final: true
}

func ExampleWithMaxTasks() {
	s, _ := scheduler.New(4, scheduler.WithMaxTasks(2))
	defer s.Close()

	for range 3 {
		_, err := s.Schedule(time.Hour, func(context.Context) error { return nil })
		fmt.Println("refused:", errors.Is(err, scheduler.ErrFull))
	}
	// Output:
	// refused: false
	// refused: false
	// refused: true
}

func ExampleWithTaskDefaults() {
	s, _ := scheduler.New(4, scheduler.WithTaskDefaults(scheduler.Timeout(time.Minute)))
	defer s.Close()

	report := func(ctx context.Context) error {
		_, ok := ctx.Deadline()
		fmt.Println("has a deadline:", ok)
		return nil
	}
	usual, _ := s.Submit(report)
	<-usual.Done()
	unhurried, _ := s.Submit(report, scheduler.Timeout(0))
	<-unhurried.Done()
	// Output:
	// has a deadline: true
	// has a deadline: false
}
