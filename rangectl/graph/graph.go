// Package graph owns the drawing of a plan.
//
// Each segment is a panel that holds the guests attached to it alone. Guests on
// several segments, routers among them, stand in a column to the left with a wire
// from each interface to its panel, and a router's card lists its rules. The
// drawing depends only on the plan, and no distinction rests on colour alone.
package graph

import (
	"fmt"
	"strings"

	"ranges/rangectl/plan"
)

const (
	ink   = "#1f2933"
	muted = "#5b6570"
	red   = "#b3261e"
	green = "#1b6e3c"
	white = "#ffffff"
)

// palette holds the segments' colours: a line that is dark enough for text, and a pale fill.
var palette = []struct{ line, fill string }{
	{"#0072b2", "#eaf4fb"}, {"#b97800", "#fdf6e7"}, {"#00825f", "#e9f7f2"},
	{"#a8558a", "#faf0f6"}, {"#5747b0", "#f1effb"}, {"#5f6b1e", "#f4f6e8"},
}

// SVG draws the segments, guests, addresses and rules of a plan as a standalone image.
func SVG(p *plan.Plan) []byte {
	l := arrange(p)
	var c canvas
	c.printf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" `+
		`font-family="Helvetica, Arial, 'Liberation Sans', sans-serif">`, l.width, l.height)
	c.printf(`<title>%s</title>`, escape(p.Name))
	c.printf(`<rect width="100%%" height="100%%" fill="%s"/>`, white)
	c.text(margin, margin+unit, title(p))
	for _, w := range l.wires {
		c.wire(w)
	}
	for _, pn := range l.panels {
		c.panel(pn)
	}
	for _, cd := range l.column {
		c.card(cd)
	}
	c.printf(`</svg>`)
	return c.Bytes()
}

func title(p *plan.Plan) line { return line{{text: p.Name, size: 17, bold: true, colour: ink}} }

func (c *canvas) panel(p *panel) {
	c.rect(p.box, p.fill, p.colour, 1.5)
	c.lines(p.x+pad, p.y+pad, p.heading)
	for _, cd := range p.cards {
		c.card(cd)
	}
}

func (c *canvas) card(cd *card) {
	switch {
	case cd.foothold:
		c.rect(cd.box, white, red, 2.5)
	case cd.guest.Role == plan.Router:
		c.rect(cd.box, "#f3f4f6", ink, 1.5)
	default:
		c.rect(cd.box, white, "#8a949e", 1)
	}
	c.lines(cd.x+pad, cd.y+pad, cd.lines)
}

func (c *canvas) wire(w wire) {
	points := make([]string, len(w.points))
	for i, pt := range w.points {
		points[i] = fmt.Sprintf("%d,%d", pt.x, pt.y)
	}
	c.printf(`<polyline points="%s" fill="none" stroke="%s" stroke-width="2" stroke-linejoin="round"/>`, strings.Join(points, " "), w.colour)
	if w.joins {
		c.printf(`<circle cx="%d" cy="%d" r="3.5" fill="%s"/>`, w.points[1].x, w.points[1].y, w.colour)
	}
}
