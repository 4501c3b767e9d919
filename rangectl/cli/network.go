package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/rangectl/api"
	"ranges/rangectl/client"
	"ranges/rangectl/plan"
	"ranges/rangectl/verify"
)

func verifyCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "verify NAME", Short: "Check who can reach whom against the definition", Args: arguments(1, 1),
		Long: "Work out from the definition who may reach whom, try it in the running range, and print the matrix.\n" +
			"The status is 1 if anything differs. The range is left as it was found.",
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			var p plan.Plan
			encoded, err := client.Call(ctx, c, api.EngineClient.Plan, &api.Name{Name: args[0]})
			if err == nil {
				err = json.Unmarshal(encoded.GetText(), &p)
			}
			if err != nil {
				return err
			}
			checks := verify.Expect(&p)
			if err := verify.Probe(ctx, checks, func(ctx context.Context, guest string) (*session.Session, error) {
				return c.Session(ctx, args[0], guest)
			}); err != nil {
				return err
			}
			if asJSON {
				err = printJSON(append([]verify.Check{}, checks...))
			} else {
				_, err = fmt.Print(verify.Report(checks))
			}
			if err == nil && slices.ContainsFunc(checks, verify.Check.Differs) {
				return exitCode(1)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print every probe as JSON")
	return cmd
}

func captureCommand() *cobra.Command {
	var recorded bool
	cmd := &cobra.Command{
		Use: "capture NAME NETWORK", Short: "Stream a network's frames as a pcap", Args: arguments(2, 2),
		Long:    "Write a pcap of every frame on a network to standard output, until interrupted or the range is removed.",
		Example: "  rangectl capture lab lab | tshark -r -",
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			if term.IsTerminal(syscall.Stdout) {
				return errors.New("a pcap is not for a terminal; add > FILE or | tshark -r -")
			}
			if recorded {
				return c.Recording(ctx, args[0], args[1], os.Stdout)
			}
			return capture(ctx, c, &api.CaptureRequest{Range: args[0], Network: args[1]})
		}),
	}
	cmd.Flags().BoolVar(&recorded, "recorded", false, "write what the network's pcap key has recorded so far, and exit")
	return cmd
}

func capture(ctx context.Context, c *client.Client, req *api.CaptureRequest) error {
	for started := false; ; started = true {
		part, err := client.Call(ctx, c, api.EngineClient.Capture, req)
		if started && (ctx.Err() != nil || agent.Class(err) == agent.Unknown) {
			return nil //nolint:nilerr // these are the two ways for a capture to end
		} else if err != nil {
			return err
		}
		if _, err := os.Stdout.Write(part.GetData()); err != nil {
			return err
		}
		if !started {
			progress("capturing " + req.GetNetwork())
		}
		if part.GetWarning() != "" {
			progress(part.GetWarning())
		}
	}
}
