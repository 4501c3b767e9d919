// Package platform owns what serves a range from outside its guests: DHCP, DNS and recordings.
//
// They run in a server process that gives up every privilege before it reads a
// guest's first byte. If a policy has domain names, a resolver process looks
// them up, admits the answers in the firewall and passes them to the server.
// That takes privilege, so the resolver never hears from a guest.
package platform

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"ranges/cni-plugin/config"
)

// The program's arguments that make it one of the two processes.
const (
	ServeCommand   = "serve"
	ResolveCommand = "resolve"
)

// Each process gets a job on standard input, and the pipe between the two as this descriptor.
const answersFD = 3

type job struct {
	Netns, IfName string
	Network       *config.Network
}

// identity tells a process from any later one with its pid.
type identity struct {
	Pid     int
	Started string
}

func identify(pid int) identity {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) < 20 || fields[0] == "Z" {
		return identity{}
	}
	return identity{pid, string(boot) + fields[19]}
}

// commands returns the processes that a network needs.
func commands(n *config.Network) []string {
	if len(config.Names(n.Segments...)) > 0 {
		return []string{ServeCommand, ResolveCommand}
	}
	if slices.ContainsFunc(n.Segments, func(s config.Segment) bool { return s.DHCP != nil || s.DNS != nil || s.Record != nil }) {
		return []string{ServeCommand}
	}
	return nil
}

func notePath(n *config.Network, containerID, command string) string {
	return filepath.Join(n.DataDir, containerID+"."+command)
}

// Start starts the processes that a network needs, if any, and returns once they serve.
func Start(containerID, netns, ifName string, n *config.Network) error {
	if len(commands(n)) == 0 {
		return nil
	}
	answers, answering, err := os.Pipe()
	if err != nil {
		return err
	}
	defer answers.Close()
	defer answering.Close()
	for i, command := range commands(n) {
		if err := spawn(command, notePath(n, containerID, command), job{netns, ifName, n}, []*os.File{answers, answering}[i]); err != nil {
			return fmt.Errorf("start the range's %s process: %w", command, err)
		}
	}
	return nil
}

func spawn(command, note string, j job, pipe *os.File) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self, command)
	cmd.Dir, cmd.ExtraFiles, cmd.SysProcAttr = "/", []*os.File{pipe}, &syscall.SysProcAttr{Setsid: true}
	if err := os.MkdirAll(filepath.Dir(note), 0o700); err != nil {
		return err
	}
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	// It gets its job only once it is on record, and exits if that never comes.
	defer input.Close()
	who, _ := json.Marshal(identify(cmd.Process.Pid))
	if err := os.WriteFile(note, who, 0o600); err != nil {
		return err
	}
	if err := json.NewEncoder(input).Encode(j); err != nil {
		return err
	}
	if outcome, _ := io.ReadAll(output); string(outcome) != ready {
		return errors.New(cmp.Or(string(outcome), "it exited"))
	}
	return nil
}

const ready = "ready"

// Main is the main function of either process.
func Main(command string) {
	var j job
	var run func()
	err := json.NewDecoder(os.Stdin).Decode(&j)
	if err == nil {
		prepare := map[string]func(job, *os.File) (func(), error){ServeCommand: prepareServer, ResolveCommand: prepareResolver}[command]
		run, err = prepare(j, os.NewFile(answersFD, "answers"))
	}
	if err != nil {
		fmt.Print(err)
		os.Exit(1)
	}
	fmt.Print(ready)
	_ = os.Stdout.Close()
	run()
}

// find returns a pidfd of the process in a note, or -1 if that has gone.
func find(note string) int {
	var who identity
	encoded, _ := os.ReadFile(note)
	if json.Unmarshal(encoded, &who) != nil || who.Pid <= 0 {
		return -1
	}
	pidfd, err := unix.PidfdOpen(who.Pid, 0)
	if err != nil {
		return -1
	}
	if identify(who.Pid) != who {
		_ = unix.Close(pidfd)
		return -1
	}
	return pidfd
}

// Running returns the containers for which a server is on record.
func Running(n *config.Network) (containerIDs []string) {
	entries, _ := os.ReadDir(n.DataDir) // none, if the network has no processes
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), "."+ServeCommand); ok {
			containerIDs = append(containerIDs, id)
		}
	}
	return containerIDs
}

// Check fails if a process that the network needs has gone.
func Check(containerID string, n *config.Network) error {
	for _, command := range commands(n) {
		if find(notePath(n, containerID, command)) < 0 {
			return fmt.Errorf("the range's %s process has gone", command)
		}
	}
	return nil
}

// Stop ends whichever of the processes are running.
func Stop(containerID string, n *config.Network) error {
	for _, command := range commands(n) {
		note := notePath(n, containerID, command)
		if pidfd := find(note); pidfd >= 0 {
			_ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0)
			exited, err := 0, error(unix.EINTR)
			for errors.Is(err, unix.EINTR) {
				exited, err = unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 30_000)
			}
			if exited != 1 {
				return fmt.Errorf("the range's %s process survives being killed", command)
			}
		}
		if err := os.Remove(note); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
