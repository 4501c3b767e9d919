package graph

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"strings"
)

// Distances in pixels. Every line of text is one unit high.
const (
	unit   = 16
	pad    = unit / 2
	margin = unit
)

type point struct{ x, y int }

type box struct {
	point
	w, h int
}

func (b box) right() int  { return b.x + b.w }
func (b box) bottom() int { return b.y + b.h }

// span is a run of text in one style.
type span struct {
	text   string
	size   int
	bold   bool
	colour string
	// indent is extra space before it.
	indent int
}

// line is spans side by side.
type line []span

// spanGap is the space between two spans of a line.
const spanGap = 6

// width estimates from Helvetica's classes of glyph, erring wide, since an SVG cannot measure its text.
func (l line) width() int {
	total := 0
	for _, s := range l {
		hundredths := 0
		for _, r := range s.text {
			switch {
			case strings.ContainsRune(" .,:/-()fijlrt", r):
				hundredths += 34
			case 'a' <= r && r <= 'z' && r != 'm' && r != 'w', '0' <= r && r <= '9', r == '_':
				hundredths += 57
			default:
				hundredths += 90
			}
		}
		if s.bold {
			hundredths += hundredths / 10
		}
		total += s.indent + hundredths*s.size/100 + spanGap
	}
	return total
}

func widest(lines []line) int {
	w := 0
	for _, l := range lines {
		w = max(w, l.width())
	}
	return w
}

// wrap breaks a span at spaces into lines no wider than a limit, where its words allow.
func wrap(s span, limit int) []line {
	var lines []line
	for word := range strings.FieldsSeq(s.text) {
		if last := len(lines) - 1; last >= 0 {
			if s.text = lines[last][0].text + " " + word; (line{s}).width() <= limit {
				lines[last] = line{s}
				continue
			}
		}
		s.text = word
		lines = append(lines, line{s})
	}
	return lines
}

// canvas collects SVG elements, one to a line.
type canvas struct{ bytes.Buffer }

func (c *canvas) printf(format string, args ...any) {
	fmt.Fprintf(&c.Buffer, format+"\n", args...)
}

func (c *canvas) rect(b box, fill, stroke string, strokeWidth float64) {
	c.printf(`<rect x="%d" y="%d" width="%d" height="%d" rx="5" fill="%s" stroke="%s" stroke-width="%g"/>`,
		b.x, b.y, b.w, b.h, fill, stroke, strokeWidth)
}

// lines writes downwards from a top left corner.
func (c *canvas) lines(x, y int, lines []line) {
	const ascent = 12
	for i, l := range lines {
		c.text(x, y+i*unit+ascent, l)
	}
}

func (c *canvas) text(x, baseline int, l line) {
	if len(l) == 0 {
		return
	}
	var spans strings.Builder
	for i, s := range l {
		fmt.Fprintf(&spans, `<tspan font-size="%d" fill="%s"`, s.size, s.colour)
		if s.bold {
			spans.WriteString(` font-weight="bold"`)
		}
		if dx := s.indent + min(i, 1)*spanGap; dx > 0 {
			fmt.Fprintf(&spans, ` dx="%d"`, dx)
		}
		fmt.Fprintf(&spans, `>%s</tspan>`, escape(s.text))
	}
	c.printf(`<text x="%d" y="%d">%s</text>`, x, baseline, spans.String())
}

// escape also replaces the characters that XML cannot hold.
func escape(text string) string {
	var out strings.Builder
	// Writes to a strings.Builder cannot fail.
	_ = xml.EscapeText(&out, []byte(text))
	return out.String()
}
