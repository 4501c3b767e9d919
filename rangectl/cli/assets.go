package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"ranges/images"
	"ranges/rangectl/assets"
	"ranges/rangectl/client"
	"ranges/rangectl/settings"
)

func newAssetsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "assets", Short: "Update the guest kernel, or carry it and the catalog to an offline host", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	var imageNames []string
	export := &cobra.Command{
		Use: "export FILE", Short: "Write the guest kernel and the catalog's images to a file", Args: arguments(1, 1),
		RunE: withAssetStore(func(ctx context.Context, store assets.Store, args []string) error {
			return store.ExportFile(ctx, args[0], imageNames)
		}),
	}
	export.Flags().StringSliceVar(&imageNames, "image", nil,
		"include only this catalog image; repeatable (default: all Debian images, and the Ubuntu ones that are built)")
	cmd.AddCommand(export, &cobra.Command{
		Use: "import FILE", Short: "Add an exported file to the engine's cache", Args: arguments(1, 1),
		Long: "Add an exported file to the engine's cache. It contains programs that run as root, so it must be trusted.",
		RunE: withAssetStore(func(ctx context.Context, store assets.Store, args []string) error {
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			update, err := store.Import(ctx, file)
			if err != nil {
				return err
			}
			progress("imported the assets into " + store.Cache.Dir)
			return printKernelUpdate(update)
		}),
	}, &cobra.Command{
		Use: "update", Short: "Fetch the latest guest kernel, and use it once it has booted", Args: arguments(0, 0),
		RunE: withAssetStore(func(ctx context.Context, store assets.Store, _ []string) error {
			update, err := store.UpdateKernel(ctx)
			if err != nil {
				return err
			}
			return printKernelUpdate(update)
		}),
	})
	return cmd
}

// withAssetStore gives a command the cache of root's engine.
func withAssetStore(run func(context.Context, assets.Store, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if _, isCluster := settings.Cluster(); isCluster {
			return errors.New(`a cluster's guest kernel is in its image, so "assets" does not apply; run: make image`)
		}
		if os.Geteuid() != 0 {
			return fmt.Errorf("assets are shared by all users, so this needs root: sudo %s", cmd.UseLine())
		}
		syscall.Umask(0o022) // as in the engine: the caller's would end up in images
		config, err := settings.LoadConfig()
		if err != nil {
			return err
		}
		if err := config.ExportDownloadSettings(); err != nil {
			return err
		}
		return connected(func(ctx context.Context, c *client.Client, args []string) error {
			info, keepAlive, err := c.Info(ctx)
			if err != nil {
				return err
			}
			defer keepAlive.Close()
			return run(ctx, assets.Store{
				Cache:       images.Cache{Dir: info.GetCache(), Progress: progress},
				Accelerator: cmp.Or(client.Accelerator(), info.GetAccelerator(), config.Accelerator),
			}, args)
		})(cmd, args)
	}
}

func printKernelUpdate(update images.KernelUpdate) error {
	if !update.Changed {
		progress("the guest kernel is unchanged")
	} else if update.PreviousRelease != "" {
		progress(fmt.Sprintf("replaced the guest kernel %s; running ranges and snapshots keep it", update.PreviousRelease))
	}
	_, err := fmt.Println(update.Release)
	return err
}
