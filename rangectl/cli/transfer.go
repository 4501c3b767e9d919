package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"ranges/rangectl/client"
)

func pushSnapshotCommand() *cobra.Command {
	return &cobra.Command{
		Use: "push SNAPSHOT REF", Short: "Put a snapshot in an OCI registry, and print its digest", Args: arguments(2, 2),
		Long: "Put a snapshot in an OCI registry, with Docker's credentials, and print its digest.\n" +
			"It holds its guests' images, disks and memory, and so every secret that they had.",
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			pushed, err := c.PushSnapshot(ctx, args[0], args[1], progress)
			if err == nil {
				_, err = fmt.Println(pushed)
			}
			return err
		}),
	}
}

func pullSnapshotCommand() *cobra.Command {
	return &cobra.Command{
		Use: "pull REF [SNAPSHOT]", Short: "Get a snapshot from an OCI registry, and print its name", Args: arguments(1, 2),
		Long: "Get a snapshot from an OCI registry, with Docker's credentials, and print its name.\n" +
			"That is SNAPSHOT, or else the last part of the repository's name.",
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			name, err := c.PullSnapshot(ctx, args[0], append(args, "")[1], progress)
			if err == nil {
				_, err = fmt.Println(name)
			}
			return err
		}),
	}
}
