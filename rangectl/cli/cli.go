// Package cli is rangectl's commands. Each parses its flags, calls one function and prints.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/containerd/log"
	"github.com/spf13/cobra"

	agent "ranges/agent/api"
	"ranges/rangectl/api"
	"ranges/rangectl/client"
)

// exitCode ends a command with a status and nothing more to say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// ownFailure annotates a command that passes on a guest's exit status, and so must fail with one of its own.
const ownFailure = "own-failure"

// Main runs the command line and returns the exit status.
func Main() int {
	log.L.Logger.SetOutput(io.Discard) // ttrpc logs every reply to a cancelled call
	root := &cobra.Command{
		Use: "rangectl", Short: "Networks of virtual machines for AI agent evaluations",
		SilenceUsage: true, SilenceErrors: true, Version: api.CurrentVersion().Format(),
	}
	root.SetVersionTemplate("rangectl {{.Version}}\n")
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Ranges:", []*cobra.Command{upCommand(), buildCommand(), lsCommand(), downCommand(), snapshotCommand(), snapshotsCommand()}},
		{"Guests:", []*cobra.Command{execCommand(), shellCommand(), cpCommand(), logsCommand(), forwardCommand()}},
		{"Networks:", []*cobra.Command{verifyCommand(), captureCommand()}},
		{"Definitions:", []*cobra.Command{validateCommand(), planCommand(), graphCommand(), schemaCommand()}},
		{"The machine:", []*cobra.Command{
			doctorCommand(), imagesCommand(), newAssetsCommand(), setupCommand(), serveCommand(), ctrCommand(),
			providerCommand(), newVersionCommand(),
		}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
		}
	}
	root.AddCommand(recipeCommand(), podCommand())
	cobra.EnableCommandSorting = false

	// Without this a closed pipe would end the program before it could end what it runs in a guest.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop) // a second signal ends it at once
	command, err := root.ExecuteContextC(ctx)
	code, silent := errors.AsType[exitCode](err)
	switch {
	case err == nil:
		return 0
	case silent:
		return int(code)
	case ctx.Err() != nil:
		return 128 + int(syscall.SIGINT)
	case errors.Is(err, syscall.EPIPE):
		return 128 + int(syscall.SIGPIPE)
	}
	fmt.Fprintln(os.Stderr, "rangectl:", agent.Message(err))
	if command.Annotations[ownFailure] != "" {
		return 125
	}
	return 1
}

// arguments accepts from least to most arguments (any number, if most is negative), and otherwise shows the usage.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || (most >= 0 && len(args) > most) {
			return usage(cmd)
		}
		return nil
	}
}

func usage(cmd *cobra.Command) error {
	return fmt.Errorf("usage: %s", strings.TrimSuffix(cmd.UseLine(), " [flags]"))
}

// connected gives a command the engine.
func connected(run func(ctx context.Context, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := client.Dial(cmd.Context(), "")
		if err != nil {
			return err
		}
		defer c.Close()
		return run(cmd.Context(), c, args)
	}
}

func progress(step string) { fmt.Fprintln(os.Stderr, step) }

func printJSON(value any) error {
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(value)
}

func printTable(rows [][]string) error {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(out, strings.Join(row, "\t"))
	}
	return out.Flush()
}
