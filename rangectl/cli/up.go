package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"ranges/rangectl/api"
	"ranges/rangectl/client"
	"ranges/rangectl/compose"
	"ranges/rangectl/compose/supply"
	"ranges/rangectl/provision"
	"ranges/rangectl/source"
)

// definition is the file and flags that up and build share.
type definition struct {
	images       []string
	snapshot     string
	readyTimeout time.Duration
	req          *api.UpRequest
	build        *provision.Build
	// project is nil for a range.yaml.
	project *compose.Project
}

func (d *definition) bind(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringArrayVar(&d.images, "image", nil, "use another image in place of one that the file names (`NAME=REF`, repeatable)")
	cmd.Flags().DurationVar(&d.readyTimeout, "ready-timeout", 0, "how long guests have to start their services (default: 180s, or more for a large range)")
	cmd.Args = arguments(0, 1)
	// Before the engine is started: a faulty file needs none.
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		if !cmd.Flags().Changed("from") {
			return d.load(cmd.Context(), fileOf(args))
		}
		if len(args)+len(d.images) > 0 || d.snapshot == "" {
			return errors.New("--from takes the name of a snapshot, which has its own definition and images: give no FILE or --image with it")
		}
		d.req = client.Fork(d.snapshot)
		d.req.ReadyTimeoutMs = max(d.readyTimeout, 0).Milliseconds()
		return nil
	}
	return cmd
}

func fileOf(args []string) string {
	return append(args, cmp.Or(source.Find("."), source.DefaultFiles[0]))[0]
}

func (d *definition) load(ctx context.Context, path string) error {
	replacements := map[string]string{}
	for _, flag := range d.images {
		name, ref, _ := strings.Cut(flag, "=")
		if name == "" || ref == "" {
			return fmt.Errorf("--image %q is not NAME=REF", flag)
		}
		replacements[name] = ref
	}
	p, project, err := source.Load(ctx, path, progress)
	if err != nil {
		return err
	}
	if err := source.ReplaceImages(p, replacements); err != nil {
		return err
	}
	if d.build, err = provision.Load(p, filepath.Dir(path)); err != nil {
		return err
	}
	if d.req, err = client.Request(ctx, p); err == nil {
		d.req.ReadyTimeoutMs = max(d.readyTimeout, 0).Milliseconds()
		d.project, d.req.FreshBoot = project, project != nil && !project.Checkpoint
	}
	return err
}

// supply builds and copies what a compose project needs, or runs a range's recipes.
func (d *definition) supply(ctx context.Context, c *client.Client) error {
	if d.project == nil {
		return d.build.Run(ctx, d.req, progress)
	}
	return (&supply.Supplier{Client: c}).Supply(ctx, d.project, progress)
}

// advise says how to reach the ports that Docker would have published.
func (d *definition) advise(name string) {
	ports := cmp.Or(d.project, &compose.Project{}).Ports
	for _, guest := range slices.Sorted(maps.Keys(ports)) {
		for _, port := range ports[guest] {
			progress(fmt.Sprintf("to publish a port: rangectl port-forward %s %s %d:%d", name, guest, port.Published, port.Target))
		}
	}
}

func upCommand() *cobra.Command {
	var d definition
	var ttl time.Duration
	var name string
	var cold, timings bool
	began := time.Now()
	cmd := d.bind(&cobra.Command{
		Use: "up [FILE]", Short: "Start a range and print its name",
		Long: "Start the range that FILE defines, and print its name once it is ready. FILE is a range.yaml, a compose file or a\n" +
			"Dockerfile: by default the first of those in this folder. The first start of a range.yaml boots it and saves a\n" +
			"checkpoint, and later ones clone that. Compose services start afresh, unless the file has x-range: {checkpoint: true}.",
		RunE: connected(func(ctx context.Context, c *client.Client, _ []string) error {
			if ttl < 0 {
				return errors.New("--ttl cannot be negative")
			}
			d.req.Name, d.req.Cold, d.req.TtlMs = name, cold, (ttl + time.Millisecond - 1).Milliseconds()
			if err := d.supply(ctx, c); err != nil {
				return err
			}
			started, err := c.Up(ctx, d.req, progress)
			if err != nil {
				return err
			}
			d.advise(started.GetName())
			if timings {
				printTimings(started.GetStages(), time.Since(began))
			}
			_, err = fmt.Println(started.GetName())
			return err
		}),
	})
	cmd.Flags().StringVar(&name, "name", "", "name the range (default: the name in the file, with a suffix if that is taken)")
	cmd.Flags().StringVar(&d.snapshot, "from", "", "start a copy of `SNAPSHOT`, in place of a file")
	cmd.Flags().BoolVar(&cold, "cold", false, "boot every guest, using no template; with --from, boot the snapshot's disks")
	cmd.Flags().BoolVar(&timings, "timings", false, "say how long each stage of the start took")
	cmd.Flags().DurationVar(&ttl, "ttl", 0, "remove the range after this long, such as 90m")
	return cmd
}

func printTimings(stages []*api.Stage, total time.Duration) {
	line := func(name string, took time.Duration) {
		progress(fmt.Sprintf("%9.1f ms  %s", took.Seconds()*1000, name))
	}
	rest := total
	for _, stage := range stages {
		line(stage.GetName(), time.Duration(stage.GetNanoseconds()))
		rest -= time.Duration(stage.GetNanoseconds())
	}
	line("the client, with any pull or build", rest)
	line("in all", total)
}

func buildCommand() *cobra.Command {
	var d definition
	return d.bind(&cobra.Command{
		Use: "build [FILE]", Short: "Get a range's images, run its recipes and make its checkpoint",
		RunE: connected(func(ctx context.Context, c *client.Client, _ []string) error {
			if err := d.supply(ctx, c); err != nil {
				return err
			}
			return c.Prepare(ctx, d.req, progress)
		}),
	})
}
