package provider

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/term"
	"google.golang.org/protobuf/types/known/emptypb"

	"ranges/rangectl/api"
	"ranges/rangectl/client"
)

const cleanupRunningVariable = "INSPECT_RANGES_CLEANUP_RUNNING"

// Cleanup removes one of the provider's ranges or, given no name, all whose eval
// is gone. It goes by their label, so a range from "rangectl up" is safe whatever its name.
func Cleanup(ctx context.Context, c *client.Client, name string) error {
	list, err := client.Call(ctx, c, api.EngineClient.List, &emptypb.Empty{})
	if err != nil {
		return err
	}
	var names, lines []string
	live := 0
	for _, r := range list.GetRanges() {
		switch {
		case r.GetLabels()[leaseLabel] == "" || (name != "" && r.GetName() != name):
		case name == "" && r.GetHeld() && !switchedOn(cleanupRunningVariable):
			live++
		default:
			names, lines = append(names, r.GetName()), append(lines, describe(r))
		}
	}
	if live > 0 {
		fmt.Printf("Leaving %d of running evals; set %s=1 to remove those too.\n", live, cleanupRunningVariable)
	}
	switch {
	case len(names) == 0 && name != "":
		return fmt.Errorf("no eval of yours has a range %q; see: rangectl ls", name)
	case len(names) == 0:
		fmt.Println("There are no ranges to remove.")
		return nil
	case name == "" && term.IsTerminal(syscall.Stdin) && !confirm(ctx, lines):
		fmt.Println("Nothing was removed.")
		return nil
	}
	errs := c.Down(ctx, names, true)
	for i, err := range errs {
		if err == nil {
			fmt.Println("Removed", lines[i])
		}
	}
	return errors.Join(errs...)
}

func confirm(ctx context.Context, lines []string) bool {
	fmt.Fprintf(os.Stderr, "%s\nRemove these? [y/N] ", strings.Join(lines, "\n"))
	answer := make(chan string, 1)
	go func() {
		var word string
		_, _ = fmt.Scanln(&word)
		answer <- strings.ToLower(word)
	}()
	select {
	case word := <-answer:
		return word == "y" || word == "yes"
	case <-ctx.Done():
		return false
	}
}
