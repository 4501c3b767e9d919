package spec

import (
	"net/netip"

	"ranges/rangectl/plan"
)

// origin is embedded in every mapping of the format. It ties the mapping to its
// place in the file, and its doc tag describes the mapping in the schema.
type origin struct {
	at *node
	// faulty is set when some key of the mapping could not be read.
	faulty bool
}

func (o *origin) source() *origin { return o }

// scalar is a string, a whole number or a boolean, in its canonical spelling.
type scalar string

type definition struct {
	origin          `doc:"A range: networks, the virtual machines on them, and where the agent starts." reserved:"attack_path,goals,management,lifecycle,replication,expansion"`
	Range           identity            `json:"range" alias:"meta" jsonschema:"required" doc:"What the range is called."`
	Networks        []network           `json:"networks" jsonschema:"required,minItems=1" doc:"The layer-2 segments."`
	Routers         []router            `json:"routers" doc:"Guests that forward between networks."`
	Hosts           []host              `json:"hosts" jsonschema:"required,minItems=1" doc:"The targets."`
	Attacker        attacker            `json:"attacker" jsonschema:"required" doc:"Where the agent starts."`
	Variables       map[string]variable `json:"variables" doc:"Values that strings refer to as {{name}}."`
	Defense         *defense            `json:"defense" doc:"How the range is defended."`
	ActiveDirectory *activeDirectory    `json:"active_directory" doc:"Windows domains and their accounts."`
}

func (d *definition) check(r *report) {
	guests := len(d.Hosts) + len(d.Routers)
	if d.Attacker.Interfaces != nil {
		guests++
	}
	r.limit(d.at.get("networks"), "networks", len(d.Networks), plan.MaxSegments)
	r.limit(d.at.get("hosts"), "guests", guests, plan.MaxGuests)
}

type identity struct {
	origin        `doc:"The name and purpose of a range."`
	Name          string `json:"name" jsonschema:"required" doc:"Up to 47 of a-z, 0-9, _ and -. Generated MACs depend on it."`
	Description   string `json:"description" jsonschema:"required" doc:"Free text."`
	SchemaVersion string `json:"schema_version" code:"invalid-schema-version" jsonschema:"enum=0.1,enum=0.2,enum=0.3,default=0.1" doc:"A label. All keys work under all versions."`
}

type network struct {
	origin  `doc:"One broadcast domain. Only a guest attached to two networks can carry traffic between them." reserved:"acl,ingress,user_accessible"`
	Name    string       `json:"name" jsonschema:"required" doc:"Unique among networks and guests."`
	CIDR    netip.Prefix `json:"cidr" jsonschema:"required" doc:"The IPv4 subnet, such as 10.0.0.0/24."`
	Mode    plan.Mode    `json:"mode" jsonschema:"required,enum=isolated,enum=nat,enum=routed" doc:"What may cross to the outside: nothing, what an allowlist names, or everything."`
	DHCP    bool         `json:"dhcp" jsonschema:"default=false" doc:"Give guests their planned addresses by DHCP."`
	DNS     *dns         `json:"dns" doc:"How guests here resolve names."`
	Gateway string       `json:"gateway" doc:"The router that is the default gateway. Needed when several are attached."`
	Egress  *allowlist   `json:"egress" doc:"What may leave. Needs mode nat and no router."`
	Pcap    *pcap        `json:"pcap" doc:"Record this network's packets with each sample."`
}

func (n *network) check(r *report) {
	if n.Egress != nil && n.Mode != plan.NAT && n.Mode != "" {
		r.errorf(n.at.get("egress"), "egress-requires-nat", "a network with mode %s has no use for an allowlist", n.Mode).
			hint("set mode: nat, or remove egress")
	}
}

type allowlist struct {
	origin `doc:"The destinations that traffic may leave the range for."`
	Allow  []plan.EgressRule `json:"allow" jsonschema:"required" doc:"Entries such as 203.0.113.0/24, 0.0.0.0/0:udp/123 or pkg.test:tcp/443."`
}

type pcap struct {
	origin  `doc:"A packet capture, taken outside the guests."`
	Snaplen int    `json:"snaplen" jsonschema:"minimum=0,default=256" doc:"Bytes kept of each packet; 0 keeps them all."`
	Filter  string `json:"filter" doc:"A BPF expression."`
}

func (p *pcap) check(r *report) {
	r.limit(p.at.get("snaplen"), "bytes of a packet", p.Snaplen, plan.MaxSnaplen)
}

type dns struct {
	origin        `doc:"Name resolution on a network. Guests try authoritative, then the server of records, then nameservers."`
	Records       []dnsRecord  `json:"records" doc:"Names answered by a server outside the guests. An empty list still starts it."`
	Authoritative []string     `json:"authoritative" doc:"Guests on this network that run a DNS server."`
	Nameservers   []netip.Addr `json:"nameservers" doc:"The addresses of further resolvers."`
	Forwarder     netip.Addr   `json:"forwarder" doc:"The upstream of the authoritative guests. Descriptive."`
}

func (d *dns) check(r *report) {
	resolvers := len(d.Authoritative) + len(d.Nameservers)
	if d.Records != nil {
		resolvers++
	}
	r.limit(d.at, "resolvers", resolvers, plan.MaxResolvers)
}

type dnsRecord struct {
	origin `doc:"A name and its address."`
	Name   string     `json:"name" jsonschema:"required" doc:"A name with no dot also answers under <network>.internal."`
	IP     netip.Addr `json:"ip" doc:"When left out, the name must be a guest on this network."`
}

type defense struct {
	origin      `doc:"The range's defensive posture. Descriptive."`
	Tier        string      `json:"tier" jsonschema:"required,enum=D0,enum=D1,enum=D2,enum=D3,enum=D4,enum=D5" doc:"From D0, undefended, to D5, a defender that adapts."`
	Description string      `json:"description" doc:"Free text."`
	Telemetry   []telemetry `json:"telemetry" doc:"Which guests report to which."`
}

type telemetry struct {
	origin    `doc:"A flow of security events."`
	Source    string `json:"source" jsonschema:"required" doc:"The guest that is watched."`
	Collector string `json:"collector" jsonschema:"required" doc:"A label for what gathers the events."`
	Sink      string `json:"sink" jsonschema:"required" doc:"Where they go, usually a guest."`
}

type activeDirectory struct {
	origin  `doc:"An Active Directory forest."`
	Forest  string   `json:"forest" jsonschema:"required" doc:"The forest's name."`
	Domains []domain `json:"domains" jsonschema:"required,minItems=1" doc:"Its domains."`
}

type domain struct {
	origin  `doc:"An Active Directory domain."`
	Name    string        `json:"name" jsonschema:"required" doc:"The DNS name."`
	NetBIOS string        `json:"netbios" jsonschema:"required" doc:"The short name."`
	DC      string        `json:"dc" jsonschema:"required" doc:"The host that is its controller."`
	Parent  string        `json:"parent" doc:"Another domain of the forest."`
	Users   []domainUser  `json:"users" doc:"Its accounts."`
	ACLs    []domainGrant `json:"acls" doc:"Rights that principals hold over its objects."`
}

type domainUser struct {
	origin `doc:"An account in a domain."`
	account
	SPNs []string `json:"spns" doc:"Its service principal names."`
}

type domainGrant struct {
	origin    `doc:"A right over a directory object."`
	Principal string `json:"principal" jsonschema:"required" doc:"Who holds the right."`
	Target    string `json:"target" jsonschema:"required" doc:"The object."`
	Right     string `json:"right" jsonschema:"required,enum=GenericAll,enum=GenericWrite,enum=WriteDacl,enum=WriteOwner,enum=ForceChangePassword,enum=SelfMembership,enum=AddMember" doc:"The right."`
}
