package plan

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
)

// Text gives a checked plan for a person to read: what will run at which
// addresses, the rules between them, what it needs and what will be refused.
func (p *Plan) Text() string {
	need, foothold := p.Resources(), p.Foothold
	if !p.HasContainers() {
		foothold += fmt.Sprintf(" (egress: %s)", p.FootholdEgress)
	}
	sections := []string{
		table("", [][]string{
			{"Range:", p.Name},
			{"Foothold:", foothold},
			{"Needs:", fmt.Sprintf("%d vCPU, %d MiB of memory, up to %d GiB of disk", need.CPUs, need.MemoryMB, need.DiskGB)},
		}),
		table("NETWORK\tCIDR\tMODE\tGATEWAY\tPLATFORM\tSERVICES", p.segmentRows()),
		table("GUEST\tROLE\tIMAGE\tCPUS\tMEMORY\tDISK\tNETWORK\tADDRESS\tMAC", p.guestRows()),
		table("GUEST\tROUTE\tVIA\tMETRIC", p.routeRows()),
		table("ROUTER\tFORWARDING", p.aclRows()),
		table("NETWORK\tDNS NAME\tADDRESS", p.recordRows()),
		table("SERVICE\tWAITS FOR\tUNTIL", p.dependencyRows()),
		table("SERVICE\tMOUNT\tVOLUME\tACCESS", p.mountRows()),
		table("REFUSED\tREASON", p.refusalRows()),
	}
	return strings.TrimSuffix(strings.Join(sections, ""), "\n")
}

// table aligns rows under a heading and ends in a blank line. With no rows it is empty.
func table(heading string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	var cells, out strings.Builder
	if heading != "" {
		cells.WriteString(heading + "\n")
	}
	for _, row := range rows {
		cells.WriteString(strings.Join(row, "\t") + "\n")
	}
	// Writes to a strings.Builder cannot fail.
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	_, _ = w.Write([]byte(cells.String()))
	_ = w.Flush()
	return out.String() + "\n"
}

// Services lists what the platform does for the segment, in a few words each.
func (s *Segment) Services() []string {
	var services []string
	if s.DHCP {
		services = append(services, "DHCP")
	}
	if s.DNS != nil && s.DNS.Serve {
		services = append(services, "DNS")
	}
	if s.Pcap != nil {
		services = append(services, "pcap")
	}
	if len(s.Egress) > 0 {
		services = append(services, "egress to "+join(s.Egress))
	}
	return services
}

func (p *Plan) segmentRows() (rows [][]string) {
	for i := range p.Segments {
		s := &p.Segments[i]
		// The zero address marshals to nothing, and no address fails to.
		gateway, _ := s.Gateway.MarshalText()
		platform, _ := s.Platform.MarshalText()
		rows = append(rows, []string{
			s.Name, s.CIDR.String(), s.Kind(),
			orDash(string(gateway)), orDash(string(platform)), orDash(strings.Join(s.Services(), ", ")),
		})
	}
	return rows
}

func orDash(cell string) string { return cmp.Or(cell, "-") }

func (p *Plan) guestRows() (rows [][]string) {
	for i := range p.Guests {
		g := &p.Guests[i]
		lead := []string{
			g.Name, string(g.Role), orDash(g.Image),
			fmt.Sprint(g.CPUs), fmt.Sprintf("%d MiB", g.MemoryMB), fmt.Sprintf("%d GiB", g.DiskGB),
		}
		if len(g.Interfaces) == 0 {
			rows = append(rows, append(lead, "-", "-", "-"))
		}
		for _, nic := range g.Interfaces {
			rows = append(rows, append(lead, nic.Network, nic.IP.String(), nic.MAC))
			lead = make([]string, len(lead))
		}
	}
	return rows
}

// routeRows leaves out a lone default route, which the networks' table has shown as the gateway.
func (p *Plan) routeRows() (rows [][]string) {
	for i := range p.Guests {
		g := &p.Guests[i]
		if g.Role != Router && len(g.Routes) == 1 && g.Routes[0].To.Bits() == 0 {
			continue
		}
		for _, r := range g.Routes {
			rows = append(rows, []string{g.Name, r.To.String(), r.Via.String(), fmt.Sprint(r.Metric)})
		}
	}
	return rows
}

func (p *Plan) aclRows() (rows [][]string) {
	for i := range p.Guests {
		switch g := &p.Guests[i]; {
		case g.ACL != nil:
			for _, rule := range g.ACL.Rules {
				rows = append(rows, []string{g.Name, rule.String()})
			}
			rows = append(rows, []string{g.Name, "deny everything else"})
		case g.Role == Router:
			rows = append(rows, []string{g.Name, "allow everything"})
		}
	}
	return rows
}

func (p *Plan) recordRows() (rows [][]string) {
	for i := range p.Segments {
		if s := &p.Segments[i]; s.DNS != nil {
			for _, record := range s.DNS.Records {
				rows = append(rows, []string{s.Name, record.Name, record.IP.String()})
			}
		}
	}
	return rows
}

func (p *Plan) dependencyRows() (rows [][]string) {
	for _, g := range p.Guests {
		for _, d := range cmp.Or(g.Container, &Container{}).After {
			rows = append(rows, []string{g.Name, d.Guest, string(d.Until)})
		}
	}
	return rows
}

func (p *Plan) mountRows() (rows [][]string) {
	access := map[bool]string{true: "read", false: "read, write"}
	for _, g := range p.Guests {
		for _, m := range cmp.Or(g.Container, &Container{}).Mounts {
			rows = append(rows, []string{g.Name, strconv.Quote(m.Target), cmp.Or(m.Volume, "(tmpfs)"), access[m.ReadOnly]})
		}
	}
	return rows
}

func (p *Plan) refusalRows() (rows [][]string) {
	for _, r := range p.Refusals {
		rows = append(rows, []string{r.Path, r.Message})
	}
	return rows
}
