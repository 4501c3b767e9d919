package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"ranges/images"
	"ranges/rangectl/client"
	"ranges/rangectl/engine"
	"ranges/rangectl/settings"
	"ranges/rangectl/setup"
	shim "ranges/shim/api"
)

type serveFlags struct {
	engine.Config
	group              string
	onDemand, detached bool
}

func serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use: "serve", Short: "Run the engine in the foreground", Args: arguments(0, 0),
		Long: "Run the engine, for root and for the members of a group. Ranges keep running when it stops.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			f.Ready = func() { _, _ = daemon.SdNotify(true, daemon.SdNotifyReady) }
			if !f.onDemand && !f.detached {
				return f.serve(cmd.Context())
			}
			syscall.CloseOnExec(client.ReadyFD)
			starter := os.NewFile(client.ReadyFD, "starter")
			f.Ready = func() { _ = starter.Close() }
			err := f.serve(cmd.Context())
			if err != nil {
				_, _ = starter.WriteString(err.Error())
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.Socket, "socket", settings.SystemSocket, "listen for the group at `PATH`")
	flags.StringVar(&f.group, "group", settings.SystemGroup, "admit the members of this group, by `NAME` or number")
	flags.StringVar(&f.Containerd, "containerd", "", "use the containerd at `ADDRESS` instead of a private one")
	flags.BoolVar(&f.onDemand, "on-demand", false, "serve root only, and exit when idle")
	flags.BoolVar(&f.detached, "detached", false, "report the outcome of starting on descriptor 3")
	_ = errors.Join(flags.MarkHidden("on-demand"), flags.MarkHidden("detached"))
	return cmd
}

// configure fills in what every engine takes from its environment.
func configure(c *engine.Config) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("the engine must run as root: sudo rangectl serve")
	}
	syscall.Umask(0o022) // not the caller's, which would end up in images
	if c.Folders, err = settings.Locate(); err != nil {
		return err
	}
	c.Accelerator, c.Uplink = os.Getenv(shim.AcceleratorVariable), os.Getenv(settings.UplinkVariable)
	if c.Cache, err = images.DefaultCache(); err != nil {
		return err
	}
	config, err := settings.LoadConfig()
	if err != nil {
		return err
	}
	return config.ExportDownloadSettings()
}

func (f *serveFlags) serve(ctx context.Context) (err error) {
	if err := configure(&f.Config); err != nil {
		return err
	}
	if f.onDemand {
		seconds, err := settings.Number(settings.IdleVariable, 60.0, 0.1)
		if err != nil {
			return err
		}
		f.Socket, f.Idle = "", time.Duration(seconds*float64(time.Second))
	} else if f.Group, err = groupID(f.group); err != nil {
		return err
	}
	return engine.Serve(ctx, f.Config)
}

func groupID(name string) (int, error) {
	if id, err := strconv.Atoi(name); err == nil {
		return id, nil
	}
	if name == settings.SystemGroup {
		return setup.Group()
	}
	group, err := user.LookupGroup(name)
	if err != nil {
		return 0, fmt.Errorf("--group: %w", err)
	}
	return strconv.Atoi(group.Gid)
}
