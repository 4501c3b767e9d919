package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/client"
	"ranges/rangectl/doctor"
	"ranges/rangectl/provider"
	"ranges/rangectl/settings"
	"ranges/rangectl/setup"
	shim "ranges/shim/api"
)

func doctorCommand() *cobra.Command {
	var asJSON, selfTest bool
	cmd := &cobra.Command{
		Use: "doctor", Short: "Check this machine, through to a real boot", Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			var checks []doctor.Check
			for check := range doctor.Examine(cmd.Context(), selfTest, progress) {
				if checks = append(checks, check); !asJSON {
					fmt.Println(check)
				}
			}
			if asJSON {
				if err := printJSON(checks); err != nil {
					return err
				}
			}
			if slices.ContainsFunc(checks, func(c doctor.Check) bool { return !c.OK }) {
				return exitCode(1)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&selfTest, "self-test", false, "also test and time a clone, a pause, a snapshot and a transfer")
	return cmd
}

func setupCommand() *cobra.Command {
	var changes settings.Config
	cmd := &cobra.Command{
		Use: "setup", Short: "Install the engine as a system service", Args: arguments(0, 0),
		Long: "Install the engine as a system service, for root and the members of the group rangectl.\n" +
			"The user who ran sudo joins the group. Run it again to upgrade; ranges keep running.",
		RunE: func(cmd *cobra.Command, _ []string) error { return setup.Install(cmd.Context(), changes, progress) },
	}
	cmd.Flags().StringVar(&changes.Accelerator, "accel", "", "run guests on kvm, or accept emulation with tcg (default: as before)")
	cmd.Flags().StringVar(&changes.Uplink, "uplink", "", `let ranges out through this CNI network, "default" for the built-in NAT, or "none" (default: as before)`)
	cmd.Flags().StringVar(&changes.DebianMirror, "debian-mirror", "",
		`fetch the guest kernel and the catalog from the Debian archive at this URL, or "none" (default: as before)`)
	cmd.Flags().StringVar(&changes.Proxy, "proxy", "",
		`reach archives and registries through the HTTP proxy at this URL, or "none" (default: as before)`)
	cmd.Flags().StringVar(&changes.CAFile, "ca-file", "",
		`also trust the certificates in this PEM file for archives and registries, or "none" (default: as before)`)
	return cmd
}

func ctrCommand() *cobra.Command {
	return &cobra.Command{
		Use: "ctr ARGS...", Short: "Run containerd's ctr against the engine's containerd", DisableFlagParsing: true,
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			info, keepAlive, err := c.Info(ctx)
			if err != nil {
				return err
			}
			if info.GetCluster() != "" {
				return errors.New(`each range of a cluster has a containerd of its own. Find its Pod with "rangectl ls --json", and run: kubectl exec POD -- rangectl ctr`)
			} else if info.GetContainerd() == "" {
				return errors.New("only root may use containerd: sudo rangectl ctr")
			}
			if args, err = prepareRun(ctx, c, args); err != nil {
				return err
			}
			program, err := images.Sibling("ctr")
			if err != nil {
				return err
			}
			// ctr inherits our connection, so that the engine stays for as long as it runs.
			if _, err := unix.FcntlInt(keepAlive.Fd(), unix.F_SETFD, 0); err != nil {
				return err
			}
			defer keepAlive.Close()
			env := append(os.Environ(), "CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS=1") // about a daemon that the user does not configure
			return syscall.Exec(program, append([]string{"ctr", "--address", info.GetContainerd(), "--namespace", info.GetNamespace()}, args...), env)
		}),
	}
}

// prepareRun, if the arguments make a container for our runtime, gets what its
// first use needs with progress shown, and passes on the choice of accelerator.
func prepareRun(ctx context.Context, c *client.Client, args []string) ([]string, error) {
	verb := slices.IndexFunc(args, func(arg string) bool { return arg == "run" || arg == "create" })
	runtime := slices.IndexFunc(args, func(arg string) bool { return strings.TrimPrefix(arg, "--runtime=") == shim.Runtime })
	if verb < 0 || runtime < verb {
		return args, nil
	}
	host, err := c.Probe(ctx, progress)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(args, func(arg string) bool { return images.Lookup(arg) != nil }); i > verb {
		if _, err := client.Follow(ctx, c, api.EngineClient.BuildImage, &api.Name{Name: args[i]}, progress); err != nil {
			return nil, err
		}
	}
	return slices.Insert(args, verb+1, "--annotation", shim.AcceleratorAnnotation+"="+host.GetAccelerator()), nil
}

func providerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "provider", Short: "Serve one Inspect eval (the Python package runs this)", Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return provider.Serve(cmd.Context(), os.Stdin) },
	}
	cmd.AddCommand(&cobra.Command{
		Use: "cleanup [NAME]", Short: `What "inspect sandbox cleanup range" runs`, Args: arguments(0, 1),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			return provider.Cleanup(ctx, c, append(args, "")[0])
		}),
	})
	cmd.AddCommand(taskCommands()...)
	return cmd
}
