package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	agent "ranges/agent/api"
	"ranges/rangectl/api"
	"ranges/rangectl/plan"
	shim "ranges/shim/api"
)

// mustCheck reports whether a guest is booting from what its recipes made, and claims to have services.
func (b *blueprint) mustCheck(in *instance, g *plan.Guest, origin func(*shim.Options)) bool {
	if len(g.Recipes) == 0 || len(g.Listeners) == 0 || in.provisioning != nil || b.snapshot != nil {
		return false
	}
	options := &shim.Options{Guest: g.Name}
	origin(options)
	return options.GetRestoreFrom() == ""
}

// checkServices waits for a provisioned guest's services to listen. It is the booted
// disk that is checked, since a service that a recipe only started would be in no sample.
func (b *blueprint) checkServices(ctx context.Context, in *instance, g *plan.Guest) error {
	deadline := time.Now().Add(b.readyTimeout)
	for _, service := range g.Listeners {
		var fault string
		var err error
		if in.Scratch {
			fault, err = in.checkVersion(ctx, g.Name, service)
		}
		if err == nil && fault == "" && service.Port != 0 {
			fault, err = in.awaitListener(ctx, g.Name, in.ports(service), deadline)
		}
		if err != nil {
			return err
		} else if fault == "" {
			continue
		}
		if in.Scratch {
			err = b.forgetProvisioned(ctx, g.Name) // or a recipe that failed in silence would never be run again
		}
		return errors.Join(api.Refusef("service-not-verified: %q: %s", service.Name, fault), err)
	}
	return nil
}

// ports returns a service's port and, if that is the default of a drawn variable, the value drawn.
func (in *instance) ports(service plan.Listener) []string {
	ports := []string{strconv.Itoa(service.Port)}
	var drawn map[string]json.RawMessage
	_ = json.Unmarshal(in.Draws, &drawn)
	for _, d := range in.Plan.Draws {
		if d.Default == ports[0] {
			ports = append(ports, strings.Trim(string(drawn[d.Name]), `"`))
		}
	}
	return slices.Compact(ports)
}

// awaitListener polls, since the kernel has no event for a socket that has begun to listen.
func (in *instance) awaitListener(ctx context.Context, guest string, ports []string, deadline time.Time) (fault string, _ error) {
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		for _, table := range []string{"tcp", "tcp6", "udp", "udp6"} {
			text, err := in.networkTable(ctx, guest, table)
			if err != nil || slices.ContainsFunc(listening(table, text), func(port string) bool { return slices.Contains(ports, port) }) {
				return "", err
			}
		}
		if time.Now().After(deadline) {
			return fmt.Sprintf("nothing listens on port %s after a boot. A recipe must enable its service, not only start it", strings.Join(ports, " or ")), nil
		}
		time.Sleep(pause)
	}
}

// listening returns the ports in one of the kernel's tables of sockets that wait for a peer.
func listening(table, text string) (ports []string) {
	waiting := map[string]string{"tcp": "0A", "udp": "07"}[table[:3]]
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) > 3 && fields[3] == waiting {
			_, hex, _ := strings.Cut(fields[1], ":")
			port, _ := strconv.ParseUint(hex, 16, 16)
			ports = append(ports, fmt.Sprint(port))
		}
	}
	return ports
}

func (in *instance) checkVersion(ctx context.Context, guest string, service plan.Listener) (fault string, _ error) {
	if service.Version == "" && service.Package == "" {
		return "", nil
	}
	name := cmp.Or(service.Package, service.Name)
	query := &agent.Command{Argv: agent.Bytes([]string{"dpkg-query", "--show", "--showformat=${db:Status-Status} ${Version}\\n", "--", name})}
	answer, _, err := in.operate(ctx, guest, &agent.Operation{User: "0", Kind: &agent.Operation_Command{Command: query}})
	line, _, _ := strings.Cut(answer, "\n")
	switch installed, ok := strings.CutPrefix(line, "installed "); {
	case err != nil:
		return "", err
	case !ok && service.Package != "":
		return fmt.Sprintf("the package %q is not installed", name), nil
	case ok && !hasVersion(installed, service.Version):
		return fmt.Sprintf("the package %q has the version %.80q, not %q", name, installed, service.Version), nil
	}
	return "", nil
}

var (
	epoch     = regexp.MustCompile(`^\d+:`)
	component = regexp.MustCompile(`\d+|[a-zA-Z]+`)
)

// hasVersion compares whole components, so that 1.2 is a version of 1.2.3-4 and of 1:1.2p1, and not of 1.22.
func hasVersion(installed, wanted string) bool {
	split := func(version string) []string { return component.FindAllString(epoch.ReplaceAllString(version, ""), -1) }
	have, want := split(installed), split(wanted)
	return len(want) <= len(have) && slices.Equal(have[:len(want)], want)
}
