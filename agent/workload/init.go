package workload

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"ranges/agent/api"
)

// notifyAddress is where systemd reports that it has started everything.
const notifyAddress = "@rangectl/notify"

func (w *Workload) runInit(_ context.Context, op *api.Operation, h streams) (*api.Result, error) {
	var s *stdio
	var d *defaults
	var notify net.PacketConn
	if err := w.threads.do(func() error {
		prog, err := w.resolve(op, op.GetInit(), &defaults{user: "0", directory: "/"})
		if err != nil {
			return err
		}
		if d, err = w.defaultsFor(op, prog); err != nil {
			return err
		}
		if target, _ := filepath.EvalSymlinks(prog.path); filepath.Base(target) == "systemd" {
			if notify, err = net.ListenPacket("unixgram", notifyAddress); err != nil {
				return err
			}
			// Told that it is in a container, systemd leaves the hardware to us.
			prog.env = append(prog.env, "NOTIFY_SOCKET="+notifyAddress, "container=rangectl")
		}
		if s, err = w.newStdio(op.GetInit(), prog.id, h); err != nil {
			return err
		}
		if err := w.stub.become(w.spec, prog, s); err != nil {
			s.close()
			return w.blame(prog, err)
		}
		return nil
	}); err != nil {
		return nil, err
	}
	w.mu.Lock()
	w.defaults = d
	w.mu.Unlock()
	p := w.newProcess(w.stub.pid, w.stub.pidfd, s) // never closed: threads enter by it
	w.stub.process = p
	h.Started(p)
	s.connect(h)
	go w.awaitServices(notify)

	code, err := p.wait()
	s.finish()
	return &api.Result{ExitCode: code, OutOfMemory: code == 128+uint32(unix.SIGKILL) && w.groups.outOfMemory()}, err
}

// defaultsFor gives later operations init's user and directory, or those of the range's account.
func (w *Workload) defaultsFor(op *api.Operation, init *program) (*defaults, error) {
	setup := w.spec.GetSetup()
	if !setup.GetLogin() {
		return &defaults{user: op.GetUser(), directory: init.directory}, nil
	}
	account, err := w.accounts.lookup(setup.GetAccount())
	if err != nil {
		return nil, err
	}
	d := &defaults{user: setup.GetAccount(), directory: account.home}
	switch dir := setup.GetDirectory(); {
	case dir != "" && unix.Access(dir, unix.F_OK) != nil:
		d.directory = dir
		return d, errors.Join(os.MkdirAll(dir, 0o755), os.Chown(dir, int(account.uid), int(account.gid)))
	case dir != "":
		d.directory = dir
	case d.user == "" || unix.Access(d.directory, unix.F_OK) != nil:
		d.directory = ""
	}
	return d, nil
}

func (w *Workload) awaitServices(notify net.PacketConn) {
	defer close(w.ready)
	if notify == nil {
		return
	}
	defer notify.Close()
	message := make([]byte, 4096)
	for {
		n, _, err := notify.ReadFrom(message)
		if err != nil || bytes.Contains(message[:n], []byte("READY=1")) {
			return
		}
	}
}
