package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestShortSoakBalancesItsBooks(t *testing.T) {
	var out strings.Builder
	err := config{duration: time.Second, overload: time.Second, pending: 1000, rate: 1000, seed: 1}.run(&out)
	require.NoError(t, err, out.String())
	assert.Contains(t, out.String(), "Stats.Canceled")
	assert.Contains(t, out.String(), "A refusal took")
}

func TestGrowthAfterTheWarmUpFails(t *testing.T) {
	for want, at := range map[string]func(i float64) usage{
		"heap MB grew":     func(i float64) usage { return usage{heap: 100 + i} },
		"resident MB grew": func(i float64) usage { return usage{resident: 20 * i} },
		"goroutines grew":  func(i float64) usage { return usage{goroutines: 10 * i} },
		"descriptors grew": func(i float64) usage { return usage{descriptors: i} },
	} {
		var growing, settling []usage
		for i := range readings {
			growing = append(growing, at(float64(i)))
			settling = append(settling, at(float64(min(i, readings/3))))
		}
		assert.ErrorContains(t, flat(growing), want)
		assert.NoError(t, flat(settling), want)
	}
}
