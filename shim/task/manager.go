package task

import (
	"github.com/opencontainers/runtime-spec/specs-go"

	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	bootstrap "github.com/containerd/containerd/api/runtime/bootstrap/v1"
	"github.com/containerd/containerd/api/types"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/pkg/shim"

	"ranges/images"
	"ranges/shim/api"
	"ranges/shim/vm/jail"
)

// cgroupFile, in a task's bundle, says where its cgroup is before that exists.
const cgroupFile = "cgroup.json"

// releasedFile says that a task's poststop hooks have been run.
const releasedFile = "released"

// Manager is the part of the shim that containerd runs for a moment, in a
// task's bundle, to start the shim proper or to clean up after a dead one.
type Manager struct{}

// Name returns the runtime's name.
func (Manager) Name() string { return api.Runtime }

// Info describes the runtime.
func (Manager) Info(context.Context, io.Reader) (*types.RuntimeInfo, error) {
	return &types.RuntimeInfo{Name: api.Runtime}, nil
}

// Start returns the address of the shim for the task's group, starting it if there is none.
func (Manager) Start(ctx context.Context, params *bootstrap.BootstrapParams) (*bootstrap.BootstrapResult, error) {
	var spec struct {
		Annotations map[string]string `json:"annotations"`
	}
	if err := readJSON("config.json", &spec); err != nil {
		return nil, err
	}
	group := params.GetInstanceID()
	if name := spec.Annotations[api.GroupAnnotation]; name != "" {
		group = "group+" + images.Key(name) // no task can have this id
	}
	dir := cmp.Or(params.GetSocketDir(), filepath.Join(defaults.DefaultStateDir, "s"))
	address, err := shim.CreateSocketAddress(ctx, dir, params.GetContainerdGrpcAddress(), group, false)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// The tasks of a group start at once, and only one may find the socket missing.
	unlock, err := images.Lock(ctx, filepath.Join(dir, api.Program+".lock"))
	if err != nil {
		return nil, err
	}
	defer unlock()
	if vacant(address) {
		if err := spawn(params, group, address); err != nil {
			return nil, fmt.Errorf("start the shim: %w", err)
		}
	}
	result := &bootstrap.BootstrapResult{Version: 3, Protocol: "ttrpc", Address: address}
	// Otherwise containerd would mount an EROFS file on the machine, instead of handing it to us.
	return result, result.AddExtension(&types.MountCapabilities{Types: []string{erofsMount}})
}

// vacant reports whether no shim is at an address. shim.CanConnect gives up
// after 100 ms, and so takes a live shim for a dead one on a busy machine.
func vacant(address string) bool {
	conn, err := net.Dial("unix", strings.TrimPrefix(address, "unix://"))
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED)
}

func spawn(params *bootstrap.BootstrapParams, group, address string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	_ = shim.RemoveSocket(address) // of a shim that died
	listener, err := shim.NewSocket(address)
	if err != nil {
		return err
	}
	socket, err := listener.File()
	if err == nil {
		cmd := exec.Command(self, "-namespace", params.GetNamespace(), "-id", group, "-address", params.GetContainerdGrpcAddress())
		// The gaps make its table of descriptors large while it has one thread. Later, each doubling would stall it for 8 ms.
		cmd.ExtraFiles = append([]*os.File{socket}, make([]*os.File, 500)...)
		cmd.Env = append(os.Environ(), socketVariable+"="+address, containerdVariable+"="+params.GetContainerdGrpcAddress())
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		err = cmd.Start()
	}
	listener.SetUnlinkOnClose(err != nil)
	return errors.Join(err, listener.Close())
}

// Stop removes what a dead shim left of a task. Its QEMU died with it.
func (Manager) Stop(ctx context.Context, id string) (shim.StopStatus, error) {
	var cgroup jail.Cgroup
	err := readJSON(cgroupFile, &cgroup)
	if err == nil {
		err = cgroup.Remove()
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	var spec specs.Spec
	if _, pending := os.Stat(releasedFile); pending != nil && readJSON("config.json", &spec) == nil && spec.Linux != nil {
		for _, ns := range spec.Linux.Namespaces {
			if ns.Type == specs.NetworkNamespace && ns.Path != "" && spec.Annotations[api.GroupAnnotation] == "" {
				leaveNetwork(ns.Path)
			}
		}
		bundle, _ := os.Getwd()
		hooksOf(&spec, id, bundle).stopped(ctx)
	}
	var connection struct {
		Address string `json:"address"`
	}
	if readJSON("bootstrap.json", &connection) == nil && vacant(connection.Address) {
		_ = shim.RemoveSocket(connection.Address)
	}
	return shim.StopStatus{ExitStatus: killedStatus, ExitedAt: time.Now()}, err
}

func readJSON(path string, value any) error {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(encoded, value); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}
