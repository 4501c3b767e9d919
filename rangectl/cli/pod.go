package cli

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/spf13/cobra"

	"ranges/rangectl/cluster/tunnel"
	"ranges/rangectl/engine"
	"ranges/rangectl/engine/mirror"
	"ranges/rangectl/engine/network"
	"ranges/rangectl/registry"
	"ranges/rangectl/settings"
)

// podCommand is what runs in a cluster's Pods.
func podCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pod", Hidden: true}
	cmd.AddCommand(&cobra.Command{
		Use: "store", Short: "Run the engine that keeps a namespace's images and snapshots", Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return servePod(cmd.Context(), false) },
	}, &cobra.Command{
		Use: "range", Short: "Run the engine of one range, until it has nothing to hold", Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return servePod(cmd.Context(), true) },
	}, &cobra.Command{
		Use: "tunnel", Short: "Carry a client's connections to the engine over standard input and output", Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			folders, err := settings.Locate()
			if err != nil {
				return err
			}
			return tunnel.Serve(cmd.Context(), os.Stdin, os.Stdout, folders.Socket())
		},
	})
	return cmd
}

func servePod(ctx context.Context, forRange bool) error {
	c := engine.Config{Mirror: mirror.Mirror(os.Getenv(settings.RepositoryVariable)), Ready: func() {}}
	if !registry.NamesHost(string(c.Mirror) + ":tag") {
		return fmt.Errorf("%s is %q; it must be a repository, with its registry and no tag", settings.RepositoryVariable, c.Mirror)
	}
	var err error
	if c.Fence, err = network.ParseFence(os.Getenv(settings.NetworksVariable)); err == nil {
		err = c.Fence.Encloses(clusterAddresses()...)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", settings.NetworksVariable, err)
	}
	if err := configure(&c); err != nil {
		return err
	}
	if forRange {
		c.Idle, c.Eager = time.Minute, true
		// A node's images belong to no engine, so nothing else removes those that have gone out of use.
		go c.Cache.Sweep(c.Folders.State, func(digest.Digest) bool { return false })
	}
	return engine.Serve(ctx, c)
}

// clusterAddresses are what a Pod can see of the cluster's networks: the API server's Service, and its own.
func clusterAddresses() []netip.Addr {
	service, _ := netip.ParseAddr(os.Getenv("KUBERNETES_SERVICE_HOST"))
	found := []netip.Addr{service}
	own, _ := net.InterfaceAddrs()
	for _, address := range own {
		prefix, _ := netip.ParsePrefix(address.String())
		found = append(found, prefix.Addr())
	}
	return found
}
