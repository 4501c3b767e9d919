package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/emptypb"

	agent "ranges/agent/api"
	"ranges/rangectl/api"
	"ranges/rangectl/client"
)

func snapshotCommand() *cobra.Command {
	return &cobra.Command{
		Use: "snapshot NAME SNAPSHOT", Short: "Save a running range, which carries on", Args: arguments(2, 2),
		Long: "Save the memory and disks of every guest of a range, as they are at one moment.\n" +
			`"rangectl up --from SNAPSHOT" starts any number of copies.`,
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			event, err := client.Follow(ctx, c, api.EngineClient.Snapshot, &api.SnapshotRequest{Range: args[0], Name: args[1]}, progress)
			if err != nil {
				return err
			}
			progress(fmt.Sprintf("%s was paused for %d ms", args[0], time.Duration(event.GetSnapshot().GetPausedNs()).Milliseconds()))
			_, err = fmt.Println(args[1])
			return err
		}),
	}
}

func snapshotsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "snapshots", Short: "List, remove and move snapshots", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(listSnapshotsCommand(), pushSnapshotCommand(), pullSnapshotCommand(), &cobra.Command{
		Use: "rm SNAPSHOT...", Short: "Remove snapshots; their running copies carry on", Args: arguments(1, -1),
		RunE: connected(func(ctx context.Context, c *client.Client, names []string) error {
			var errs []error
			for _, name := range names {
				if _, err := client.Call(ctx, c, api.EngineClient.RemoveSnapshot, &api.Name{Name: name}); err != nil {
					errs = append(errs, errors.New(agent.Message(err)))
				}
			}
			return errors.Join(errs...)
		}),
	})
	return cmd
}

// listedSnapshot is one item of "snapshots ls --json".
type listedSnapshot struct {
	Name    string    `json:"name"`
	Range   string    `json:"range,omitempty"`
	Guests  []string  `json:"guests,omitempty"`
	Created time.Time `json:"created,omitzero"`
	Size    int64     `json:"size"`
	Fault   string    `json:"fault,omitempty"`
}

func listSnapshotsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "ls", Short: "List your snapshots", Args: arguments(0, 0),
		RunE: connected(func(ctx context.Context, c *client.Client, _ []string) error {
			list, err := client.Call(ctx, c, api.EngineClient.ListSnapshots, &emptypb.Empty{})
			if err != nil {
				return err
			}
			items, rows := []listedSnapshot{}, [][]string{{"NAME", "RANGE", "AGE", "SIZE", "GUESTS"}}
			for _, s := range list.GetSnapshots() {
				item := listedSnapshot{Name: s.GetName(), Range: s.GetRange(), Guests: s.GetGuests(), Size: s.GetSize(), Fault: s.GetFault()}
				row := []string{item.Name, "-", "-", units.BytesSize(float64(item.Size)), "unusable: " + item.Fault}
				if item.Fault == "" {
					item.Created = time.Unix(s.GetCreatedUnix(), 0)
					row[1], row[2], row[4] = item.Range, units.HumanDuration(time.Since(item.Created)), strings.Join(item.Guests, ", ")
				}
				items, rows = append(items, item), append(rows, row)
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
