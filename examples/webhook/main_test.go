package main

func Example() {
	main()
	// Output:
	// /flaky: attempt 1: 429 Too Many Requests
	// /flaky: attempt 2: 429 Too Many Requests
	// /flaky: Succeeded
	// /gone: attempt 1: 410 Gone
	// /gone: Failed
	// /down: attempt 1: 502 Bad Gateway
	// /down: attempt 2: 502 Bad Gateway
	// /down: attempt 3: 502 Bad Gateway
	// /down: attempt 4: 502 Bad Gateway
	// /down: Failed
}
