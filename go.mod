module github.com/scheduler/scheduler

go 1.26.0

require (
	github.com/netresearch/go-cron v0.19.0 // indirect
	github.com/stretchr/testify v1.12.1 // indirect
	go.uber.org/goleak v1.3.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
	pgregory.net/rapid v1.3.0 // indirect
)
