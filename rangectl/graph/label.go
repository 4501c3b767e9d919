package graph

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"ranges/rangectl/plan"
)

// The widths at which text wraps.
const (
	cardText = 150
	ruleText = 260
)

// firstNICLine is the line of a card that shows eth0, after the name.
const firstNICLine = 1

func strong(text, colour string) span { return span{text: text, size: 13, bold: true, colour: colour} }
func plain(text, colour string) span  { return span{text: text, size: 12, colour: colour} }
func small(text, colour string) span  { return span{text: text, size: 11, colour: colour} }

// segmentLines heads a panel.
func segmentLines(s *plan.Segment, colour string, width int) []line {
	lines := []line{{strong(s.Name, colour), plain(s.CIDR.String(), ink), small(s.Kind(), muted)}}
	var notes []string
	if s.Gateway.IsValid() {
		notes = append(notes, "gateway "+s.Gateway.String())
	}
	if s.Platform.IsValid() && s.Platform != s.Gateway {
		notes = append(notes, "platform "+s.Platform.String())
	}
	notes = append(notes, s.Services()...)
	return append(lines, wrap(small(strings.Join(notes, " · "), muted), max(width, ruleText))...)
}

// guestLines fills a card.
func guestLines(p *plan.Plan, g *plan.Guest, panels map[string]*panel) []line {
	name := line{strong(g.Name, ink)}
	if g.Name == p.Foothold {
		name = append(name, small("foothold", red))
	} else if g.Role == plan.Router && g.Name != string(plan.Router) {
		name = append(name, small("router", muted))
	}
	lines := []line{name}
	for _, nic := range g.Interfaces {
		address := line{plain(nic.IP.String(), ink)}
		if pn := panels[nic.Network]; len(g.Interfaces) > 1 && pn != nil {
			address = append(address, small(nic.Network, pn.colour))
		}
		lines = append(lines, address)
	}
	if g.Image != string(g.Role) {
		lines = append(lines, line{small(shorten(g.Image), muted)})
	}
	if g.Name == p.Foothold && (p.FootholdEgress.Open || len(p.FootholdEgress.Allow) > 0) {
		lines = append(lines, wrap(small("egress: "+p.FootholdEgress.String(), red), cardText)...)
	}
	if g.Role == plan.Router {
		lines = append(lines, routerLines(g)...)
	}
	return lines
}

// shorten cuts a long image reference down to its name and tag.
func shorten(image string) string {
	const most = 24
	image, _, _ = strings.Cut(image, "@")
	if len(image) > most {
		image = path.Base(image)
	}
	if runes := []rune(image); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return image
}

func routerLines(g *plan.Guest) []line {
	var lines []line
	for _, r := range g.Routes {
		lines = append(lines, line{small(fmt.Sprintf("route %s via %s", r.To, r.Via), muted)})
	}
	lines = append(lines, nil)
	if g.ACL == nil {
		return append(lines, line{verdict(plan.Allow), small("everything", ink)})
	}
	for _, rule := range g.ACL.Rules {
		lines = append(lines, ruleLines(rule)...)
	}
	return append(lines, line{verdict(plan.Deny), small("everything else", ink)})
}

// ruleLines puts the services after the endpoints if they fit, and otherwise below.
func ruleLines(rule plan.Rule) []line {
	head := line{verdict(rule.Action), small(fmt.Sprintf("%s → %s", rule.From, rule.To), ink)}
	names := make([]string, len(rule.Services))
	for i, s := range rule.Services {
		names[i] = s.String()
	}
	services := small(cmp.Or(strings.Join(names, ", "), "nothing"), muted)
	if head.width()+(line{services}).width() <= ruleText {
		return []line{append(head, services)}
	}
	services.indent = unit
	return append([]line{head}, wrap(services, ruleText)...)
}

func verdict(action plan.Action) span {
	s := small(string(action), red)
	s.bold = true
	if action == plan.Allow {
		s.colour = green
	}
	return s
}
