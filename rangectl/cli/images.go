package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/protobuf/types/known/emptypb"

	agent "ranges/agent/api"
	"ranges/rangectl/api"
	"ranges/rangectl/client"
)

func imagesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "images", Short: "Pull, import, build and remove images", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(imagesLsCommand(), &cobra.Command{
		Use: "pull REF", Short: "Pull what a reference names now, and print its digest", Args: arguments(1, 1),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := c.RefreshImage(ctx, args[0], progress); err != nil {
				return err
			}
			return printDigest(ctx, c, args[0])
		}),
	}, importCommand(), &cobra.Command{
		Use: "export NAME", Short: "Write an image to standard output, as an OCI archive", Args: arguments(1, 1),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			if term.IsTerminal(int(os.Stdout.Fd())) {
				return errors.New("an archive is not for a terminal; redirect it to a file")
			}
			return c.ExportImage(ctx, args[0], os.Stdout)
		}),
	}, imagesBuildCommand(), &cobra.Command{
		Use: "tag SOURCE NAME", Short: "Give an image another name", Args: arguments(2, 2),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			_, err := client.Follow(ctx, c, api.EngineClient.TagImage, &api.TagRequest{Source: args[0], Name: args[1]}, progress)
			return err
		}),
	}, &cobra.Command{
		Use: "rm NAME...", Short: "Remove images that no range uses", Args: arguments(1, -1),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			var errs []error
			for _, name := range args {
				if err := c.RemoveImage(ctx, name); err != nil {
					errs = append(errs, errors.New(agent.Message(err)))
				}
			}
			return errors.Join(errs...)
		}),
	}, pruneCommand())
	return cmd
}

func printDigest(ctx context.Context, c *client.Client, name string) error {
	info, err := c.InspectImage(ctx, name)
	if err == nil {
		_, err = fmt.Println(info.Digest)
	}
	return err
}

func imagesLsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "ls", Short: "List the catalog and your images", Args: arguments(0, 0),
		RunE: connected(func(ctx context.Context, c *client.Client, _ []string) error {
			list, err := client.Call(ctx, c, api.EngineClient.ListImages, &emptypb.Empty{})
			if err != nil {
				return err
			}
			var objects []map[string]any
			rows := [][]string{{"NAME", "KIND", "SIZE", "DIGEST"}}
			for _, image := range list.GetImages() {
				row := []string{image.GetName(), "tag", units.BytesSize(float64(image.GetSize())), image.GetDigest()}
				if image.GetCatalog() {
					row[1] = "catalog"
				} else if image.GetDisk() {
					row[1] = "disk"
				}
				if image.GetDigest() == "" {
					row[2], row[3] = "-", "built on first use"
				}
				rows = append(rows, row)
				objects = append(objects, map[string]any{"name": image.GetName(), "kind": row[1], "size": image.GetSize(), "digest": image.GetDigest()})
			}
			if asJSON {
				return printJSON(objects)
			}
			return printTable(rows)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// dockerPrefix marks an image of a Docker daemon's, as it does for skopeo and podman.
const dockerPrefix = "docker-daemon:"

func importCommand() *cobra.Command {
	var disk bool
	cmd := &cobra.Command{
		Use: "import SOURCE NAME", Short: "Make an image of an archive, a disk or an image of Docker's, and print its digest", Args: arguments(1, 2),
		Long: "SOURCE is a file, - for standard input, or " + dockerPrefix + "IMAGE, for which NAME defaults to IMAGE.\n" +
			"A file is an OCI or \"docker save\" archive, a tar of a root filesystem, or a qcow2 or raw disk.\n" +
			"It may be compressed with gzip, zstd, bzip2 or xz.",
	}
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, args []string) error {
		if image, ok := strings.CutPrefix(args[0], dockerPrefix); ok {
			args = append(args, image)
		}
		if len(args) < 2 {
			return usage(cmd)
		}
		content, err := openImport(ctx, args[0])
		if err != nil {
			return err
		}
		defer content.Close()
		send := c.ImportImage
		if disk {
			send = c.ImportDisk
		}
		if err := send(ctx, args[1], content, progress); err != nil {
			return err
		}
		return printDigest(ctx, c, args[1])
	})
	cmd.Flags().BoolVar(&disk, "disk", false, "take the file for a disk even if it has no boot sector")
	return cmd
}

func openImport(ctx context.Context, source string) (io.ReadCloser, error) {
	if image, ok := strings.CutPrefix(source, dockerPrefix); ok {
		// Docker's own client knows its contexts, certificates and ssh.
		r, w := io.Pipe()
		go func() { w.CloseWithError(client.Pipe(exec.CommandContext(ctx, "docker", "save", "--", image), nil, w)) }()
		return r, nil
	}
	if source == "-" {
		return os.Stdin, nil
	}
	return os.Open(source)
}

func pruneCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use: "prune", Short: "Free the space that no image or range needs", Args: arguments(0, 0),
		RunE: connected(func(ctx context.Context, c *client.Client, _ []string) error {
			pruned, err := c.PruneImages(ctx, all)
			if err != nil {
				return err
			}
			for _, name := range pruned.GetRemoved() {
				fmt.Println("removed", name)
			}
			_, err = fmt.Println("freed", units.BytesSize(float64(pruned.GetFreedBytes())))
			return err
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "first remove every image of yours that no range uses, even one that you imported")
	return cmd
}
