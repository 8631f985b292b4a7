package main

import "path"

// A target is the least ratio that we accept between our side and the workload's baseline.
type target struct {
	rows   string // a pattern for path.Match
	figure string
	ratio  float64
}

// targets lists them all. Where several match a row and a figure, the first applies.
var targets = []target{
	{"keepalive-*/*", "op", 1.25},
	{"request-*/*", "op", 1.6},
	{"pair-*/*", "op", 2},
	{"sessions-*/g1", "op", 1.4},
	{"sessions-*/*", "op", 2.5},
	{"submit/g1", "op", 1.2},
	{"submit/g2", "op", 0.9},
	{"submit/g64", "op", 1},
	{"round-trip/g1", "op", 0.7},
	{"timeout-bytes/*", "bytes", 1},
	{"heartbeat/*", "beats", 0.8},

	{"burst/1M", "drain", 8},
	{"burst/1M", "peak", 15},
	{"periodic/100k", "cpu", 2},
	{"periodic/100k", "p99", 2},

	// These guard against a step back. Each is the lowest ratio that two hosts have shown.
	{"pending/1M", "schedule", 1.8},
	{"pending/1M", "bytes", 2.25},
	{"pending/1M", "reset", 0.8},
	{"pending/1M", "stop", 1},
	{"idle/*", "p50", 13},
	{"idle/*", "p99", 8.5},
}

// targetOf returns the target for a figure of a row, or 0.
func targetOf(row string, m metric) float64 {
	for _, t := range targets {
		if t.figure == m.key && must(path.Match(t.rows, row)) {
			return t.ratio
		}
	}
	return 0
}
