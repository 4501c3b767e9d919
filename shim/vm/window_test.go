package vm

import (
	"math"
	"testing"

	"gotest.tools/v3/assert"
)

func TestWindowsLieInTheGuestsMemory(t *testing.T) {
	const size, refused = 5 << 30, -1
	for address, want := range map[uint64]int64{
		0: 0, 2 << 30: 2 << 30, 4 << 30: 3 << 30, 6<<30 - 2<<20: size - 2<<20, 6<<30 - 1<<20: refused, 1 << 63: refused, math.MaxUint64: refused,
	} {
		offset, ok := windowOffset(address, size)
		assert.Equal(t, map[bool]int64{true: offset, false: refused}[ok], want, address)
	}
}
