package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"log/slog"
	"os"
	"slices"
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
	if err := s.ShutdownWithin(5 * time.Second); err != nil { // waits for the task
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

// A task that is due within the grace still runs, and a later one is canceled.
func ExampleScheduler_ShutdownWithin() {
	s, _ := scheduler.New(4)

	work := func(context.Context) error { return nil }
	soon, _ := s.Schedule(5*time.Millisecond, work)
	later, _ := s.Schedule(time.Hour, work)

	fmt.Println(s.ShutdownWithin(time.Minute))
	fmt.Println(soon.State(), later.State())
	// Output:
	// <nil>
	// Succeeded Canceled
}

// The error names the work that the grace was too short for.
func ExampleScheduler_ShutdownWithin_tooShort() {
	s, _ := scheduler.New(4)

	started := make(chan struct{})
	_, _ = s.Submit(func(ctx context.Context) error {
		close(started)
		<-ctx.Done()
		return ctx.Err()
	}, scheduler.Name("export"))
	<-started

	fmt.Println(s.ShutdownWithin(time.Millisecond))
	// Output: scheduler: not drained within 1ms (context deadline exceeded): "export" was interrupted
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

func ExampleScheduler_RunningTasks() {
	s, _ := scheduler.New(4)
	defer s.Close()

	started := make(chan struct{})
	_, _ = s.Submit(func(ctx context.Context) error {
		close(started)
		<-ctx.Done()
		return ctx.Err()
	}, scheduler.Name("export"))
	<-started

	for _, task := range s.RunningTasks() {
		info := task.Info()
		fmt.Println(info.Name, "is at attempt", info.Attempt)
	}
	// Output: export is at attempt 1
}

func ExampleScheduler_PeriodicTasks() {
	s, _ := scheduler.New(4)
	defer s.Close()

	work := func(context.Context) error { return nil }
	_, _ = s.ScheduleAtFixedRate(time.Hour, time.Hour, work, scheduler.Name("backup"))
	_, _ = s.Schedule(time.Hour, work, scheduler.Name("reminder"))

	for _, task := range s.PeriodicTasks() {
		info := task.Info()
		fmt.Println(info.Name, "runs in", time.Until(info.Next).Round(time.Hour))
	}
	// Output: backup runs in 1h0m0s
}

// A periodic task goes on after an error, and keeps count of its runs.
func ExampleTask_Info() {
	s, _ := scheduler.New(4, scheduler.WithLogger(slog.New(slog.DiscardHandler)))
	defer s.Close()

	task, _ := s.ScheduleAtFixedRate(0, time.Millisecond, func(context.Context) error {
		return errors.New("disk full")
	}, scheduler.Name("backup"), scheduler.MaxRuns(3))
	<-task.Done()

	info := task.Info()
	fmt.Printf("%s %v: %d of %d runs failed, the last with %q\n", info.Name, info.State, info.Failures, info.Runs, info.LastErr)
	// Output: backup Failed: 3 of 3 runs failed, the last with "disk full"
}

func ExampleTask_SetPeriod() {
	s, _ := scheduler.New(4)
	defer s.Close()

	polled := make(chan struct{})
	task, _ := s.ScheduleAtFixedRate(0, 24*time.Hour, func(context.Context) error {
		polled <- struct{}{}
		return nil
	})
	<-polled

	_ = task.SetPeriod(time.Hour)
	fmt.Println("next poll in", time.Until(task.Info().Next).Round(time.Hour))
	// Output: next poll in 1h0m0s
}

func ExampleTask_SetTrigger() {
	s, _ := scheduler.New(4)
	defer s.Close()

	task, _ := s.ScheduleOn(scheduler.Every(time.Hour), func(context.Context) error { return nil })
	_ = task.SetTrigger(scheduler.Every(24 * time.Hour))
	fmt.Println("next run at", task.Info().Next.UTC().Format(time.TimeOnly))
	// Output: next run at 00:00:00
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

func ExampleWithLogger() {
	withoutTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
	s, _ := scheduler.New(4, scheduler.WithLogger(logger))
	defer s.Close()

	task, _ := s.Submit(func(context.Context) error { return errors.New("disk full") }, scheduler.Name("backup"))
	<-task.Done()
	// Output: level=ERROR msg="scheduler: task failed" task=backup error="disk full" attempt=1 final=true
}

func ExampleStopOnError() {
	s, _ := scheduler.New(4, scheduler.WithLogger(slog.New(slog.DiscardHandler)))
	defer s.Close()

	renewal, _ := s.ScheduleAtFixedRate(0, time.Millisecond, func(context.Context) error {
		return errors.New("the lock is lost")
	}, scheduler.StopOnError())
	fmt.Println(renewal.Wait(context.Background()))
	// Output: the lock is lost
}

// Without the option, the first panic would end a fixed rate.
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

// The task outlives the request, and still sees its values.
func ExampleValues() {
	s, _ := scheduler.New(4)
	defer s.Close()

	type requestID struct{}
	request, finish := context.WithCancel(context.WithValue(context.Background(), requestID{}, "r-17"))
	task, _ := s.Schedule(time.Millisecond, func(ctx context.Context) error {
		fmt.Println(ctx.Value(requestID{}), ctx.Err())
		return nil
	}, scheduler.Values(request))
	finish()
	<-task.Done()
	// Output: r-17 <nil>
}

// One context cancels all the tasks of a connection.
func ExampleCancelWith() {
	s, _ := scheduler.New(4)
	defer s.Close()

	conn, hangUp := context.WithCancelCause(context.Background())
	work := func(context.Context) error { return nil }
	ping, _ := s.ScheduleAtFixedRate(0, time.Minute, work, scheduler.CancelWith(conn))
	expiry, _ := s.Schedule(time.Hour, work, scheduler.CancelWith(conn))

	hangUp(errors.New("peer left"))
	fmt.Println(ping.Wait(context.Background()))
	fmt.Println(expiry.Wait(context.Background()))
	// Output:
	// scheduler: task canceled: peer left
	// scheduler: task canceled: peer left
}

func ExampleTimeout() {
	s, _ := scheduler.New(4)
	defer s.Close()

	reply, _ := scheduler.Call(s, 0, func(ctx context.Context) (string, error) {
		<-ctx.Done() // a server that never answers
		return "", ctx.Err()
	}, scheduler.Timeout(time.Millisecond))
	_, err := reply.Get(context.Background())
	fmt.Println(reply.State(), err)
	// Output: Failed context deadline exceeded
}

// The only worker is busy for longer than the reminder may wait.
func ExampleStartWithin() {
	s, _ := scheduler.New(1, scheduler.WithLogger(slog.New(slog.DiscardHandler)))
	defer s.Close()

	queued := make(chan struct{})
	_, _ = s.Submit(func(context.Context) error {
		<-queued
		time.Sleep(5 * time.Millisecond)
		return nil
	})
	reminder, _ := s.Submit(func(context.Context) error { return nil }, scheduler.StartWithin(time.Millisecond))
	close(queued)
	fmt.Println(reminder.Wait(context.Background()))
	// Output: scheduler: task could not start in time
}

// Tasks that are made together need not all run together.
func ExampleJitter() {
	s, _ := scheduler.New(4)
	defer s.Close()

	refresh := func(context.Context) error { return nil }
	for range 1000 {
		_, _ = s.ScheduleAtFixedRate(time.Hour, time.Hour, refresh, scheduler.Jitter(10*time.Minute))
	}
	tasks := s.Tasks() // in due order
	spread := tasks[len(tasks)-1].Delay() - tasks[0].Delay()
	fmt.Println("spread over about", spread.Round(5*time.Minute))
	// Output: spread over about 10m0s
}

func ExampleMaxRuns() {
	s, _ := scheduler.New(4)
	defer s.Close()

	task, _ := s.ScheduleAtFixedRate(0, time.Millisecond, func(context.Context) error {
		fmt.Println("ping")
		return nil
	}, scheduler.MaxRuns(2))
	<-task.Done()
	fmt.Println(task.State())
	// Output:
	// ping
	// ping
	// Succeeded
}

// Each run outlasts several periods, and Skip drops the slots that pass meanwhile.
func ExampleOnMissed() {
	s, _ := scheduler.New(4)
	defer s.Close()

	task, _ := s.ScheduleAtFixedRate(0, time.Millisecond, func(ctx context.Context) error {
		run, _ := scheduler.RunInfo(ctx)
		fmt.Println("slots were dropped:", run.Missed > 0)
		time.Sleep(5 * time.Millisecond)
		return nil
	}, scheduler.OnMissed(scheduler.Skip), scheduler.MaxRuns(2))
	<-task.Done()
	// Output:
	// slots were dropped: false
	// slots were dropped: true
}

func ExampleRetry() {
	s, _ := scheduler.New(4, scheduler.WithErrorHandler(func(_ context.Context, f scheduler.Failure) {
		fmt.Printf("attempt %d: %v\n", f.Attempt, f.Err)
	}))
	defer s.Close()

	task, _ := s.Submit(func(ctx context.Context) error {
		if run, _ := scheduler.RunInfo(ctx); run.Attempt < 3 {
			return errors.New("busy")
		}
		return nil
	}, scheduler.Retry(scheduler.ExponentialBackoff(5, time.Millisecond, time.Second)))
	<-task.Done()
	fmt.Println(task.State())
	// Output:
	// attempt 1: busy
	// attempt 2: busy
	// Succeeded
}

// A backoff can wrap another, here to give up on an error that will not go away.
func ExampleBackoff() {
	s, _ := scheduler.New(4)
	defer s.Close()

	exponential := scheduler.ExponentialBackoff(5, time.Second, time.Minute)
	backoff := func(attempt int, err error) (time.Duration, bool) {
		if errors.Is(err, fs.ErrPermission) {
			return 0, false
		}
		return exponential(attempt, err)
	}
	content, _ := scheduler.Call(s, 0, func(context.Context) ([]byte, error) {
		return nil, fs.ErrPermission
	}, scheduler.Retry(backoff))
	_, err := content.Get(context.Background())
	fmt.Println(err, "- attempts:", s.Stats().Runs)
	// Output: permission denied - attempts: 1
}

func ExampleDropOnShutdown() {
	s, _ := scheduler.New(4)

	eviction, _ := s.Schedule(time.Hour, func(context.Context) error { return nil }, scheduler.DropOnShutdown())
	_ = s.Shutdown(context.Background()) // does not wait for the hour
	fmt.Println(eviction.State())
	// Output: Canceled
}

func ExampleFlushOnShutdown() {
	s, _ := scheduler.New(4)

	_, _ = s.ScheduleAtFixedRate(time.Hour, time.Hour, func(context.Context) error {
		fmt.Println("buffer written")
		return nil
	}, scheduler.FlushOnShutdown())
	_ = s.ShutdownWithin(time.Minute)
	// Output: buffer written
}

func ExampleTask_Pause() {
	s, _ := scheduler.New(4)
	defer s.Close()

	task, _ := s.Schedule(time.Hour, func(context.Context) error {
		fmt.Println("compacting")
		return nil
	})
	task.Pause()
	task.Reset(0) // due now, but held back
	fmt.Println(task.State())
	task.Resume()
	<-task.Done()
	// Output:
	// Paused
	// compacting
}

// A time that has passed runs at once.
func ExampleScheduler_ScheduleAt() {
	s, _ := scheduler.New(4)
	defer s.Close()

	expiry := time.Date(2020, time.March, 1, 9, 0, 0, 0, time.UTC)
	task, _ := s.ScheduleAt(expiry, func(ctx context.Context) error {
		run, _ := scheduler.RunInfo(ctx)
		fmt.Println("the offer ended at", run.Scheduled)
		return nil
	})
	<-task.Done()
	// Output: the offer ended at 2020-03-01 09:00:00 +0000 UTC
}

// However late a run starts, it knows its exact slot.
func ExampleScheduler_ScheduleOn() {
	s, _ := scheduler.New(4)
	defer s.Close()

	const period = 5 * time.Millisecond
	task, _ := s.ScheduleOn(scheduler.Every(period), func(ctx context.Context) error {
		run, _ := scheduler.RunInfo(ctx)
		fmt.Println("off the grid by", time.Duration(run.Scheduled.UnixNano())%period)
		return nil
	}, scheduler.MaxRuns(2))
	<-task.Done()
	// Output:
	// off the grid by 0s
	// off the grid by 0s
}

func ExampleEvery() {
	slot := time.Date(2030, time.March, 1, 9, 7, 0, 0, time.UTC)
	for range 3 {
		slot = scheduler.Every(15 * time.Minute).Next(slot)
		fmt.Println(slot.Format(time.TimeOnly))
	}
	// Output:
	// 09:15:00
	// 09:30:00
	// 09:45:00
}

// Three edits in a row lead to one save, here brought forward by the shutdown.
func ExampleKeyed() {
	s, _ := scheduler.New(4)

	saves, _ := scheduler.NewKeyed(s, func(_ context.Context, file string) error {
		fmt.Println("saving", file)
		return nil
	}, scheduler.FlushOnShutdown())

	for range 3 {
		_ = saves.Set("notes.txt", time.Minute)
	}
	_ = saves.Set("scratch.txt", time.Minute)
	saves.Stop("scratch.txt")
	fmt.Println("unsaved:", saves.Len())

	_ = s.ShutdownWithin(time.Minute)
	// Output:
	// unsaved: 1
	// saving notes.txt
}

// An urgent event brings a key's run forward, and a routine one does not put it off.
func ExampleKeyed_SetEarlier() {
	s, _ := scheduler.New(4)
	defer s.Close()

	reconcile, _ := scheduler.NewKeyed(s, func(context.Context, string) error { return nil })
	for _, delay := range []time.Duration{24 * time.Hour, time.Hour, 24 * time.Hour} {
		_ = reconcile.SetEarlier("cluster-1", delay)
		due, _ := reconcile.Delay("cluster-1")
		fmt.Println("due in", due.Round(time.Hour))
	}
	// Output:
	// due in 24h0m0s
	// due in 1h0m0s
	// due in 1h0m0s
}

// Edits that never pause for long enough are saved all the same.
func ExampleKeyed_Debounce() {
	s, _ := scheduler.New(4)
	defer s.Close()

	saved := make(chan string, 1)
	saves, _ := scheduler.NewKeyed(s, func(_ context.Context, file string) error {
		select {
		case saved <- file:
		default:
		}
		return nil
	})
	for len(saved) == 0 {
		_ = saves.Debounce("notes.txt", 10*time.Millisecond, 20*time.Millisecond)
		time.Sleep(time.Millisecond)
	}
	fmt.Println("saved", <-saved)
	// Output: saved notes.txt
}

func ExampleKeyed_Cancel() {
	s, _ := scheduler.New(4)

	started := make(chan struct{})
	builds, _ := scheduler.NewKeyed(s, func(ctx context.Context, branch string) error {
		close(started)
		<-ctx.Done()
		fmt.Println("gave up on", branch)
		return ctx.Err()
	})
	_ = builds.Set("old-idea", 0)
	<-started

	builds.Cancel("old-idea")
	_ = s.ShutdownWithin(time.Minute)
	// Output: gave up on old-idea
}

func ExampleKeyed_Keys() {
	s, _ := scheduler.New(4)
	defer s.Close()

	leases, _ := scheduler.NewKeyed(s, func(context.Context, string) error { return nil })
	_ = leases.Set("node-1", time.Hour)
	_ = leases.Set("node-2", 2*time.Hour)

	for _, node := range slices.Sorted(leases.Keys()) {
		left, _ := leases.Delay(node)
		fmt.Println(node, left.Round(time.Hour))
	}
	// Output:
	// node-1 1h0m0s
	// node-2 2h0m0s
}

// The default log leaves keys out. A handler can add those that are no secret.
func ExampleTask_Key() {
	s, _ := scheduler.New(4, scheduler.WithErrorHandler(func(_ context.Context, f scheduler.Failure) {
		fmt.Printf("%v: %v\n", f.Task.Key(), f.Err)
	}))

	saves, _ := scheduler.NewKeyed(s, func(context.Context, string) error { return fs.ErrPermission })
	_ = saves.Set("notes.txt", 0)
	_ = s.ShutdownWithin(time.Minute)
	// Output: notes.txt: permission denied
}

// A decorator learns what an attempt comes to by the scheduler's own rule.
func ExampleOutcome() {
	report := func(_ *scheduler.Task, next scheduler.Func) scheduler.Func {
		return func(ctx context.Context) error {
			err := next(ctx)
			fmt.Println(scheduler.Outcome(ctx, err))
			return err
		}
	}
	s, _ := scheduler.New(4, scheduler.WithDecorateTask(report))
	defer s.Close()

	task, _ := s.ScheduleAtFixedRate(0, time.Hour, func(context.Context) error {
		return fmt.Errorf("nothing is left to import: %w", scheduler.ErrFinished)
	})
	<-task.Done()
	// Output: Succeeded
}
