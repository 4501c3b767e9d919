package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/rangectl/client"
)

// timedOut is the status that timeout(1) gives.
const timedOut = 124

// retry carries a command through a restart of the engine.
var retry = session.Retry{Attempts: 3, Wait: time.Second, MaxWait: 10 * time.Second}

type execFlags struct {
	user, cwd string
	env       []string
	timeout   time.Duration
	tty       bool
}

func (f *execFlags) bind(cmd *cobra.Command) *cobra.Command {
	cmd.Annotations = map[string]string{ownFailure: "yes"}
	cmd.Flags().StringVarP(&f.user, "user", "u", "", "run as `USER` or USER:GROUP (default: a service's own, agent on a foothold, or root)")
	cmd.Flags().StringVar(&f.cwd, "cwd", "", "start in `DIR`")
	cmd.Flags().StringArrayVarP(&f.env, "env", "e", nil, "set a variable (`KEY=VALUE`, repeatable)")
	return cmd
}

func execCommand() *cobra.Command {
	var f execFlags
	cmd := f.bind(&cobra.Command{
		Use: "exec NAME GUEST -- COMMAND [ARG]...", Short: "Run a command in a guest", Args: arguments(3, -1),
		Long: "Run a command in a guest, passing on standard input, both outputs and the exit status.\n" +
			"The status is 124 after a timeout, 125 if rangectl failed, 126 if the command could not run and 127 if it was not found.",
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			return f.run(ctx, c, args[0], args[1], &agent.Command{Argv: agent.Bytes(args[2:])})
		}),
	})
	cmd.Flags().DurationVar(&f.timeout, "timeout", 0, "kill the command and all that it started after this long, such as 30s")
	cmd.Flags().BoolVarP(&f.tty, "tty", "t", false, "give the command a terminal")
	return cmd
}

func shellCommand() *cobra.Command {
	var f execFlags
	return f.bind(&cobra.Command{
		Use: "shell NAME [GUEST]", Short: "Open a shell in a guest, the foothold by default", Args: arguments(1, 2),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			f.tty = term.IsTerminal(syscall.Stdin)
			return f.run(ctx, c, args[0], append(args, "")[1], &agent.Command{Shell: true})
		}),
	})
}

func (f *execFlags) run(ctx context.Context, c *client.Client, rangeName, guest string, command *agent.Command) error {
	for _, variable := range f.env {
		if strings.Index(variable, "=") < 1 {
			return fmt.Errorf("--env %q is not KEY=VALUE", variable)
		}
	}
	if f.timeout < 0 {
		return errors.New("--timeout cannot be negative")
	}
	command.Env = agent.Bytes(f.env)
	s, err := c.Session(ctx, rangeName, guest)
	if err != nil {
		return err
	}
	defer s.Flush()
	req := session.Request{
		Stdin: standardInput(), Stdout: os.Stdout, Stderr: os.Stderr, Retry: retry,
		Operation: &agent.Operation{
			User: f.user, Directory: []byte(f.cwd), TimeoutMs: (f.timeout + time.Millisecond - 1).Milliseconds(),
			Kind: &agent.Operation_Command{Command: command},
		},
	}
	run := s.Run
	if f.tty {
		run = func(ctx context.Context, req session.Request) (*agent.Result, error) { return onTerminal(ctx, s, req) }
	}
	result, err := run(ctx, req)
	if err == nil && result.GetFailure() != nil {
		err = result.GetFailure()
	}
	if failure, ok := errors.AsType[*agent.Failure](err); ok && failure.GetSubject() == agent.Failure_PROGRAM {
		progress("rangectl: " + failure.Error())
		return exitCode(failure.ExitCode())
	}
	switch {
	case err != nil:
		return err
	case result.GetTimedOut():
		progress(fmt.Sprintf("rangectl: the command timed out after %s", f.timeout))
		return exitCode(timedOut)
	}
	return exitCode(result.GetExitCode())
}

// standardInput is nil if there is plainly none, which saves a round trip.
func standardInput() io.Reader {
	null, _ := os.Stat(os.DevNull)
	if in, err := os.Stdin.Stat(); err != nil || os.SameFile(in, null) {
		return nil
	}
	return os.Stdin
}

// onTerminal runs a command on a terminal that follows ours, if we have one.
func onTerminal(ctx context.Context, s *session.Session, req session.Request) (*agent.Result, error) {
	size := func() *agent.Size {
		if columns, rows, err := term.GetSize(syscall.Stdin); err == nil && rows > 0 {
			return &agent.Size{Rows: uint32(rows), Columns: uint32(columns)}
		}
		return &agent.Size{Rows: 24, Columns: 80}
	}
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	command := req.Operation.GetCommand()
	command.Terminal = size()
	if kind := os.Getenv("TERM"); kind != "" {
		command.Env = append([][]byte{[]byte("TERM=" + kind)}, command.GetEnv()...)
	}
	call, err := s.Start(ctx, req)
	if err != nil {
		return nil, err
	}
	if saved, err := term.MakeRaw(syscall.Stdin); err == nil {
		defer term.Restore(syscall.Stdin, saved) //nolint:errcheck // the terminal has gone, then
	}
	go func() {
		for range resized {
			_ = call.Resize(ctx, size())
		}
	}()
	return call.Wait(ctx)
}
