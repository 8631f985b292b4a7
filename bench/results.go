package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
)

// results holds rows by name.
type results map[string]row

// A row is replaced as a whole, because only figures of one run may be compared.
type row struct {
	Machine string
	Sides   map[string][]sample // one sample for each repetition
}

// updateResults adds fresh rows to those in a file, and returns them all.
func updateResults(path string, fresh results) (results, error) {
	all := results{}
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &all)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	maps.Copy(all, fresh)
	if len(all) == 0 {
		return nil, fmt.Errorf("%s has no rows: measure them with -full", path)
	}
	if data, err = json.Marshal(all); err != nil {
		return nil, err
	}
	return all, os.WriteFile(path, data, 0o644)
}

// A summary is one figure over the repetitions.
type summary struct {
	measured bool
	median   float64
	spread   float64 // half the range, as a part of the median
}

func (r row) summary(side string, m metric) summary {
	var values []float64
	for _, s := range r.Sides[side] {
		if v, ok := s.Figures[m.key]; ok {
			values = append(values, v)
		}
	}
	if len(values) == 0 {
		return summary{}
	}
	s := summary{measured: true, median: median(values)}
	if s.median > 0 {
		s.spread = (slices.Max(values) - slices.Min(values)) / 2 / s.median
	}
	return s
}

func median(values []float64) float64 {
	v := slices.Sorted(slices.Values(values))
	return (v[(len(v)-1)/2] + v[len(v)/2]) / 2
}

// negligible is the largest figure that shows as zero.
const negligible = 0.005

// A comparison sets one of our figures beside that of another side.
type comparison struct {
	us, them summary
	ratio    float64 // how many times better we are; 0 if a figure is missing or zero
	target   float64 // 0 if there is none
}

func (res results) compare(w workload, p point, m metric, other string) comparison {
	r := res[w.row(p)]
	c := comparison{us: r.summary(ours, m), them: r.summary(other, m)}
	if c.us.median >= negligible && c.them.median >= negligible {
		if c.ratio = c.them.median / c.us.median; m.rate {
			c.ratio = 1 / c.ratio
		}
	}
	if slices.Index(w.sideNames(), other) == 1 {
		c.target = targetOf(w.row(p), m)
	}
	return c
}
