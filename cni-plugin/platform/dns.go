package platform

import (
	"net"
	"slices"
	"strings"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"

	"ranges/cni-plugin/config"
)

// ttl is short, so that a guest follows an outside name as it moves.
const ttl = 30

type dnsServer struct {
	*config.DNS
	// outside are the names that this segment's policies allow.
	outside   []string
	resolved  *answers
	forwarder forwarder
}

func (s *dnsServer) answer(request []byte, from net.Addr) ([]byte, net.Addr) {
	var query dns.Msg
	if query.Unpack(request) != nil || query.Response {
		return nil, nil
	}
	reply := s.reply(&query)
	// A container's resolver has no TCP to fall back on, and no link here is too narrow for a whole reply.
	if !s.Forward {
		reply.Truncate(dns.MinMsgSize)
	}
	packed, _ := reply.Pack()
	return packed, from
}

func (s *dnsServer) serveStreams(l net.Listener) {
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { _ = w.WriteMsg(s.reply(query)) })
	_ = (&dns.Server{Listener: netutil.LimitListener(l, 32), Handler: handler}).ActivateAndServe()
}

func (s *dnsServer) reply(query *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	if len(query.Question) != 1 || query.Opcode != dns.OpcodeQuery {
		return reply.SetRcode(query, dns.RcodeNotImplemented)
	}
	question := query.Question[0]
	name := strings.ToLower(strings.TrimSuffix(question.Name, "."))
	addresses, known := s.Records[name]
	if _, allowed := slices.BinarySearch(s.outside, name); !known && allowed {
		if addresses, known = s.resolved.get(name), true; len(addresses) == 0 {
			return reply.SetRcode(query, dns.RcodeServerFailure)
		}
	}
	switch {
	case !known && s.Zone != "" && strings.HasSuffix(name, "."+s.Zone):
		reply.Rcode = dns.RcodeNameError
	case !known && s.Forward:
		return s.forwarder.ask(query)
	case !known:
		// Unlike a denial, this makes a client go on to its next resolver.
		return reply.SetRcode(query, dns.RcodeRefused)
	case question.Qtype == dns.TypeA || question.Qtype == dns.TypeANY:
		for _, address := range addresses {
			header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: ttl}
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: address.AsSlice()})
		}
	}
	// Some clients take an answer from a server that offers no recursion for a mere referral.
	reply.Authoritative, reply.RecursionAvailable = true, true
	return reply
}
