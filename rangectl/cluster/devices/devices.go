// Package devices owns the kubelet's device plugin, by which a Pod that is not privileged gets KVM and taps.
// A node offers only what it has, so the scheduler keeps ranges off those that have no KVM.
package devices

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	kubelet "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

const (
	// shares is more than the Pods that a node can have. Any number can use one device.
	shares = 1000
	// nodeDevices is where the manifest mounts the node's /dev.
	nodeDevices = "/node"
)

// Serve offers the node's devices as the resources rangectl/kvm and rangectl/tun.
func Serve(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, path := range []string{"/dev/kvm", "/dev/net/tun"} {
		if _, err := os.Stat(nodeDevices + path); err != nil {
			fmt.Fprintln(os.Stderr, "this node has no", path)
			continue
		}
		group.Go(func() error {
			for ctx.Err() == nil {
				if err := offer(ctx, path); err != nil {
					return fmt.Errorf("offer %s: %w", path, err)
				}
			}
			return nil
		})
	}
	group.Go(func() error { <-ctx.Done(); return nil })
	return group.Wait()
}

// offer returns once the kubelet has removed the plugin's socket, as it does when it restarts.
func offer(ctx context.Context, path string) error {
	endpoint := "rangectl-" + filepath.Base(path) + ".sock"
	socket := filepath.Join(kubelet.DevicePluginPath, endpoint)
	_ = os.Remove(socket)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	defer server.Stop()
	kubelet.RegisterDevicePluginServer(server, &plugin{path: path})
	go server.Serve(listener) //nolint:errcheck // it ends with Stop
	conn, err := grpc.NewClient("unix://"+kubelet.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	request := &kubelet.RegisterRequest{Version: kubelet.Version, Endpoint: endpoint, ResourceName: "rangectl/" + filepath.Base(path)}
	if _, err := kubelet.NewRegistrationClient(conn).Register(ctx, request, grpc.WaitForReady(true)); err != nil {
		return err
	}
	for _, err := os.Stat(socket); err == nil && ctx.Err() == nil; _, err = os.Stat(socket) {
		time.Sleep(time.Second)
	}
	return nil
}

type plugin struct {
	kubelet.UnimplementedDevicePluginServer
	path string
}

func (p *plugin) GetDevicePluginOptions(context.Context, *kubelet.Empty) (*kubelet.DevicePluginOptions, error) {
	return &kubelet.DevicePluginOptions{}, nil
}

func (p *plugin) ListAndWatch(_ *kubelet.Empty, stream kubelet.DevicePlugin_ListAndWatchServer) error {
	list := &kubelet.ListAndWatchResponse{}
	for i := range shares {
		list.Devices = append(list.Devices, &kubelet.Device{ID: strconv.Itoa(i), Health: kubelet.Healthy})
	}
	if err := stream.Send(list); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (p *plugin) Allocate(_ context.Context, req *kubelet.AllocateRequest) (*kubelet.AllocateResponse, error) {
	resp := &kubelet.AllocateResponse{}
	for range req.GetContainerRequests() {
		device := &kubelet.DeviceSpec{HostPath: p.path, ContainerPath: p.path, Permissions: "rw"}
		resp.ContainerResponses = append(resp.ContainerResponses, &kubelet.ContainerAllocateResponse{Devices: []*kubelet.DeviceSpec{device}})
	}
	return resp, nil
}
