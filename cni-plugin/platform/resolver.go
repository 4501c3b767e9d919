package platform

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"ranges/cni-plugin/config"
	"ranges/cni-plugin/firewall"
)

const (
	// admittedFor outlasts the time for which clients cling to an answer.
	admittedFor = 10 * time.Minute
	lookupLimit = 10 * time.Second
)

// resolution is one message from the resolver to the server.
type resolution struct {
	Name      string
	Addresses []netip.Addr
}

// prepareResolver looks names up on its own schedule, so nothing that a guest asks is ever sent out.
func prepareResolver(j job, server *os.File) (func(), error) {
	namespace, err := os.Open(j.Netns)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	out := json.NewEncoder(server)
	follow := func(position int, name string) {
		for seen := map[netip.Addr]time.Time{}; ; {
			addresses := lookup(name)
			for _, address := range addresses {
				seen[address] = time.Now()
			}
			maps.DeleteFunc(seen, func(_ netip.Addr, at time.Time) bool { return time.Since(at) > admittedFor })
			mu.Lock()
			// Admitted before any guest can learn of them.
			if firewall.Admit(int(namespace.Fd()), position, slices.Collect(maps.Keys(seen))) != nil {
				addresses = nil
			}
			if out.Encode(resolution{name, addresses}) != nil {
				os.Exit(1) // the server has gone
			}
			mu.Unlock()
			if len(addresses) == 0 {
				time.Sleep(2 * time.Second)
			} else {
				time.Sleep(ttl * time.Second)
			}
		}
	}
	return func() {
		var all sync.WaitGroup
		for i, name := range config.Names(j.Network.Segments...) {
			all.Go(func() { follow(i, name) })
		}
		all.Wait()
	}, nil
}

func lookup(name string) []netip.Addr {
	ctx, cancel := context.WithTimeout(context.Background(), lookupLimit)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip4", name+".")
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	return addresses
}

// answers is what the server has been told by the resolver.
type answers struct {
	// first has, for each name, a channel that is closed once it has been looked up.
	first  map[string]chan struct{}
	latest sync.Map
}

func newAnswers(names []string) *answers {
	a := &answers{first: map[string]chan struct{}{}}
	for _, name := range names {
		a.first[name] = make(chan struct{})
	}
	return a
}

func (a *answers) follow(resolver io.Reader) {
	for in := json.NewDecoder(resolver); ; {
		var r resolution
		if in.Decode(&r) != nil {
			return
		}
		// After a look-up that failed, the last good answer is still admitted for a while.
		_, before := a.latest.LoadOrStore(r.Name, r.Addresses)
		if !before {
			close(a.first[r.Name])
		} else if len(r.Addresses) > 0 {
			a.latest.Store(r.Name, r.Addresses)
		}
	}
}

func (a *answers) get(name string) []netip.Addr {
	select {
	case <-a.first[name]:
	case <-time.After(lookupLimit):
	}
	value, _ := a.latest.Load(name)
	addresses, _ := value.([]netip.Addr)
	return addresses
}
