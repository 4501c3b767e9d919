package graph

import (
	"encoding/xml"
	"slices"
	"strings"
	"testing"

	"gotest.tools/v3/golden"

	"ranges/rangectl/plan"
	"ranges/rangectl/spec"
)

func compile(t *testing.T, name string) *plan.Plan {
	t.Helper()
	p, findings := spec.Compile(golden.Get(t, name+".yaml"), spec.Options{})
	if p == nil {
		t.Fatalf("%+v", findings)
	}
	return p
}

func TestDrawings(t *testing.T) {
	for _, name := range []string{"pivot", "enterprise"} {
		golden.Assert(t, string(SVG(compile(t, name))), name+".svg")
	}
}

func TestCardsStayApartAndInTheirPanels(t *testing.T) {
	l := arrange(compile(t, "enterprise"))
	inside := func(a, b box) bool {
		return b.x <= a.x && b.y <= a.y && a.right() <= b.right() && a.bottom() <= b.bottom()
	}
	cards := slices.Clone(l.column)
	for _, pn := range l.panels {
		for _, cd := range pn.cards {
			if !inside(cd.box, pn.box) {
				t.Errorf("%s leaves %s", cd.guest.Name, pn.segment.Name)
			}
		}
		cards = append(cards, pn.cards...)
	}
	if len(cards) != 30 {
		t.Errorf("%d cards for 30 guests", len(cards))
	}
	for i, a := range cards {
		if !inside(a.box, box{w: l.width, h: l.height}) {
			t.Errorf("%s leaves the page", a.guest.Name)
		}
		for _, b := range cards[:i] {
			if a.x < b.right() && b.x < a.right() && a.y < b.bottom() && b.y < a.bottom() {
				t.Errorf("%s overlaps %s", a.guest.Name, b.guest.Name)
			}
		}
	}
}

func TestTextIsEscaped(t *testing.T) {
	const hostile = `</text><script>"&`
	var drawing struct {
		Title string   `xml:"title"`
		Spans []string `xml:"text>tspan"`
	}
	svg := SVG(&plan.Plan{Name: hostile + "\x1b", Guests: []plan.Guest{{Name: hostile}}})
	if err := xml.Unmarshal(svg, &drawing); err != nil {
		t.Fatal(err)
	}
	if !strings.HasPrefix(drawing.Title, hostile) || !slices.Contains(drawing.Spans, hostile) {
		t.Errorf("the text reads back as %q", drawing)
	}
}
