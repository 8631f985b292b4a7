package main

func Example() {
	main()
	// Output:
	// span "send receipt": linked to the request: true, error: "mail server busy"
	// span "send receipt": linked to the request: true, error: ""
	// scheduler.task.accepted 1
	// scheduler.task.rejected 0
	// scheduler.task.canceled 0
	// scheduler.run.finished 2
	// scheduler.run.failed 1
	// scheduler.slot.missed 0
}
