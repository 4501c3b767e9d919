package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/spf13/cobra"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/agent/api/tree"
	"ranges/rangectl/client"
	"ranges/rangectl/plan"
)

// place is one end of a copy. Without a range it is on this machine.
type place struct{ rangeName, guest, path string }

func parsePlace(text string) place {
	if parts := strings.SplitN(text, ":", 3); len(parts) == 3 && plan.Name.Allows(parts[0]) {
		return place{parts[0], parts[1], parts[2]}
	}
	return place{path: text}
}

func cpCommand() *cobra.Command {
	var user string
	cmd := &cobra.Command{
		Use: "cp SOURCE DESTINATION", Short: "Copy a file or folder to or from a guest", Args: arguments(2, 2),
		Long: "Copy a file or folder. A guest's is written NAME:GUEST:PATH.\n" +
			"If DESTINATION is a folder the copy goes inside it. A SOURCE that ends in /. stands for the folder's contents.",
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			from, to := parsePlace(args[0]), parsePlace(args[1])
			if from.rangeName == "" && to.rangeName == "" {
				return errors.New("one of the two must be in a guest, written NAME:GUEST:PATH")
			}
			return copier{c, user}.copy(ctx, from, to)
		}),
	}
	cmd.Flags().StringVarP(&user, "user", "u", "", "act in the guest as `USER` (default: agent on the foothold, root elsewhere)")
	return cmd
}

type copier struct {
	client *client.Client
	user   string
}

func (c copier) copy(ctx context.Context, from, to place) error {
	r, w := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := c.pack(ctx, from, w)
		packed <- err
		_ = w.CloseWithError(err)
	}()
	var err error
	if to.rangeName == "" {
		// The name is ours to give, not the guest's.
		err = tree.Unpack(r, to.path, path.Base(from.path))
	} else {
		err = c.operate(ctx, to, session.Request{Stdin: r, Operation: &agent.Operation{Kind: &agent.Operation_Unpack{Unpack: []byte(to.path)}}})
	}
	// An end that failed first is the cause of the other's failure.
	_ = r.Close()
	if packErr := <-packed; !errors.Is(packErr, io.ErrClosedPipe) {
		return cmp.Or(packErr, err)
	}
	return err
}

func (c copier) pack(ctx context.Context, from place, to io.Writer) error {
	if from.rangeName != "" {
		return c.operate(ctx, from, session.Request{Stdout: to, Batch: true, Operation: &agent.Operation{Kind: &agent.Operation_Pack{Pack: []byte(from.path)}}})
	}
	// Each write is a round trip, so fill it.
	out := bufio.NewWriterSize(to, agent.Chunk)
	if err := tree.Pack(struct{ io.Writer }{out}, from.path); err != nil {
		return err
	}
	return out.Flush()
}

func (c copier) operate(ctx context.Context, at place, req session.Request) error {
	s, err := c.client.Session(ctx, at.rangeName, at.guest)
	if err != nil {
		return err
	}
	defer s.Flush()
	req.Operation.User, req.Retry = c.user, retry
	result, err := s.Run(ctx, req)
	if failure := result.GetFailure(); failure != nil {
		return fmt.Errorf("%s:%s: %w", at.rangeName, at.guest, failure)
	}
	return err
}
