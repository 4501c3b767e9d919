package engine

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"gotest.tools/v3/assert"
)

func TestLeaseExpiresOnlyAFullDelayAfterItsLastRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var expiryCount atomic.Int32
		table := &leases{lapse: func(lease) { expiryCount.Add(1) }}
		held := lease{owner: 1, id: "eval"}
		table.expect(held)
		// Each release comes just before the expiry that the previous one scheduled.
		for range 2 * returnWithin / lapseAfter {
			table.hold(held)()
			time.Sleep(lapseAfter - time.Second)
			assert.Equal(t, expiryCount.Load(), int32(0))
		}
		time.Sleep(returnWithin)
		assert.Equal(t, expiryCount.Load(), int32(1))
	})
}
