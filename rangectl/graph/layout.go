package graph

import (
	"cmp"
	"math"
	"slices"

	"ranges/rangectl/plan"
)

// card is one guest.
type card struct {
	box
	guest    *plan.Guest
	foothold bool
	lines    []line
}

// panel is one segment, with the guests that are on no other.
type panel struct {
	box
	segment      *plan.Segment
	colour, fill string
	heading      []line
	cards        []*card
}

// layout is where everything goes. Panels and the column's cards start and end
// on multiples of unit, which the wires rely on to stay clear of each other.
type layout struct {
	width, height int
	panels        []*panel
	named         map[string]*panel
	// column holds the guests that no one panel can.
	column []*card
	wires  []wire
}

// top is where the drawing starts, below its title.
const top = margin + 2*unit

func arrange(p *plan.Plan) *layout {
	l := &layout{named: map[string]*panel{}}
	for i := range p.Segments {
		colours := palette[i%len(palette)]
		pn := &panel{segment: &p.Segments[i], colour: colours.line, fill: colours.fill}
		l.panels, l.named[pn.segment.Name] = append(l.panels, pn), pn
	}
	for i := range p.Guests {
		l.addCard(p, &p.Guests[i])
	}
	bottom := max(l.stackPanels(), l.stackColumn())
	right := l.placePanels(l.connect())
	l.width, l.height = max(right, margin+title(p).width())+margin, bottom+margin
	return l
}

func (l *layout) addCard(p *plan.Plan, g *plan.Guest) {
	cd := &card{guest: g, foothold: g.Name == p.Foothold, lines: guestLines(p, g, l.named)}
	cd.w, cd.h = widest(cd.lines)+2*pad, len(cd.lines)*unit+2*pad
	if len(g.Interfaces) != 1 || l.named[g.Interfaces[0].Network] == nil {
		l.column = append(l.column, cd)
		return
	}
	pn := l.named[g.Interfaces[0].Network]
	pn.cards = append(pn.cards, cd)
}

// stackPanels gives the panels one width, with their left edges at zero for now, and returns where they end.
func (l *layout) stackPanels() int {
	cardWidth, fullest := 0, 0
	for _, pn := range l.panels {
		slices.SortStableFunc(pn.cards, func(a, b *card) int { return a.guest.Interfaces[0].IP.Compare(b.guest.Interfaces[0].IP) })
		fullest = max(fullest, len(pn.cards))
		for _, cd := range pn.cards {
			cardWidth = max(cardWidth, cd.w)
		}
	}
	// Five cards fill a page's width. Beyond that, keep the fullest panel wider than it is tall.
	columns := min(fullest, max(5, int(math.Sqrt(float64(fullest)))))
	inner := columns*(cardWidth+pad) - pad
	for _, pn := range l.panels {
		pn.heading = segmentLines(pn.segment, pn.colour, inner)
		inner = max(inner, widest(pn.heading))
	}
	y := top
	for _, pn := range l.panels {
		pn.y, pn.w = y, inner+2*pad
		pn.h = roundUp(pn.fillGrid(max(1, columns), cardWidth)-y, unit)
		y = pn.bottom() + unit
	}
	return y - unit
}

// fillGrid places the cards in rows under the heading, and returns where the panel may end.
func (pn *panel) fillGrid(columns, cardWidth int) int {
	y := pn.y + len(pn.heading)*unit + 2*pad
	for row := range slices.Chunk(pn.cards, columns) {
		height := slices.MaxFunc(row, func(a, b *card) int { return cmp.Compare(a.h, b.h) }).h
		for i, cd := range row {
			cd.box = box{point{pad + i*(cardWidth+pad), y}, cardWidth, height}
		}
		y += height + pad
	}
	return y
}

// stackColumn puts each card's interfaces as near to the middle of its panels as
// the cards above allow, and returns where the column ends.
func (l *layout) stackColumn() int {
	width := 0
	for _, cd := range l.column {
		width = max(width, cd.w)
		middle := 0
		for _, nic := range cd.guest.Interfaces {
			if pn := l.named[nic.Network]; pn != nil {
				middle += (pn.y + pn.h/2) / len(cd.guest.Interfaces)
			}
		}
		cd.y = roundUp(middle-cd.h/2, unit)
	}
	slices.SortStableFunc(l.column, func(a, b *card) int { return cmp.Compare(a.y+a.h/2, b.y+b.h/2) })
	// Cards that would hang below the last panel push those above them up, as far as there is room.
	if len(l.panels) > 0 {
		floor := l.panels[len(l.panels)-1].bottom()
		for _, cd := range slices.Backward(l.column) {
			cd.y = min(cd.y, floor-cd.h)
			floor = cd.y - unit
		}
	}
	y := top
	for _, cd := range l.column {
		cd.box = box{point{margin, max(y, cd.y)}, width, cd.h}
		y = cd.bottom() + unit
	}
	return y - unit
}

// placePanels moves the panels and their cards to a left edge, and returns the drawing's right edge.
func (l *layout) placePanels(left int) int {
	right := left
	for _, pn := range l.panels {
		pn.x = left
		right = pn.right()
		for _, cd := range pn.cards {
			cd.x += left
		}
	}
	return right
}

func roundUp(n, step int) int { return (n + step - 1) / step * step }
