module github.com/scheduler/scheduler/examples/recipes

go 1.26.0

require (
	github.com/scheduler/scheduler v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.12.1
	go.uber.org/goleak v1.3.0
	golang.org/x/sync v0.22.0
	golang.org/x/time v0.15.0
)

require (
	github.com/netresearch/go-cron v0.19.0 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/sys v0.47.0 // indirect
)

replace github.com/scheduler/scheduler => ../..
