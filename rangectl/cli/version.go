package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"ranges/rangectl/api"
)

func newVersionCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "version", Short: "Print the release and the commit", Args: arguments(0, 0),
		RunE: func(*cobra.Command, []string) error {
			version := api.CurrentVersion()
			if asJSON {
				return printJSON(map[string]string{"release": version.GetRelease(), "commit": version.GetCommit()})
			}
			_, err := fmt.Println("rangectl", version.Format())
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
