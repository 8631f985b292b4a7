package statuspage_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/statuspage"
)

// A browser gets the page, and a program that asks for JSON gets the same facts.
func ExampleHandler() {
	s, err := scheduler.New(4)
	if err != nil {
		log.Fatal(err)
	}
	backup := func(context.Context) error { return nil }
	if _, err := s.ScheduleAtFixedRate(time.Hour, time.Hour, backup, scheduler.Name("backup")); err != nil {
		log.Fatal(err)
	}
	admin := http.NewServeMux() // serve it behind the service's authentication
	admin.Handle("/debug/scheduler", statuspage.Handler(s))

	request, response := httptest.NewRequest(http.MethodGet, "/debug/scheduler?name=back", nil), httptest.NewRecorder()
	request.Header.Set("Accept", "application/json")
	admin.ServeHTTP(response, request)
	var status struct {
		Periodic struct {
			Tasks []struct{ Name, State string }
		}
	}
	if err := json.NewDecoder(response.Body).Decode(&status); err != nil {
		log.Fatal(err)
	}
	s.Close()
	fmt.Println(status.Periodic.Tasks)
	// Output: [{backup pending}]
}
