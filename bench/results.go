package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
)

// results holds rows by rowID.
type results map[string]row

// A row is replaced as a whole, because only figures of one run may be compared.
type row struct {
	Machine string
	Sides   map[string][]sample // one sample for each repetition
}

func loadResults(path string) (results, error) {
	r := results{}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return r, nil
}

func (r results) save(path string) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

// covers reports whether every size of every workload has a row.
func (r results) covers(all []workload) bool {
	for _, w := range all {
		for _, size := range w.sizes {
			if _, ok := r[rowID(w.name, size)]; !ok {
				return false
			}
		}
	}
	return true
}

// A summary is one figure over the repetitions.
type summary struct {
	measured bool
	median   float64
	spread   float64 // half the range, as a part of the median
}

func (r row) summary(side, key string) summary {
	var values []float64
	for _, s := range r.Sides[side] {
		if v, ok := s.Figures[key]; ok {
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

// negligible is the largest figure that shows, and counts, as zero.
const negligible = 0.005

// judge reports whether the row meets a target, if it has the figures to tell.
func (r row) judge(key string, t target) (met, known bool) {
	us, them := r.summary(ours, key), r.summary(t.against, key)
	if t == zero {
		return us.median < negligible, us.measured
	}
	return them.median >= t.factor*us.median, us.measured && them.measured
}
