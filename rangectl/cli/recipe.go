package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	agent "ranges/agent/api"
	"ranges/rangectl/client"
	"ranges/rangectl/provision"
)

// misuse is the status of a recipe's helper that was called wrongly.
const misuse = 2

// recipeCommand is what IR_EXEC and IR_PUSH run.
func recipeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "recipe", Hidden: true}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return misused(err) })
	cmd.AddCommand(recipeExecCommand(), recipePushCommand())
	return cmd
}

func misused(err error) error {
	progress("rangectl: " + err.Error())
	return exitCode(misuse)
}

// inGuest gives a helper the guest that its recipe is for.
func inGuest(run func(ctx context.Context, g provision.Guest, args []string) error) func(*cobra.Command, []string) error {
	return connected(func(ctx context.Context, c *client.Client, args []string) error {
		g, err := provision.Current(c)
		if err != nil {
			return misused(err)
		}
		return run(ctx, g, args)
	})
}

func recipeExecCommand() *cobra.Command {
	var f execFlags
	var script string
	var budget int64
	cmd := &cobra.Command{
		Use: "exec", Annotations: map[string]string{ownFailure: "yes"},
		RunE: inGuest(func(ctx context.Context, g provision.Guest, argv []string) (err error) {
			if (script == "") == (len(argv) == 0) || budget <= 0 {
				return misused(errors.New("usage: $IR_EXEC [--user USER] [--budget-ms N] [--cwd DIR] (-- COMMAND [ARG]... | --script FILE)"))
			}
			if f.timeout = time.Duration(min(budget, 1<<40)) * time.Millisecond; script != "" {
				if argv, err = g.Stage(ctx, script, f.user); err != nil && argv == nil {
					return misused(err)
				} else if err != nil {
					return err
				}
			}
			return f.run(ctx, g.Client, g.Range, g.Name, &agent.Command{Argv: agent.Bytes(argv)})
		}),
	}
	usual, _ := strconv.ParseInt(os.Getenv(provision.BudgetVariable), 10, 64)
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().StringVar(&f.user, "user", "0", "")
	cmd.Flags().StringVar(&f.cwd, "cwd", "/", "")
	cmd.Flags().StringVar(&script, "script", "", "")
	cmd.Flags().Int64Var(&budget, "budget-ms", cmp.Or(usual, provision.DefaultBudget), "")
	return cmd
}

func recipePushCommand() *cobra.Command {
	var octal string
	cmd := &cobra.Command{
		Use: "push", Annotations: map[string]string{ownFailure: "yes"},
		RunE: inGuest(func(ctx context.Context, g provision.Guest, args []string) error {
			mode, err := strconv.ParseUint(octal, 8, 12)
			if err != nil || len(args) != 2 {
				return misused(errors.New("usage: $IR_PUSH LOCAL REMOTE [--mode 644]"))
			}
			file, err := os.Open(args[0])
			if err != nil {
				return misused(err)
			}
			defer file.Close()
			if info, err := file.Stat(); err == nil && info.IsDir() {
				return misused(fmt.Errorf("%s is a folder; push its files, or pipe tar into $IR_EXEC", args[0]))
			}
			return g.Push(ctx, file, args[1], "0", uint32(mode))
		}),
	}
	cmd.Flags().StringVar(&octal, "mode", "644", "")
	return cmd
}
