package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"ranges/agent/api"
)

// ttl is Docker's.
const ttl = 600

// contain gives the guest a container's names, at Docker's own address for them.
func contain(c *api.Container) error {
	if c.GetResolver() == nil {
		return nil
	}
	// This leaves a service free to be a DNS server on all addresses.
	shared := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		return errors.Join(raw.Control(func(fd uintptr) {
			err = errors.Join(unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1))
		}), err)
	}}
	conn, err := shared.ListenPacket(context.Background(), "udp4", api.ResolverAddress+":53")
	if err != nil {
		return err
	}
	go newResolver(c.GetResolver()).serve(conn)
	return nil
}

type resolver struct {
	// records are by name, in lower case with a final dot.
	records   map[string][]dnsmessage.ResourceBody
	upstreams []string
}

func newResolver(config *api.Resolver) *resolver {
	r := &resolver{records: map[string][]dnsmessage.ResourceBody{}, upstreams: config.GetUpstreams()}
	for _, n := range config.GetNames() {
		address, addressErr := netip.ParseAddr(n.GetAddress())
		name, err := dnsmessage.NewName(n.GetName() + ".")
		if err != nil || addressErr != nil {
			continue
		}
		a := address.As4()
		r.records[name.String()] = append(r.records[name.String()], &dnsmessage.AResource{A: a})
		if reverse := fmt.Sprintf("%d.%d.%d.%d.in-addr.arpa.", a[3], a[2], a[1], a[0]); r.records[reverse] == nil {
			r.records[reverse] = []dnsmessage.ResourceBody{&dnsmessage.PTRResource{PTR: name}}
		}
	}
	return r
}

func (r *resolver) serve(conn net.PacketConn) {
	waiting := make(chan struct{}, 256)
	for {
		request := make([]byte, 1500)
		n, from, err := conn.ReadFrom(request)
		if err != nil {
			continue
		}
		reply, known := r.answer(request[:n])
		if reply == nil {
			continue
		}
		if known {
			_, _ = conn.WriteTo(reply, from)
			continue
		}
		select {
		case waiting <- struct{}{}:
			go func() {
				_, _ = conn.WriteTo(r.forward(request[:n], reply), from)
				<-waiting
			}()
		default: // the client asks again
		}
	}
}

// answer returns the reply to a request. If the name is not known, that reports a failure.
func (r *resolver) answer(request []byte) (reply []byte, known bool) {
	var parser dnsmessage.Parser
	header, headerErr := parser.Start(request)
	question, err := parser.Question()
	if headerErr != nil || err != nil || header.Response {
		return nil, false
	}
	header.Response, header.RecursionAvailable, header.AuthenticData = true, true, false
	message := dnsmessage.Message{Header: header, Questions: []dnsmessage.Question{question}}
	records, known := r.records[strings.ToLower(question.Name.String())]
	if !known {
		message.RCode = dnsmessage.RCodeServerFailure
	}
	for _, body := range records {
		if _, forward := body.(*dnsmessage.AResource); (forward && question.Type == dnsmessage.TypeA) || (!forward && question.Type == dnsmessage.TypePTR) {
			message.Answers = append(message.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: ttl}, Body: body,
			})
		}
	}
	reply, _ = message.Pack()
	return reply, known
}

// forward returns the first upstream's reply that comes, or else failure.
func (r *resolver) forward(request, failure []byte) []byte {
	for _, upstream := range r.upstreams {
		conn, err := net.Dial("udp4", upstream+":53")
		if err != nil {
			continue
		}
		_ = conn.SetDeadline(time.Now().Add(4 * time.Second))
		_, _ = conn.Write(request)
		reply := make([]byte, 8<<10)
		n, err := conn.Read(reply)
		if _ = conn.Close(); err == nil {
			return reply[:n]
		}
	}
	return failure
}
