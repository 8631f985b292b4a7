package main

import (
	"math"
	"time"
)

// scramble is the i-th number of a fixed random sequence (SplitMix64).
func scramble(i int) uint64 {
	z := uint64(i+1) * 0x9e3779b97f4a7c15
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}

// random is scramble as a number in [0, 1).
func random(i int) float64 { return float64(scramble(i)>>11) / (1 << 53) }

// A shape gives the delay of task i of n.
type shape func(i, n int) time.Duration

// table works the delays out ahead, so that a timed loop only reads them in order.
func (s shape) table(n int) []time.Duration {
	delays := make([]time.Duration, n)
	for i := range delays {
		delays[i] = s(i, n)
	}
	return delays
}

func between(from, to time.Duration, part float64) time.Duration {
	return from + time.Duration(part*float64(to-from))
}

func equal(d time.Duration) shape { return func(int, int) time.Duration { return d } }

func uniform(from, to time.Duration) shape {
	return func(i, _ int) time.Duration { return between(from, to, random(i)) }
}

func logUniform(from, to time.Duration) shape {
	return func(i, _ int) time.Duration {
		return time.Duration(float64(from) * math.Pow(float64(to)/float64(from), random(i)))
	}
}

var farOff = uniform(time.Hour, 2*time.Hour)
