package api

// A window is a huge page of the guest's memory that the shim reads and writes
// directly. Long streams go through one for each direction, which spares the guest
// several copies and an interrupt for every 4 KiB. Each of a window's slots has a
// chunk and then the ticket of the call that it is lent to, so that a call which
// the shim has given up on can neither use nor spoil the slot's next content.
const (
	WindowSize = 2 << 20
	SlotSize   = 1 << 20
	Slots      = WindowSize / SlotSize
	// Bulk is the length from which a window is quicker than the channel.
	Bulk = 32 << 10
)
