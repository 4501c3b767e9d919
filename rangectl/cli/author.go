package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"ranges/rangectl/compose"
	"ranges/rangectl/graph"
	"ranges/rangectl/plan"
	"ranges/rangectl/source"
	"ranges/rangectl/spec"
)

func validateCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "validate [FILE]", Short: "Report every fault in a definition", Args: arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			path := fileOf(args)
			content, err := source.Read(path)
			if source.HoldsChallenges(path, content) {
				return validateChallenges(path, asJSON)
			}
			p, findings := check(cmd.Context(), path, content)
			if err != nil {
				p, findings = nil, []spec.Finding{{Code: "unreadable-file", Severity: spec.Error, Line: 1, Col: 1, Message: err.Error()}}
			}
			if err := showFindings(path, findings, p != nil, asJSON); err != nil || asJSON || len(args) > 0 {
				return err
			}
			if _, err := os.Stat(source.ChallengesFile); err == nil {
				return validateChallenges(source.ChallengesFile, false)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func showFindings(path string, findings []spec.Finding, valid, asJSON bool) error {
	if asJSON {
		if err := printJSON(findings); err != nil {
			return err
		}
	} else {
		for _, finding := range findings {
			fmt.Println(finding.Format(path))
		}
	}
	if !valid {
		return exitCode(1)
	}
	if !asJSON {
		fmt.Println(path, "is valid")
	}
	return nil
}

// check is silent on what a range.yaml asks for and cannot have. A compose file may never have been meant for rangectl, so that is an error in it.
func check(ctx context.Context, path string, content []byte) (*plan.Plan, []spec.Finding) {
	if source.KindOf(content) == source.Range {
		return source.Findings(content)
	}
	project, findings := source.ProjectFindings(ctx, compose.File{Path: path, Content: content}, false)
	switch {
	case project == nil:
		return nil, findings
	case len(project.Unsupported) > 0:
		return nil, project.Unsupported
	}
	return project.Plan, findings
}

func planCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "plan [FILE]", Short: "Show a range's addresses, what it needs and what would be refused", Args: arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, _, err := source.Load(cmd.Context(), fileOf(args), progress)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(p)
			}
			_, err = fmt.Print(p.Text())
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func graphCommand() *cobra.Command {
	return &cobra.Command{
		Use: "graph [FILE]", Short: "Draw a range as SVG", Args: arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, _, err := source.Load(cmd.Context(), fileOf(args), progress)
			if err == nil {
				_, err = os.Stdout.Write(graph.SVG(p))
			}
			return err
		},
	}
}

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use: "schema", Short: "Print the JSON Schema of range.yaml", Args: arguments(0, 0),
		RunE: func(*cobra.Command, []string) error {
			schema, err := spec.Schema()
			if err == nil {
				_, err = os.Stdout.Write(schema)
			}
			return err
		},
	}
}
