package vm

import "time"

func timeStampCounter() uint64

// tscKHz measures the rate of the machine's time stamp counter, which an
// emulated guest reads as its own. Left to measure it against an emulated timer
// on a busy machine, the guest gets a clock that drifts, or fails to boot.
func tscKHz() int {
	sample := func() (at time.Time, count uint64) {
		// Keep the reading least likely to have been interrupted.
		best := time.Hour
		for range 16 {
			before, c := time.Now(), timeStampCounter()
			if took := time.Since(before); took < best {
				best, at, count = took, before, c
			}
		}
		return at, count
	}
	start, first := sample()
	time.Sleep(20 * time.Millisecond)
	end, last := sample()
	return int(float64(last-first) / end.Sub(start).Seconds() / 1000)
}
