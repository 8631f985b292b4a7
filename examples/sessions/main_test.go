//go:build unix

package main

func Example() {
	main()
	// Output:
	// "member": visit 1, expires after 1h0m0s idle
	// "member": visit 2, expires after 1h0m0s idle
	// "guest": visit 1, expires after 200ms idle
	// "guest": closed, visits: 1
	// shutting down: terminated signal received
	// "member": closed, visits: 2
}
