package table

import (
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestZeroTableIsAnEmptyMap(t *testing.T) {
	var table Table[string, int]
	table.Delete("a")
	assert.Zero(t, table.Get("a"))
	assert.Zero(t, table.Len())
	assert.Empty(t, slices.Collect(table.Keys()))

	table.Put("a", 1)
	table.Put("b", 2)
	table.Put("a", 3)
	assert.Equal(t, 3, table.Get("a"))
	assert.Equal(t, []string{"a", "b"}, slices.Sorted(table.Keys()))
	table.Delete("a")
	assert.Zero(t, table.Get("a"))
	assert.Equal(t, 1, table.Len())
}

func TestTableMovesToASmallerMapAfterAPeakAndKeepsItsEntries(t *testing.T) {
	const peak = 1 << 13
	var table Table[int, int]
	for key := range peak {
		table.Put(key, -key)
	}
	var movedAt []int
	for key := peak - 1; key >= 3; key-- {
		before := reflect.ValueOf(table.m).UnsafePointer()
		if table.Delete(key); reflect.ValueOf(table.m).UnsafePointer() != before {
			movedAt = append(movedAt, table.Len())
		}
	}
	assert.Equal(t, []int{255, 6}, movedAt)
	assert.Equal(t, map[int]int{0: 0, 1: -1, 2: -2}, table.m)
}

func TestKeyThatComesAndGoesDoesNotAllocate(t *testing.T) {
	var table Table[int, int]
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		table.Put(1, 1)
		table.Delete(1)
	}))
}
