package spec

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"ranges/rangectl/plan"
)

// topology is a definition with its names resolved.
type topology struct {
	*definition
	networks map[string]*network
	// guests lists the hosts, then the routers, then the attack box.
	guests []*guest
	named  map[string]*guest
	// routersOn lists the routers attached to a network.
	routersOn map[string][]*guest
	foothold  *guest
}

// guest gives hosts, routers and the attack box one form.
type guest struct {
	machine
	appliance
	at    *node
	role  plan.Role
	name  string
	image string
	os    *operatingSystem
	nics  []nic
	// At most one of these is set.
	host   *host
	router *router
}

func (g *guest) isWindows() bool { return g.os != nil && g.os.Type == "windows" }

// nicOn returns the index of the guest's interface on a network, or -1.
func (g *guest) nicOn(network string) int {
	return slices.IndexFunc(g.nics, func(n nic) bool { return n.Network == network })
}

// link resolves every name in a structurally sound definition, and reports what does not fit together.
func link(r *report, def *definition) *topology {
	t := &topology{
		definition: def,
		networks:   map[string]*network{},
		guests:     guestsOf(def),
		named:      map[string]*guest{},
		routersOn:  map[string][]*guest{},
	}
	for _, g := range t.guests {
		r.limit(g.at.get("interfaces"), "interfaces", len(g.nics), plan.MaxInterfaces)
	}
	if len(r.errors) > 0 {
		// Several checks compare all of a guest's interfaces with each other.
		return nil
	}
	t.declare(r)
	t.checkInterfaces(r)
	t.checkFoothold(r)
	for i := range t.Networks {
		t.checkGateway(r, &t.Networks[i])
		t.checkDNS(r, &t.Networks[i])
	}
	for _, g := range t.guests {
		t.checkGuest(r, g)
	}
	t.checkTelemetry(r)
	t.checkDomains(r)
	r.errors = append(r.errors, r.postponed...)
	return t
}

func guestsOf(def *definition) []*guest {
	var guests []*guest
	for i := range def.Hosts {
		h := &def.Hosts[i]
		guests = append(guests, &guest{
			machine: h.machine, appliance: h.appliance, at: h.at, role: plan.Host,
			name: h.Name, image: h.Image, os: &h.OS, nics: h.Interfaces, host: h,
		})
	}
	for i := range def.Routers {
		rt := &def.Routers[i]
		guests = append(guests, &guest{
			machine: rt.machine, appliance: rt.appliance, at: rt.at, role: plan.Router,
			name: rt.Name, image: rt.Image, os: rt.OS, nics: rt.Interfaces, router: rt,
		})
	}
	if a := &def.Attacker; !a.at.has("host") {
		guests = append(guests, &guest{
			machine: a.machine, at: a.at, role: plan.Attacker, name: a.Name, image: a.Image, nics: a.Interfaces,
		})
	}
	return guests
}

// declare enters the names. The first to use a name keeps it.
func (t *topology) declare(r *report) {
	r.name(t.Range.at.get("name"), t.Range.Name, plan.RangeName)
	for i := range t.Networks {
		n := &t.Networks[i]
		r.name(n.at.get("name"), n.Name, plan.Name)
		if first := t.networks[n.Name]; first != nil {
			reportTaken(r, n.at.get("name"), "duplicate-network-name", n.Name, first.at)
			continue
		}
		t.networks[n.Name] = n
	}
	for _, g := range t.guests {
		r.name(g.at.get("name"), g.name, plan.Name)
		if n := t.networks[g.name]; n != nil {
			reportTaken(r, g.at.get("name"), "name-collision", g.name, n.at)
		}
		if first := t.named[g.name]; first != nil {
			reportTaken(r, g.at.get("name"), "duplicate-guest-name", g.name, first.at)
			continue
		}
		t.named[g.name] = g
	}
}

// reportTaken reports a name or an address that something earlier has.
func reportTaken(r *report, at *node, code, what string, owner *node) {
	r.errorf(at, code, "%s is already used by %s", quote(what), owner.path()).
		hint(fmt.Sprintf("change it here or on line %d", owner.line))
}

// hostNamed returns the host that a value names, or reports it under code and returns nil.
func (t *topology) hostNamed(r *report, at *node, code string) *guest {
	if g := t.named[at.text]; g != nil && g.host != nil {
		return g
	}
	r.errorf(at, code, "%s is not one of the hosts", quote(at.text)).
		hint(r.suggest(at.text, namesOf(t.guests, plan.Host)))
	return nil
}

func (t *topology) suggestGuest(r *report, name string) string {
	return r.suggest(name, maps.Keys(t.named))
}

// namesOf yields the names of those guests that have a role.
func namesOf(guests []*guest, role plan.Role) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, g := range guests {
			if g.role == role && !yield(g.name) {
				return
			}
		}
	}
}
