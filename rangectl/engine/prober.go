package engine

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"math"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	agent "ranges/agent/api"
	"ranges/rangectl/api"
	"ranges/rangectl/engine/network"
	"ranges/rangectl/plan"
)

const (
	// maxFetched counts the headers too.
	maxFetched   = 1 << 20
	maxFetchTime = 5 * time.Minute
)

// prober implements [api.ProberService] for one connection.
type prober struct {
	caller *caller

	mu        sync.Mutex
	endpoints map[vantage]*network.Endpoint
}

type vantage struct {
	in      *instance
	segment string
}

func (p *prober) Fetch(ctx context.Context, req *api.FetchRequest) (*api.Fetched, error) {
	target := &agent.Target{Range: req.GetRange(), Guest: req.GetGuest()}
	in, err := p.caller.locate(target)
	if err != nil {
		return nil, err
	}
	nics := in.Plan.Guest(target.GetGuest()).Interfaces
	i := slices.IndexFunc(nics, func(nic plan.Interface) bool { return nic.Network == req.GetNetwork() })
	if i < 0 || req.GetPort() > math.MaxUint16 || !strings.HasPrefix(req.GetPath(), "/") {
		return nil, api.Refusef("%s has no %q on the port %d of the network %q", target.GetGuest(), req.GetPath(), req.GetPort(), req.GetNetwork())
	}
	address := netip.AddrPortFrom(nics[i].IP, uint16(req.GetPort()))
	get, err := http.NewRequest(http.MethodGet, "http://"+address.String()+req.GetPath(), nil)
	if err != nil {
		return nil, api.Refusef("%v", err)
	}
	endpoint, err := p.join(vantage{in, req.GetNetwork()}, byte(req.GetPosition()))
	if err == nil {
		err = endpoint.Pin(nics[i])
	}
	if err != nil {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, min(time.Duration(req.GetTimeoutMs())*time.Millisecond, maxFetchTime))
	defer cancel()
	began, fetched := time.Now(), &api.Fetched{}
	conn, _, err := endpoint.Dial(limited, address)
	if conn != nil {
		defer conn.Close()
		context.AfterFunc(limited, func() { _ = conn.Close() })
		fetched = exchange(conn, get)
	}
	fetched.ElapsedNs = time.Since(began).Nanoseconds()
	if in.state() == api.Removing {
		err = in.errRemoved()
	}
	return fetched, cmp.Or(err, ctx.Err())
}

// exchange follows no redirect and unpacks nothing, since the other end is hostile.
func exchange(conn net.Conn, get *http.Request) *api.Fetched {
	get.Close = true
	_ = get.Write(conn) // a server may answer without reading
	resp, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxFetched)), get)
	if err != nil {
		return &api.Fetched{}
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return &api.Fetched{Status: uint32(resp.StatusCode), Body: body}
}

func (p *prober) join(v vantage, position byte) (*network.Endpoint, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if known := p.endpoints[v]; known != nil {
		return known, nil
	}
	endpoint, err := v.in.network.Join(v.in.Plan, v.segment, position)
	if err != nil {
		return nil, err
	}
	if p.endpoints == nil {
		p.endpoints = map[vantage]*network.Endpoint{}
	}
	p.endpoints[v] = endpoint
	context.AfterFunc(p.caller.connected, endpoint.Close)
	return endpoint, nil
}
