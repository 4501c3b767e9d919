package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"ranges/rangectl/challenge"
	"ranges/rangectl/source"
)

// validateChallenges checks a file of challenges against the range.yaml beside it.
func validateChallenges(path string, asJSON bool) error {
	challenges, findings := source.ChallengeFindings(path, filepath.Join(filepath.Dir(path), source.RangeFile))
	return showFindings(path, findings, challenges != nil, asJSON)
}

// taskCommands are what range_task needs outside an eval's run, with no engine.
func taskCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use: "challenges FOLDER [ID]...", Short: "Print a folder's challenges as JSON", Args: cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			challenges, err := source.Challenges(args[0], args[1:], progress)
			if err != nil {
				return err
			}
			return printJSON(challenges)
		},
	}, {
		Use: "score", Short: "Score the record of a sample, given on standard input", Args: arguments(0, 0),
		RunE: func(*cobra.Command, []string) error {
			var given struct {
				Record   challenge.Record `json:"record"`
				Verdicts map[string]bool  `json:"verdicts"`
			}
			if err := json.NewDecoder(os.Stdin).Decode(&given); err != nil {
				return fmt.Errorf("read the sample's record: %w", err)
			}
			result, err := given.Record.Score(given.Verdicts)
			if err != nil {
				return err
			}
			return printJSON(result)
		},
	}}
}
