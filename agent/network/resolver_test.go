package network

import (
	"testing"

	"github.com/miekg/dns"
	"gotest.tools/v3/assert"

	"ranges/agent/api"
)

var names = newResolver(&api.Resolver{Names: []*api.Name{{Name: "web.net", Address: "10.0.0.2"}, {Name: "web", Address: "10.0.0.2"}}})

func question(t testing.TB, name string, kind uint16) []byte {
	packed, err := new(dns.Msg).SetQuestion(name, kind).Pack()
	assert.NilError(t, err)
	return packed
}

func TestResolver(t *testing.T) {
	for _, c := range []struct {
		name, answer string
		kind         uint16
		known        bool
	}{
		{"WEB.", "10.0.0.2", dns.TypeA, true},
		{"web.", "", dns.TypeAAAA, true},
		{"2.0.0.10.in-addr.arpa.", "web.net.", dns.TypePTR, true},
		{"other.", "", dns.TypeA, false},
	} {
		packed, known := names.answer(question(t, c.name, c.kind))
		var reply dns.Msg
		assert.NilError(t, reply.Unpack(packed))
		answer := ""
		for _, record := range reply.Answer {
			answer += dns.Field(record, 1)
		}
		assert.Equal(t, answer, c.answer)
		assert.Equal(t, known, c.known)
		assert.Equal(t, reply.Rcode == dns.RcodeSuccess, c.known)
	}
}

// A reply is never itself answered, or two resolvers could keep each other busy.
func FuzzResolver(f *testing.F) {
	f.Add(question(f, "web.", dns.TypeA))
	f.Fuzz(func(t *testing.T, request []byte) {
		reply, _ := names.answer(request)
		again, _ := names.answer(reply)
		assert.Assert(t, again == nil)
	})
}
