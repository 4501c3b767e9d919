package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/ttrpc"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"ranges/agent/api/session"
	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/settings"
	shim "ranges/shim/api"
)

// ReadyFD is where an engine that was started on demand writes why it cannot
// run. It closes it without a word once it is ready.
const ReadyFD = 3

var reconnect = session.Retry{Wait: 100 * time.Millisecond, MaxWait: time.Second}

// endpoint is an engine's socket.
type endpoint struct {
	socket string
	// onDemand is set if the engine is ours to start.
	onDemand *settings.Folders
	// namespace, if not empty, stands in for the rest: the engine is a cluster.
	namespace string
}

func selectEndpoint() (endpoint, error) {
	host := os.Getenv(settings.HostVariable)
	if path, ok := strings.CutPrefix(host, "uds:"); ok && path != "" {
		return endpoint{socket: path}, nil
	}
	switch namespace, cluster := settings.Cluster(); {
	case cluster && namespace != "":
		return endpoint{namespace: namespace}, nil
	case host != "" && host != "local":
		return endpoint{}, api.Refusef(`%s is %q; it must be "local", "uds:" and the path of a socket, or "k8s:" and a namespace`, settings.HostVariable, host)
	case os.Geteuid() != 0:
		return endpoint{socket: settings.SystemSocket}, nil
	}
	// Root shares the system engine, and so its admission, unless it asks for a state folder of its own.
	if os.Getenv(settings.StateVariable) == "" {
		if conn, err := net.Dial("unix", settings.SystemSocket); err == nil {
			return endpoint{socket: settings.SystemSocket}, conn.Close()
		}
	}
	folders, err := settings.Locate()
	return endpoint{socket: folders.Socket(), onDemand: &folders}, err
}

func (e endpoint) connect(ctx context.Context, lease string) (*connection, error) {
	conn, err := e.greet(ctx, lease)
	if err == nil || e.namespace != "" || status.Code(err) == api.Refused {
		return conn, err
	}
	if e.onDemand == nil {
		return nil, e.remedy(err)
	}
	// Of many clients that find no engine, one starts it.
	unlock, err := images.Lock(ctx, filepath.Join(e.onDemand.State, "start.lock"))
	if err != nil {
		return nil, err
	}
	defer unlock()
	if conn, err := e.greet(ctx, lease); err == nil {
		return conn, nil
	}
	// Somebody else may be starting one by hand, which serves as well.
	startErr := start(ctx, e.onDemand)
	if conn, err = e.greet(ctx, lease); err != nil && startErr != nil {
		return nil, api.Refusef("start the engine: %v", startErr)
	}
	return conn, err
}

func (e endpoint) dial() (*net.UnixConn, error) {
	if e.namespace != "" {
		return dialGateway(e.namespace)
	}
	return net.DialUnix("unix", nil, &net.UnixAddr{Name: e.socket})
}

// greet makes a call, since an engine that is retiring may still accept a connection.
func (e endpoint) greet(ctx context.Context, lease string) (*connection, error) {
	socket, err := e.dial()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	conn := &connection{socket: socket, rpc: ttrpc.NewClient(socket)}
	engine := api.NewEngineClient(conn.rpc)
	conn.info, err = engine.About(ctx, &emptypb.Empty{})
	if err == nil {
		err = e.checkVersion(conn.info)
	}
	if err == nil && lease != "" {
		_, err = engine.Hold(ctx, &api.Name{Name: lease})
	}
	if err != nil {
		_ = conn.rpc.Close()
		return nil, err
	}
	return conn, nil
}

func (e endpoint) checkVersion(info *api.Info) error {
	remedy := `upgrade it with "sudo rangectl setup" from this installation; its ranges keep running`
	if e.onDemand != nil {
		remedy = fmt.Sprintf(`stop it with "kill %d"; its ranges keep running, and the next command starts a new engine`,
			info.GetPid())
	}
	return api.CheckEngineVersion(info.GetVersion(), "the engine at "+e.socket, remedy)
}

func (e endpoint) remedy(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf(`you may not use the engine at %s. Join its group with "sudo usermod -aG %s $USER", then log in again`, e.socket, e.group())
	}
	return fmt.Errorf(`no engine answers at %s (%w). Install one with "sudo rangectl setup", or run one with "sudo rangectl serve"`, e.socket, cmp.Or(errors.Unwrap(err), err))
}

func (e endpoint) group() string {
	var stat syscall.Stat_t
	if syscall.Stat(e.socket, &stat) == nil && stat.Gid != 0 {
		if group, err := user.LookupGroupId(strconv.Itoa(int(stat.Gid))); err == nil {
			return group.Name
		}
	}
	return settings.SystemGroup
}

func start(ctx context.Context, folders *settings.Folders) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cache, err := images.DefaultCache()
	if err != nil {
		return err
	}
	// One client's consent to emulation, or to a way out, is not the next one's: it travels with each request.
	cmd := exec.Command(self, "serve", "--on-demand")
	cmd.Env = append(os.Environ(), shim.AcceleratorVariable+"=", settings.UplinkVariable+"=", images.CacheVariable+"="+cache.Dir)
	if base := os.Getenv(settings.StateVariable); base != "" {
		if base, err = filepath.Abs(base); err != nil {
			return err
		}
		cmd.Env = append(cmd.Env, settings.StateVariable+"="+base)
	}
	return Detach(ctx, cmd, folders.Log())
}

// Detach starts an engine in the background, and returns once it has said on [ReadyFD] how that went.
func Detach(ctx context.Context, cmd *exec.Cmd, logPath string) error {
	log, err := settings.OpenLog(logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	outcome, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer outcome.Close()
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = "/", log, log, []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	// The engine must not keep open what our own caller passed us, such as a pipe that it waits on.
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
	if err := errors.Join(cmd.Start(), theirs.Close()); err != nil {
		return err
	}
	go cmd.Wait() //nolint:errcheck // only to reap it
	defer context.AfterFunc(ctx, func() { _ = outcome.Close() })()
	complaint, _ := io.ReadAll(outcome)
	if len(complaint) > 0 {
		return errors.New(string(complaint))
	}
	return context.Cause(ctx)
}
