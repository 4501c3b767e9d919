package integration

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/containerd/cgroups/v3/cgroup1/stats"
	v2 "github.com/containerd/cgroups/v3/cgroup2/stats"
	"github.com/containerd/containerd/api/events"
	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/containerd/errdefs"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"gotest.tools/v3/assert"
	"gotest.tools/v3/golden"
)

// plainContainerd starts a containerd that no engine knows of, with our shim and runc's on its PATH.
func plainContainerd(t *testing.T) *containerd.Client {
	t.Helper()
	dir, err := os.MkdirTemp(scratch, "c")
	assert.NilError(t, err)
	config := write(t, fmt.Sprintf(`version = 4
imports = []
root = "%[1]s/root"
state = "%[1]s/state"
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]
plugins."io.containerd.server.v1.grpc".address = "%[1]s/s"
plugins."io.containerd.server.v1.ttrpc".address = "%[1]s/s.ttrpc"`, dir))
	daemon := exec.Command(bin+"/containerd", "--config", config)
	daemon.Env = append(os.Environ(), "PATH="+bin+":"+bin+"/../.tools/peers/bin:"+os.Getenv("PATH"), "INSPECT_RANGES_IMAGE_CACHE="+shared.cache)
	// Both shims keep things under /run/containerd.
	assert.NilError(t, errors.Join(os.MkdirAll("/run/containerd", 0o711), unix.Mount("tmpfs", "/run/containerd", "tmpfs", 0, ""), daemon.Start()))
	t.Cleanup(func() {
		_, _ = daemon.Process.Signal(syscall.SIGTERM), daemon.Wait()
		assert.Check(t, errors.Join(unix.Unmount("/run/containerd", unix.MNT_DETACH), os.RemoveAll(dir)))
	})
	eventually(t, "containerd listens", func() bool { _, err := os.Stat(dir + "/s"); return err == nil })
	client, err := containerd.New(dir + "/s")
	assert.NilError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// citizen puts one runtime through its paces, and writes down all that a client can see.
type citizen struct {
	*testing.T
	ctx          context.Context
	client       *containerd.Client
	runtime, dir string
	task         containerd.Task
	process      specs.Process
	seen         strings.Builder
}

func (c *citizen) note(what string, values ...any) {
	fmt.Fprintln(&c.seen, append([]any{what + ":"}, values...)...)
}

func class(err error) string {
	if err == nil {
		return "succeeds"
	}
	return errdefs.Resolve(err).Error()
}

func (c *citizen) create(id, script string, options ...oci.SpecOpts) (containerd.Container, <-chan containerd.ExitStatus) {
	hook := func(name string) []specs.Hook {
		return []specs.Hook{{Path: "/bin/sh", Args: []string{"sh", "-c", `echo $0 $V $(grep -o '"id":"[a-z]*"') >>` + c.dir + "/hooks", name}, Env: []string{"V=set", "PATH=/usr/bin:/bin"}}}
	}
	container, err := c.client.NewContainer(c.ctx, id, containerd.WithRuntime(c.runtime, nil), containerd.WithNewSpec(append([]oci.SpecOpts{
		oci.WithRootFSPath(c.dir + "/root"), oci.WithProcessArgs("sh", "-c", script), oci.WithDefaultPathEnv, oci.WithCgroup(""), oci.WithMemoryLimit(64 << 20), oci.WithMemorySwap(64 << 20),
		func(_ context.Context, _ oci.Client, _ *containers.Container, s *specs.Spec) error {
			s.Hooks, c.process = &specs.Hooks{CreateRuntime: hook("createRuntime"), Poststart: hook("poststart"), Poststop: hook("poststop")}, *s.Process
			return nil
		},
	}, options...)...))
	assert.NilError(c, err)
	c.task, err = container.NewTask(c.ctx, cio.NullIO)
	assert.NilError(c, err)
	exited, err := c.task.Wait(c.ctx)
	assert.NilError(c, err)
	return container, exited
}

// exec runs a script, giving during the process and its output once that has a first line.
func (c *citizen) exec(id, script string, terminal bool, during func(p containerd.Process, input io.WriteCloser)) {
	spec := c.process
	spec.Args, spec.Terminal = []string{"sh", "-c", script}, terminal
	stdin, input := io.Pipe()
	output, stdout := io.Pipe()
	var stderr bytes.Buffer
	options := []cio.Opt{cio.WithStreams(stdin, stdout, &stderr), cio.WithFIFODir(c.dir)}
	if terminal {
		options = []cio.Opt{cio.WithStreams(stdin, stdout, nil), cio.WithFIFODir(c.dir), cio.WithTerminal}
	}
	p, err := c.task.Exec(c.ctx, id, &spec, cio.NewCreator(options...))
	assert.NilError(c, err)
	exited, err := p.Wait(c.ctx)
	assert.NilError(c, errors.Join(err, p.Start(c.ctx)))
	lines, rest := bufio.NewReader(output), make(chan []byte)
	if during != nil {
		_, err := lines.ReadString('\n')
		assert.NilError(c, err)
	}
	go func() {
		text, _ := io.ReadAll(lines)
		rest <- text
	}()
	if during != nil {
		during(p, input)
	}
	status := <-exited
	p.IO().Wait()
	_, err = p.Delete(c.ctx)
	assert.NilError(c, errors.Join(err, stdout.Close(), input.Close()))
	text := <-rest
	c.note(id, status.ExitCode(), len(text), fmt.Sprintf("%q %q", text[max(0, len(text)-200):], stderr.String()))
}

func (c *citizen) state() containerd.ProcessStatus {
	status, err := c.task.Status(c.ctx)
	assert.NilError(c, err)
	return status.Status
}

func (c *citizen) processes() {
	for _, code := range []int{0, 1, 255} {
		c.exec(fmt.Sprint("exit", code), fmt.Sprint("echo out; echo err >&2; exit ", code), false, nil)
	}
	c.exec("fast", "seq 50000 | tr -d '\n'", false, nil)
	c.exec("closeio", "echo; wc -c", false, func(p containerd.Process, input io.WriteCloser) {
		_, err := input.Write(make([]byte, 300_000))
		assert.NilError(c, errors.Join(err, input.Close(), p.CloseIO(c.ctx, containerd.WithStdinCloser)))
	})
	c.exec("terminal", "stty -echo; echo; read line; stty size; echo $line", true, func(p containerd.Process, input io.WriteCloser) {
		assert.NilError(c, p.Resize(c.ctx, 132, 43))
		_, _ = io.WriteString(input, "typed\n")
	})
	for _, signal := range []syscall.Signal{syscall.SIGUSR1, syscall.SIGTERM, 40} {
		c.exec(fmt.Sprint("signal", int(signal)), "echo; exec sleep 1000", false, func(p containerd.Process, _ io.WriteCloser) {
			assert.NilError(c, p.Kill(c.ctx, signal))
		})
	}
	c.exec("busy", "echo; exec sleep 1000", false, func(p containerd.Process, _ io.WriteCloser) {
		_, err := c.task.Exec(c.ctx, "busy", &c.process, cio.NullIO)
		c.note("the same id again", class(err))
		_, err = p.Delete(c.ctx)
		c.note("delete a running process", class(err))
		list, err := c.task.Pids(c.ctx)
		c.note("pids", len(list), class(err))
		c.usage()
		assert.NilError(c, p.Kill(c.ctx, syscall.SIGKILL))
	})
	_, err := c.task.LoadProcess(c.ctx, "absent", nil)
	c.note("an unknown process", class(err))
}

func (c *citizen) usage() {
	metric, err := c.task.Metrics(c.ctx)
	assert.NilError(c, err)
	decoded, err := typeurl.UnmarshalAny(metric.GetData())
	assert.NilError(c, err)
	switch m := decoded.(type) {
	case *v1.Metrics:
		c.note("stats", m.GetPids().GetCurrent(), m.GetMemory().GetUsage().GetLimit(), m.GetMemory().GetUsage().GetUsage() > 0, m.GetCPU().GetUsage().GetTotal() > 0)
	case *v2.Metrics:
		c.note("stats", m.GetPids().GetCurrent(), m.GetMemory().GetUsageLimit(), m.GetMemory().GetUsage() > 0, m.GetCPU().GetUsageUsec() > 0)
	}
}

func (c *citizen) binds() {
	c.exec("binds", "echo written >/rw/new; ln -s "+c.dir+"/secret /rw/link; echo; read line; cat /etc/one /ro/file /rw/later; cat /rw/link /rw/../secret; echo x >/ro/file", false,
		func(_ containerd.Process, input io.WriteCloser) {
			folder(c, c.dir, map[string]string{"rw/later": "live\n"})
			_, _ = io.WriteString(input, "\n")
		})
	written, _ := os.ReadFile(c.dir + "/rw/new")
	c.note("the machine has", strings.TrimSpace(string(written)))
	c.process.Cwd = "/rw"
	c.exec("within", "cp /bin/busybox . && ./busybox cmp busybox /bin/busybox && mkdir d && mv busybox d && chown 5:6 d && stat -c '%u %g %a' d && rm -r d && pwd", false, nil)
	c.process.Cwd = "/"
}

// network has another plugin prepare a namespace, with the machine at its other end.
func (c *citizen) network() (path string) {
	path = c.dir + "/netns"
	assert.NilError(c, errors.Join(os.WriteFile(path, nil, 0o600), exec.Command("unshare", "--net="+path, "true").Run()))
	folder(c, c.dir, map[string]string{"net/other.conflist": `{"cniVersion": "1.0.0", "name": "other", "plugins": [{"type": "ptp", "mtu": 1400,
		"ipam": {"type": "host-local", "subnet": "203.0.113.0/24", "routes": [{"dst": "0.0.0.0/0"}], "dataDir": "` + c.dir + `"}}]}`})
	added := cnitool(c.dir+"/net", "add", "other", path)
	assert.Equal(c, added.code, 0, added.stderr)
	c.Cleanup(func() {
		assert.Check(c, cnitool(c.dir+"/net", "del", "other", path).code == 0)
		assert.Check(c, unix.Unmount(path, unix.MNT_DETACH))
	})
	return path
}

func (c *citizen) life() {
	envelopes, _ := c.client.Subscribe(c.ctx, `namespace==`+c.Name()[strings.LastIndex(c.Name(), "/")+1:]+`,topic~="^/tasks/"`)
	mounts := []specs.Mount{
		{Type: "bind", Source: c.dir + "/rw", Destination: "/rw", Options: []string{"rbind"}},
		{Type: "bind", Source: c.dir + "/ro", Destination: "/ro", Options: []string{"rbind", "ro"}},
		{Source: c.dir + "/one", Destination: "/etc/one", Options: []string{"bind"}},
	}
	namespace := c.network()
	container, exited := c.create("main", "exec sleep 1000", oci.WithMounts(mounts), oci.WithLinuxNamespace(specs.LinuxNamespace{Type: specs.NetworkNamespace, Path: namespace}))
	_, err := container.NewTask(c.ctx, cio.NullIO)
	c.note("a second task", class(err), c.state())
	c.note("start", class(c.task.Start(c.ctx)), c.state())
	c.processes()
	c.binds()
	c.exec("network", "ping -c1 -w30 203.0.113.1 >/dev/null && cat /sys/class/net/eth0/mtu && ip -4 -o addr show eth0 | awk '{print $4}' && ip route | cut -d' ' -f1-3", false, nil)
	c.note("pause", class(c.task.Pause(c.ctx)), c.state())
	c.note("resume", class(c.task.Resume(c.ctx)), c.state())
	c.exec("memory", "x=x; while :; do x=$x$x; done", false, nil)
	_, err = c.task.Delete(c.ctx)
	c.note("delete a running task", class(err))
	c.note("kill", class(c.task.Kill(c.ctx, syscall.SIGKILL)), (<-exited).ExitCode(), c.state())
	c.note("kill again", class(c.task.Kill(c.ctx, syscall.SIGKILL)))
	status, err := c.task.Delete(c.ctx)
	c.note("delete", class(err), status.ExitCode(), class(container.Delete(c.ctx)))
	c.note("the namespace has its link back", exec.Command("nsenter", "--net="+namespace, "busybox", "ping", "-c1", "-w30", "203.0.113.1").Run())

	var order []string
	for !slices.Contains(order, "delete") {
		envelope := <-envelopes
		event, err := typeurl.UnmarshalAny(envelope.Event)
		assert.NilError(c, err)
		word := strings.TrimPrefix(envelope.Topic, "/tasks/")
		if exit, ok := event.(*events.TaskExit); ok {
			word += fmt.Sprint("(", exit.GetID(), " ", exit.GetExitStatus(), ")")
		}
		// runc's shim may report one shortage more than once, and on either side of the exit.
		if word != "oom" || c.runtime == ourRuntime && order[len(order)-1] != "exec-started" {
			order = append(order, word)
		} else if !strings.Contains(c.seen.String(), "an OOM event") {
			c.note("an OOM event")
		}
	}
	c.note("events", strings.ReplaceAll(strings.Join(order, " "), ") ", ")\n  "))
}

func (c *citizen) death() {
	container, exited := c.create("orphan", "exec sleep 1000")
	assert.NilError(c, c.task.Start(c.ctx))
	shim, err := strconv.Atoi(procStatus(int(c.task.Pid()))["PPid"])
	assert.NilError(c, errors.Join(err, syscall.Kill(shim, syscall.SIGKILL)))
	<-exited
	eventually(c.T, "the task has gone", func() bool { _, err := container.Task(c.ctx, nil); return errdefs.IsNotFound(err) })
	eventually(c.T, "its process has gone", func() bool { return strings.Trim(procStatus(int(c.task.Pid()))["State"], "Z (zombie)") == "" })
	c.note("after its shim has died", class(container.Delete(c.ctx)))
	var hooks []byte
	eventually(c.T, "its poststop hook has run", func() bool {
		hooks, _ = os.ReadFile(c.dir + "/hooks")
		return bytes.Contains(hooks, []byte(`poststop set "id":"orphan"`))
	})
	c.note("hooks", strings.ReplaceAll(strings.TrimSpace(string(hooks)), "\n", "\n  "))
}

const ourRuntime = "io.containerd.range.v2"

func TestShimBehavesAsRuncsDoes(t *testing.T) {
	client := plainContainerd(t)
	for _, runtime := range []string{"io.containerd.runc.v2", ourRuntime} {
		t.Run(runtime, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(namespaces.WithNamespace(context.Background(), runtime), 5*time.Minute)
			defer cancel()
			c := &citizen{T: t, ctx: ctx, client: client, runtime: runtime}
			c.dir = folder(t, t.TempDir(), map[string]string{"ro/file": "fixed\n", "rw/file": "", "one": "single\n", "secret": "leaked\n", "root/etc/passwd": ""})
			unpack := exec.Command("tar", "-xC", c.dir+"/root")
			unpack.Stdin = strings.NewReader(busybox(t))
			assert.NilError(t, unpack.Run())
			c.life()
			c.death()
			golden.Assert(t, strings.ReplaceAll(c.seen.String(), c.dir, "DIR"), "citizen.txt")
		})
	}
}
