package dockerfile

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strconv"

	"github.com/containerd/containerd/v2/core/content"
	buildkit "github.com/moby/buildkit/client"
	"github.com/moby/buildkit/exporter/containerimage/exptypes"
	gateway "github.com/moby/buildkit/frontend/gateway/client"
	"github.com/moby/buildkit/solver/errdefs"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// solve is one build as a builder is given it.
type solve struct {
	recipe
	// layout serves the bases and the results of earlier steps, and takes the new ones.
	layout  layout
	earlier []ocispec.Descriptor
}

// run builds the image, and notes its steps in the record. When a step
// fails, those before it are still noted, so that the next attempt starts there.
func (s *solve) run(ctx context.Context, daemon *buildkit.Client, progress func(string), r *record) (image ocispec.Descriptor, _ error) {
	report := newReport(progress)
	answer, err := s.export(ctx, daemon, []graph{s.steps}, report, buildkit.ExportEntry{
		// Compressing would cost the guest more than the channel does.
		Type: buildkit.ExporterOCI, OutputStore: s.layout, Attrs: map[string]string{"tar": "false", "compression": "uncompressed"},
	})
	if err == nil {
		encoded, _ := base64.StdEncoding.DecodeString(answer[exptypes.ExporterImageDescriptorKey])
		err = errors.Join(json.Unmarshal(encoded, &image), r.noteSteps(answer))
		return image, err
	}
	vertex, ok := errors.AsType[*errdefs.VertexError](err)
	if !ok || ctx.Err() != nil {
		return image, err
	}
	if before := s.steps.before(vertex.GetDigest()); before != nil {
		if answer, err := s.export(ctx, daemon, before, newReport(func(string) {})); err == nil {
			_ = r.noteSteps(answer)
		}
	}
	return image, report.explain(vertex.GetDigest(), err)
}

func (r *record) noteSteps(answer map[string]string) error {
	if steps := answer["cache.manifest"]; steps != "" {
		return json.Unmarshal([]byte(steps), &r.Steps)
	}
	return nil
}

// export solves graphs, and brings back the result of each step along with the exports.
func (s *solve) export(ctx context.Context, daemon *buildkit.Client, graphs []graph, report *report, exports ...buildkit.ExportEntry) (map[string]string, error) {
	opt := buildkit.SolveOpt{
		Exports: exports, LocalMounts: s.contexts, OCIStores: map[string]content.Store{basesStore: s.layout},
		CacheExports: []buildkit.CacheOptionsEntry{{Type: "local", Attrs: map[string]string{"dest": s.layout.dir, "mode": "max", "compression": "uncompressed"}}},
		// Keeps it out of the history, which nobody will read.
		Internal: true,
	}
	req := gateway.SolveRequest{Evaluate: true}
	for _, earlier := range s.earlier {
		entry := gateway.CacheOptionsEntry{Type: "local", Attrs: map[string]string{"src": s.layout.dir, "digest": earlier.Digest.String()}}
		req.CacheImports = append(req.CacheImports, entry)
	}
	statuses, shown := make(chan *buildkit.SolveStatus), make(chan struct{})
	go func() {
		defer close(shown)
		for status := range statuses {
			report.add(status)
		}
	}()
	answer, err := daemon.Build(ctx, opt, "rangectl", func(ctx context.Context, c gateway.Client) (*gateway.Result, error) {
		result := &gateway.Result{Metadata: s.metadata}
		for i, steps := range graphs {
			req.Definition = steps.Definition
			solved, err := c.Solve(ctx, req)
			if err != nil {
				return nil, err
			}
			if len(exports) > 0 {
				result.SetRef(solved.Ref)
			} else {
				result.AddRef(strconv.Itoa(i), solved.Ref)
			}
		}
		return result, nil
	}, statuses)
	if <-shown; err != nil {
		return nil, err
	}
	return answer.ExporterResponse, nil
}
