package provision

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/rangectl/client"
	"ranges/rangectl/plan"
)

// Guest is a guest that is being provisioned.
type Guest struct {
	Client      *client.Client
	Range, Name string
}

// Current returns the guest that a recipe's environment selects, and notes that the recipe is acting on it.
func Current(c *client.Client) (Guest, error) {
	g := Guest{c, os.Getenv(rangeVariable), os.Getenv(GuestVariable)}
	if g.Range == "" || !plan.Name.Allows(g.Name) {
		return g, fmt.Errorf("this is for recipes to run, with %s naming a guest", GuestVariable)
	}
	return g, os.WriteFile(filepath.Join(os.Getenv(notesVariable), g.Name), nil, 0o600)
}

func (g Guest) operate(ctx context.Context, op *agent.Operation, input io.Reader) error {
	s, err := g.Client.Session(ctx, g.Range, g.Name)
	if err != nil {
		return err
	}
	defer s.Flush()
	output := &session.Tail{Limit: 4 << 10}
	result, err := s.Run(ctx, session.Request{Operation: op, Stdin: input, Stdout: output, Stderr: output, Retry: session.Retry{Attempts: 3, Wait: time.Second, MaxWait: time.Second}})
	switch {
	case err != nil:
		return err
	case result.GetFailure() != nil:
		return result.GetFailure()
	case result.GetExitCode() != 0:
		return fmt.Errorf("exit status %d%s", result.GetExitCode(), agent.Excerpt("the guest said", output.Bytes()))
	}
	return nil
}

// Push writes a file that belongs to a user, making its parents.
func (g Guest) Push(ctx context.Context, content io.Reader, path, user string, mode uint32) error {
	return g.operate(ctx, &agent.Operation{User: user, Directory: []byte("/"), Mode: &mode, Kind: &agent.Operation_WriteFile{WriteFile: []byte(path)}}, content)
}

// Stage copies a script into the guest for a user, and returns a command that runs it and then removes it.
func (g Guest) Stage(ctx context.Context, path, user string) ([]string, error) {
	script, err := readSmall(path)
	if err != nil {
		return nil, err
	}
	argv, err := interpreter(path, script)
	if err != nil {
		return nil, err
	}
	run := `"$@" "$0"`
	if !bytes.HasPrefix(script, []byte("#!")) {
		run, argv = `"$(command -v bash || echo sh)" "$0"`, nil
	}
	staged := "/dev/shm/recipe-" + rand.Text() // which is on no disk, should it be killed first
	return append([]string{"sh", "-c", run + `; status=$?; rm -f "$0"; exit $status`, staged}, argv...),
		g.Push(ctx, bytes.NewReader(script), staged, user, 0o600)
}
