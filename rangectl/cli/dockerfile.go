package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"ranges/rangectl/api"
	"ranges/rangectl/client"
	"ranges/rangectl/dockerfile"
)

func imagesBuildCommand() *cobra.Command {
	var b dockerfile.Build
	var args, labels, contexts []string
	cmd := &cobra.Command{
		Use: "build NAME [CONTEXT]", Short: "Build a Dockerfile, or an image of the catalog", Args: arguments(1, 2),
		Long: "Build the Dockerfile in the folder CONTEXT, tag the image as NAME and print its digest.\n" +
			"With no CONTEXT, build the catalog's image NAME now, rather than on first use.",
	}
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, operands []string) (err error) {
		if len(operands) == 1 {
			if cmd.Flags().NFlag() > 0 {
				return errors.New("these flags are for a Dockerfile; give its context's folder after the name")
			}
			_, err := client.Follow(ctx, c, api.EngineClient.BuildImage, &api.Name{Name: operands[0]}, progress)
			return err
		}
		b.Tag, b.Context = operands[0], operands[1]
		if b.Dockerfile != "" {
			if b.Dockerfile, err = filepath.Abs(b.Dockerfile); err != nil {
				return err
			}
		}
		b.Args, b.Labels, b.AdditionalContexts = pairs(args, os.LookupEnv), pairs(labels, empty), pairs(contexts, empty)
		if err := b.Run(ctx, c, progress); err != nil {
			return err
		}
		return printDigest(ctx, c, b.Tag)
	})
	flags := cmd.Flags()
	flags.StringVarP(&b.Dockerfile, "file", "f", "", "the Dockerfile (default: the one in CONTEXT)")
	flags.StringVar(&b.Target, "target", "", "the stage to build (default: the last)")
	flags.StringVar(&b.Network, "network", "", `"none" keeps RUN steps offline`)
	flags.StringArrayVar(&args, "build-arg", nil, "set an ARG (`NAME=VALUE`, or NAME to take it from the environment; repeatable)")
	flags.StringArrayVar(&labels, "label", nil, "label the image (`NAME=VALUE`, repeatable)")
	flags.StringArrayVar(&contexts, "build-context", nil, "name another folder, URL or docker-image:// (`NAME=SOURCE`, repeatable)")
	flags.BoolVar(&b.NoCache, "no-cache", false, "run every step anew")
	flags.BoolVar(&b.Pull, "pull", false, "pull the bases anew")
	return cmd
}

// pairs reads NAME=VALUE flags. For a bare name it asks lookup.
func pairs(flags []string, lookup func(string) (string, bool)) map[string]string {
	values := map[string]string{}
	for _, flag := range flags {
		name, value, given := strings.Cut(flag, "=")
		if !given {
			value, given = lookup(name)
		}
		if given {
			values[name] = value
		}
	}
	return values
}

func empty(string) (string, bool) { return "", true }
