package task

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containerd/containerd/v2/pkg/shutdown"
	"gotest.tools/v3/assert"

	"ranges/shim/api"
)

// shutdownRecorder records a request to shut down, and runs no callbacks.
type shutdownRecorder struct {
	shutdown.Service
	requested atomic.Bool
}

func (r *shutdownRecorder) Shutdown() { r.requested.Store(true) }

func TestShimExitsOnlyAfterItHasHadNoTaskForTheIdleTimeout(t *testing.T) {
	for _, getsTask := range []bool{false, true} {
		_, callbacks := shutdown.WithShutdown(t.Context())
		synctest.Test(t, func(t *testing.T) {
			recorder := &shutdownRecorder{Service: callbacks}
			s := newService(t.Context(), nil, recorder)
			defer close(s.events)
			if getsTask {
				running := &task{id: "running", options: &api.Options{}}
				assert.NilError(t, s.add(running))
				time.Sleep(10 * idleTimeout)
				s.remove(running)
			}
			time.Sleep(idleTimeout - time.Second)
			assert.Assert(t, !recorder.requested.Load())
			time.Sleep(2 * time.Second)
			assert.Assert(t, recorder.requested.Load())
		})
	}
}
