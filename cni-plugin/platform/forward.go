package platform

import (
	"net"
	"time"

	"github.com/miekg/dns"
)

const (
	// atOnce is how many requests are answered at a time.
	atOnce = 16
	// largest is the reply that is asked for, since nothing can be asked again over TCP.
	largest = 4096
)

// forwarder asks the machine's resolvers. It has every socket that it will need, as it can open none later.
type forwarder chan []*dns.Conn

func newForwarder() forwarder {
	servers := []string{"127.0.0.1"}
	if config, err := dns.ClientConfigFromFile("/etc/resolv.conf"); err == nil && len(config.Servers) > 0 {
		servers = config.Servers[:min(3, len(config.Servers))]
	}
	f := make(forwarder, atOnce)
	for range atOnce {
		var conns []*dns.Conn
		for _, server := range servers {
			// There is no route to it on a machine that is offline.
			if conn, err := net.Dial("udp", net.JoinHostPort(server, "53")); err == nil {
				conns = append(conns, &dns.Conn{Conn: conn})
			}
		}
		f <- conns
	}
	return f
}

// ask passes on only the question, so nothing else of a guest's making reaches a resolver.
func (f forwarder) ask(query *dns.Msg) *dns.Msg {
	conns := <-f
	defer func() { f <- conns }()
	reply := new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	request := new(dns.Msg).SetQuestion(query.Question[0].Name, query.Question[0].Qtype).SetEdns0(largest, false)
	for _, conn := range conns {
		answer, _, err := (&dns.Client{Timeout: 2 * time.Second}).ExchangeWithConn(request, conn)
		if err == nil && (answer.Rcode == dns.RcodeSuccess || answer.Rcode == dns.RcodeNameError) {
			reply.Rcode, reply.Answer, reply.Ns = answer.Rcode, answer.Answer, answer.Ns
			break
		}
	}
	reply.RecursionAvailable, reply.Compress = true, true
	return reply
}
