package provision

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"al.essio.dev/pkg/shellescape"
	"golang.org/x/sys/unix"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/rangectl/api"
	"ranges/rangectl/plan"
	"ranges/rangectl/settings"
)

// The variables by which a recipe's helpers know where they are.
const (
	GuestVariable  = "IR_GUEST"
	BudgetVariable = "IR_EXEC_BUDGET_MS"
	rangeVariable  = "RANGECTL_RECIPE_RANGE"
	// notesVariable names a folder in which a helper makes a file for the guest that it acts on.
	notesVariable = "RANGECTL_RECIPE_NOTES"

	timeoutVariable = "RANGECTL_RECIPE_TIMEOUT_S"
	// DefaultBudget is how long a command has, in milliseconds.
	DefaultBudget = 600_000
)

// workshop is the folder and the environment that one build's recipes run with.
type workshop struct {
	dir, rangeName string
	env            []string
	timeout        time.Duration
}

func newWorkshop(p *plan.Plan, rangeName string) (*workshop, error) {
	seconds, timeoutErr := settings.Number(timeoutVariable, 1800.0, 0.001)
	self, err := os.Executable()
	if err = cmp.Or(timeoutErr, err); err != nil {
		return nil, err
	}
	w := &workshop{rangeName: rangeName, timeout: time.Duration(seconds * float64(time.Second))}
	if w.dir, err = os.MkdirTemp("", "rangectl-build-"); err != nil {
		return nil, err
	}
	// No guest has a vsock or a socket that a recipe could use, but recipes go by these for the list of guests.
	systems, numbers, sockets := map[string]string{}, map[string]int{}, map[string]string{}
	for i, g := range p.Guests {
		if g.Opaque == nil {
			systems[g.Name], numbers[g.Name] = "linux", 3+i
		}
	}
	w.env = append(os.Environ(), rangeVariable+"="+rangeName, fmt.Sprint(BudgetVariable, "=", DefaultBudget),
		variable("IR_GUEST_OS", systems), variable("IR_GUEST_CIDS", numbers), variable("IR_GUEST_SOCKETS", sockets))
	// A recipe runs in another folder.
	if state := os.Getenv(settings.StateVariable); state != "" {
		state, _ = filepath.Abs(state)
		w.env = append(w.env, settings.StateVariable+"="+state)
	}
	for _, helper := range []string{"exec", "push"} {
		path := filepath.Join(w.dir, "ir-"+helper)
		w.env = append(w.env, "IR_"+strings.ToUpper(helper)+"="+path)
		if err := os.WriteFile(path, fmt.Appendf(nil, "#!/bin/sh\nexec %s recipe %s \"$@\"\n", shellescape.Quote(self), helper), 0o700); err != nil {
			w.close()
			return nil, err
		}
	}
	return w, nil
}

func variable(name string, value any) string {
	encoded, _ := json.Marshal(value)
	return name + "=" + string(encoded)
}

func (w *workshop) close() { _ = os.RemoveAll(w.dir) }

// run runs a recipe's entrypoint, and ends whatever that leaves running.
func (w *workshop) run(ctx context.Context, g *plan.Guest, r *recipe) error {
	notes := filepath.Join(w.dir, "notes", g.Name)
	if err := os.MkdirAll(notes, 0o700); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, w.timeout, fmt.Errorf("it was still running after %s; %s allows more", w.timeout, timeoutVariable))
	defer cancel()
	cmd := exec.CommandContext(ctx, r.argv[0], r.argv[1:]...)
	cmd.Env = append(slices.Clone(w.env), GuestVariable+"="+g.Name, "IR_RECIPE="+r.name, notesVariable+"="+notes, "PWD="+r.dir)
	if g.Defense != nil {
		cmd.Env = append(cmd.Env, variable("IR_HOST_DEFENSE", g.Defense))
	}
	for name, value := range r.variables {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	output := &session.Tail{Limit: 16 << 10}
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = r.dir, output, output, time.Second
	// The death signal is tied to the thread that starts the program.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	err := cmd.Start()
	if err == nil {
		// Until it is reaped, its id can be no other group's.
		for errors.Is(unix.Waitid(unix.P_PID, cmd.Process.Pid, &unix.Siginfo{}, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
			continue
		}
		_ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL)
		err = cmd.Wait()
	}
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	said := "\nIt printed nothing."
	if text := strings.TrimSpace(agent.Printable(string(output.Bytes()))); text != "" {
		said = "\nIts output ends:\n  " + strings.ReplaceAll(text, "\n", "\n  ")
	}
	return fmt.Errorf("the recipe %s failed: %w%s", r.name, cmp.Or(context.Cause(ctx), err), said)
}

// contacts returns which guests each guest's recipes acted on.
func (w *workshop) contacts() (contacts []*api.Contact) {
	notes, _ := fs.Glob(os.DirFS(w.dir), "notes/*/*")
	for _, note := range notes {
		contacts = append(contacts, &api.Contact{From: path.Base(path.Dir(note)), To: path.Base(note)})
	}
	return contacts
}
