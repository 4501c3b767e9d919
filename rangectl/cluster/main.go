// Command range-cluster has all of rangectl that speaks to Kubernetes: a
// client's gateway to a cluster, and the device plugin of the cluster's nodes.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	_ "ranges/rangectl/ballast"
	"ranges/rangectl/cluster/devices"
	"ranges/rangectl/cluster/gateway"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "range-cluster:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	switch {
	case len(args) == 2 && args[0] == "gateway":
		return gateway.Serve(ctx, os.Stdin, args[1])
	case len(args) == 1 && args[0] == "devices":
		return devices.Serve(ctx)
	}
	return errors.New("this program is for rangectl and its manifests to run")
}
