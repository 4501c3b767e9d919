// Package network owns a range's network namespace, and the CNI calls that fill and empty it.
package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/containernetworking/cni/libcni"
	"golang.org/x/sys/unix"

	cni "ranges/cni-plugin/config"
	"ranges/images"
	"ranges/rangectl/plan"
)

// The interfaces of the two attachments, which also name their files.
const (
	bridgeName = "br"
	uplinkName = "uplink"
)

// Network is the network of one range.
type Network struct {
	ID string
	// RunDir must exist. StateDir is made if something has to outlast a restart of the machine.
	RunDir, StateDir string
	Fence            Fence

	probing, mu sync.Mutex
	// captures keep the namespace alive, so they must end with it.
	captures []*Capture
}

// Namespace is the path of the namespace.
func (n *Network) Namespace() string { return filepath.Join(n.RunDir, "netns") }

// Tap names the device of a guest's NIC, both given by position.
func Tap(guest, nic int) string { return fmt.Sprintf("g%dn%d", guest, nic) }

// dir is where an attachment's configuration is kept. An uplink's plugin may hold an address on disk.
func (n *Network) dir(ifName string) string {
	if ifName == uplinkName {
		return n.StateDir
	}
	return n.RunDir
}

// Add makes the network. Whether or not it succeeds, Remove undoes it.
func (n *Network) Add(ctx context.Context, p *plan.Plan, uplink *Uplink) error {
	if len(p.Segments) == 0 && len(p.Shares()) == 0 {
		return nil
	}
	err := addNamespace(n.Namespace())
	if err == nil && uplink != nil {
		err = n.attach(ctx, uplinkName, uplink.config)
	}
	// Only now, because an uplink may give the machine another address to keep guests from.
	var config []byte
	if err == nil {
		config, err = n.describe(p, uplink != nil)
	}
	if err == nil {
		err = n.attach(ctx, bridgeName, config)
	}
	if err != nil {
		return fmt.Errorf("build the network: %w", err)
	}
	return nil
}

func addNamespace(path string) error {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		err := os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_NEWNET))
		if err == nil {
			err = os.NewSyscallError("mount", unix.Mount("/proc/thread-self/ns/net", path, "", unix.MS_BIND, ""))
		}
		done <- err
	}()
	return <-done
}

func pluginPath() []string {
	own, _ := images.Sibling(cni.Type)
	return append([]string{filepath.Dir(cmp.Or(own, "/"))}, filepath.SplitList(cmp.Or(os.Getenv("CNI_PATH"), "/opt/cni/bin:/usr/lib/cni"))...)
}

func (n *Network) runtime(ifName, namespace string) (*libcni.CNIConfig, *libcni.RuntimeConf) {
	return libcni.NewCNIConfigWithCacheDir(pluginPath(), n.dir(ifName), nil), &libcni.RuntimeConf{ContainerID: n.ID, NetNS: namespace, IfName: ifName}
}

func (n *Network) configPath(ifName string) string {
	return filepath.Join(n.dir(ifName), ifName+".json")
}

func (n *Network) attach(ctx context.Context, ifName string, config []byte) error {
	list, err := libcni.NetworkConfFromBytes(config)
	if err != nil {
		return err
	}
	if err := cmp.Or(os.MkdirAll(n.dir(ifName), 0o700), os.WriteFile(n.configPath(ifName), config, 0o600)); err != nil {
		return err
	}
	plugins, container := n.runtime(ifName, n.Namespace())
	_, err = plugins.AddNetworkList(ctx, list, container)
	return err
}

func (n *Network) detach(ctx context.Context, ifName, namespace string) error {
	config, err := os.ReadFile(n.configPath(ifName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	list, err := libcni.NetworkConfFromBytes(config)
	if err != nil {
		return nil //nolint:nilerr // it was never written whole, so it was never added
	}
	plugins, container := n.runtime(ifName, namespace)
	if err := plugins.DelNetworkList(ctx, list, container); err != nil {
		return fmt.Errorf("remove the network: %w", err)
	}
	return os.Remove(n.configPath(ifName))
}

// Remove removes whatever there is of the network.
func (n *Network) Remove(ctx context.Context) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, capture := range n.captures {
		capture.Close()
	}
	namespace := n.Namespace()
	var mounted unix.Statfs_t
	if unix.Statfs(namespace, &mounted) != nil || mounted.Type != unix.NSFS_MAGIC {
		namespace = ""
	}
	if err := n.detach(ctx, uplinkName, namespace); err != nil {
		return err
	}
	// With the namespace gone the kernel removes all its devices together, where the plugin would wait for each.
	if namespace != "" {
		if err := unix.Unmount(namespace, unix.MNT_DETACH); err != nil {
			return fmt.Errorf("unmount the network namespace: %w", err)
		}
	}
	if err := n.detach(ctx, bridgeName, ""); err != nil {
		return err
	}
	return os.RemoveAll(n.StateDir)
}
