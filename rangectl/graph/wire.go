package graph

import (
	"cmp"
	"slices"
)

// laneGap is the distance between two vertical wires.
const laneGap = 12

// wire joins an interface of a card in the column to its panel.
type wire struct {
	colour string
	points []point
	// joins marks the first bend as a junction with another wire of the same segment.
	joins bool
}

// bus is the vertical run shared by the interfaces that reach a panel from above, or from below.
type bus struct {
	panel *panel
	// entry is the height at which it turns into the panel.
	entry int
	// ports are the heights of the interfaces, from top to bottom.
	ports []int
	lane  int
}

func (b *bus) top() int    { return min(b.entry, b.ports[0]) }
func (b *bus) bottom() int { return max(b.entry, b.ports[len(b.ports)-1]) }

// connect routes the wires, and returns the left edge that they leave for the panels.
func (l *layout) connect() int {
	if len(l.column) == 0 {
		return margin
	}
	buses := l.buses()
	from := l.column[0].right()
	to := from + 2*unit + assignLanes(buses)*laneGap
	for _, b := range buses {
		x := from + unit + b.lane*laneGap + laneGap/2
		for _, y := range b.ports {
			points := []point{{from, y}, {x, y}, {x, b.entry}, {to, b.entry}}
			l.wires = append(l.wires, wire{b.panel.colour, points, b.top() < y && y < b.bottom()})
		}
	}
	return to
}

// buses groups the column's interfaces by where they enter a panel. One that is
// level with its panel runs straight in. The others enter half a unit off the
// lines of text, so that no two segments' wires share a height.
func (l *layout) buses() []*bus {
	var buses []*bus
	byEntry := map[int]*bus{}
	for _, cd := range l.column {
		for i, nic := range cd.guest.Interfaces {
			pn := l.named[nic.Network]
			if pn == nil {
				continue
			}
			y := cd.y + pad + (firstNICLine+i)*unit + unit/2
			entry := y
			if inset := unit + unit/2; y <= pn.y {
				entry = pn.y + inset
			} else if y >= pn.bottom() {
				entry = pn.bottom() - inset
			}
			if byEntry[entry] == nil {
				byEntry[entry] = &bus{panel: pn, entry: entry}
				buses = append(buses, byEntry[entry])
			}
			byEntry[entry].ports = append(byEntry[entry].ports, y)
		}
	}
	return buses
}

// assignLanes gives buses that overlap in height separate lanes, and returns how
// many it used. A bus with further to go takes a lane nearer the cards, so that
// wires that run side by side nest instead of crossing.
func assignLanes(buses []*bus) int {
	reach := func(b *bus) int { return b.bottom() - b.top() }
	slices.SortStableFunc(buses, func(a, b *bus) int { return cmp.Compare(reach(b), reach(a)) })
	var lanes [][]*bus
	for _, b := range buses {
		if reach(b) == 0 {
			continue
		}
		overlaps := func(other *bus) bool { return b.top() <= other.bottom()+unit && other.top() <= b.bottom()+unit }
		b.lane = slices.IndexFunc(lanes, func(lane []*bus) bool { return !slices.ContainsFunc(lane, overlaps) })
		if b.lane < 0 {
			b.lane, lanes = len(lanes), append(lanes, nil)
		}
		lanes[b.lane] = append(lanes[b.lane], b)
	}
	return len(lanes)
}
