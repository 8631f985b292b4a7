package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/scheduler/scheduler"
)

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
	_ = s.Shutdown(context.Background())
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

	_ = s.Shutdown(context.Background())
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
		fmt.Println("due in", s.Tasks()[0].Delay().Round(time.Hour))
	}
	// Output:
	// due in 24h0m0s
	// due in 1h0m0s
	// due in 1h0m0s
}
