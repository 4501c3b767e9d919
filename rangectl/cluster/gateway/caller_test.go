package gateway

import (
	"context"
	"net"
	"testing"

	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"gotest.tools/v3/assert"

	"ranges/rangectl/api"
)

// versionedEngine implements only About.
type versionedEngine struct {
	api.EngineService
	version *api.Version
}

func (e versionedEngine) About(context.Context, *emptypb.Empty) (*api.Info, error) {
	return &api.Info{Version: e.version}, nil
}

func TestPodOfAnIncompatibleVersionIsRefused(t *testing.T) {
	own := api.CurrentVersion().GetProtocol()
	for _, test := range []struct {
		version  *api.Version
		expected codes.Code
	}{
		{api.CurrentVersion(), codes.OK},
		{&api.Version{Protocol: own + 1, MinimumClientProtocol: own}, codes.OK},
		{&api.Version{Protocol: own + 1, MinimumClientProtocol: own + 1}, api.Refused},
		{nil, api.Refused},
	} {
		clientEnd, serverEnd := net.Pipe()
		go api.Serve(t.Context(), serverEnd, func(_ context.Context, server *ttrpc.Server) {
			api.RegisterEngineService(server, versionedEngine{version: test.version})
		})
		pod := &engine{ttrpc.NewClient(clientEnd), &link{}}
		assert.Equal(t, status.Code(pod.checkVersion(t.Context(), store)), test.expected, "%v", test.version)
		assert.Equal(t, pod.link.compatible.Load(), test.expected == codes.OK)
		assert.NilError(t, pod.Close())
	}
}
