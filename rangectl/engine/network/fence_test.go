package network

import (
	"net/netip"
	"testing"

	"gotest.tools/v3/assert"

	"ranges/rangectl/plan"
)

func TestAFenceRefusesWhatLiesBehindIt(t *testing.T) {
	fence, err := ParseFence("10.0.0.0/8,\n203.0.113.9/24")
	assert.NilError(t, err)
	allowing := func(prefix string) []plan.EgressRule { return []plan.EgressRule{{To: netip.MustParsePrefix(prefix)}} }
	for says, p := range map[string]plan.Plan{
		"is routed":              {Segments: []plan.Segment{{Mode: plan.Routed}}},
		"isolated=False":         {Segments: []plan.Segment{{Outbound: plan.Anywhere}}},
		"lies in 10.0.0.0/8":     {Segments: []plan.Segment{{Mode: plan.NAT, Egress: allowing("10.96.0.1/32")}}},
		"lies in 203.0.113.0/24": {FootholdEgress: plan.Egress{Allow: allowing("203.0.113.0/24")}},
	} {
		assert.ErrorContains(t, fence.Admits(&p), says)
		assert.NilError(t, Fence(nil).Admits(&p))
	}
	wide := append(allowing("0.0.0.0/0"), plan.EgressRule{FQDN: "mirror.test"})
	assert.NilError(t, fence.Admits(&plan.Plan{Segments: []plan.Segment{{Mode: plan.NAT, Egress: wide}, {Outbound: plan.Public}}}))
}

func TestAFenceMustBeWellFormedAndWhole(t *testing.T) {
	for _, text := range []string{"", " , ", "10.0.0.1", "fd00::/8"} {
		_, err := ParseFence(text)
		assert.Assert(t, err != nil, text)
	}
	fence, address := Fence{netip.MustParsePrefix("10.0.0.0/8")}, netip.MustParseAddr
	assert.NilError(t, fence.Encloses(address("10.96.0.1"), address("127.0.0.1"), address("fd00::1"), netip.Addr{}))
	assert.ErrorContains(t, fence.Encloses(address("198.51.100.1")), "198.51.100.1")
}
