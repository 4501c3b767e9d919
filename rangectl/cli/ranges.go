package cli

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/emptypb"

	"ranges/rangectl/api"
	"ranges/rangectl/client"
	shim "ranges/shim/api"
)

// listedRange is one item of "ls --json".
type listedRange struct {
	Name        string            `json:"name"`
	Status      string            `json:"status"`
	Reason      string            `json:"reason,omitempty"`
	Pod         string            `json:"pod,omitempty"`
	Foothold    string            `json:"foothold"`
	Accelerator string            `json:"accelerator"`
	Created     time.Time         `json:"created"`
	Expires     time.Time         `json:"expires,omitzero"`
	Labels      map[string]string `json:"labels,omitempty"`
	Draws       json.RawMessage   `json:"draws,omitempty"`
	Guests      []listedGuest     `json:"guests"`
}

type listedGuest struct {
	Name           string   `json:"name"`
	Image          string   `json:"image"`
	Digest         string   `json:"digest"`
	Task           string   `json:"task"`
	Addresses      []string `json:"addresses"`
	Stopped        string   `json:"stopped,omitempty"`
	StopReason     string   `json:"stop_reason,omitempty"`
	WaitingForDisk bool     `json:"waiting_for_disk,omitempty"`
	Unresponsive   bool     `json:"unresponsive,omitempty"`
}

func listed(r *api.Range) listedRange {
	item := listedRange{
		Name: r.GetName(), Status: r.GetStatus(), Foothold: r.GetFoothold(), Accelerator: r.GetAccelerator(),
		Created: time.Unix(r.GetCreatedUnix(), 0), Labels: r.GetLabels(), Draws: r.GetDraws(), Pod: r.GetPod(), Reason: r.GetReason(),
	}
	if r.GetExpiresUnix() != 0 {
		item.Expires = time.Unix(r.GetExpiresUnix(), 0)
	}
	for _, g := range r.GetGuests() {
		status := g.GetStatus()
		guest := listedGuest{
			Name: g.GetName(), Image: g.GetImage(), Digest: g.GetImageDigest(), Task: g.GetTask(), Addresses: g.GetAddresses(),
			Stopped: status.GetStopped(), WaitingForDisk: status.GetWaitingForDisk(), Unresponsive: status.GetUnresponsive(),
		}
		if reason := status.GetStopReason(); reason != shim.StopReason_STOP_REASON_UNSPECIFIED {
			guest.StopReason = reason.String()
		}
		item.Guests = append(item.Guests, guest)
	}
	return item
}

func (r listedRange) row() []string {
	var guests []string
	for _, g := range r.Guests {
		switch {
		case g.Stopped != "":
			g.Name += " (stopped)"
		case g.WaitingForDisk:
			g.Name += " (paused: the host's disk is full)"
		case g.Unresponsive:
			g.Name += " (unresponsive)"
		}
		guests = append(guests, g.Name)
	}
	if r.Reason != "" {
		guests = []string{"(" + r.Reason + ")"}
	}
	return []string{r.Name, r.Status, units.HumanDuration(time.Since(r.Created)), r.Accelerator, strings.Join(guests, ", ")}
}

func lsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "ls", Short: "List your ranges", Args: arguments(0, 0),
		RunE: connected(func(ctx context.Context, c *client.Client, _ []string) error {
			list, err := client.Call(ctx, c, api.EngineClient.List, &emptypb.Empty{})
			if err != nil {
				return err
			}
			items, rows := []listedRange{}, [][]string{{"NAME", "STATUS", "AGE", "ACCEL", "GUESTS"}}
			for _, r := range list.GetRanges() {
				items, rows = append(items, listed(r)), append(rows, listed(r).row())
			}
			if asJSON {
				return printJSON(items)
			}
			return printTable(rows)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func downCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use: "down NAME... | --all", Short: "Remove ranges",
		Args: func(cmd *cobra.Command, args []string) error {
			if all == (len(args) > 0) {
				return usage(cmd)
			}
			return nil
		},
		RunE: connected(func(ctx context.Context, c *client.Client, names []string) error {
			if !all {
				return errors.Join(c.Down(ctx, names, false)...)
			}
			list, err := client.Call(ctx, c, api.EngineClient.List, &emptypb.Empty{})
			for _, r := range list.GetRanges() {
				names = append(names, r.GetName())
			}
			errs := append(c.Down(ctx, names, true), err)
			_, err = client.Call(ctx, c, api.EngineClient.DropSpares, &api.Name{})
			return errors.Join(append(errs, err)...)
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "remove all your ranges, those of running evals too")
	return cmd
}
