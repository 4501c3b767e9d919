package dockerfile

import (
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/moby/buildkit/solver/pb"
	"github.com/opencontainers/go-digest"
)

// The kinds of source that the client serves. The builder fetches all others from the network.
const (
	localScheme  = "local://"
	imageScheme  = "docker-image://"
	layoutScheme = "oci-layout://"
)

// graph is a build as BuildKit's operations. Each comes after its inputs, and the last only points to the result.
type graph struct{ *pb.Definition }

// ops gives a copy of each operation, with its digest.
func (g graph) ops() iter.Seq2[string, *pb.Op] {
	return func(yield func(string, *pb.Op) bool) {
		for _, encoded := range g.GetDef() {
			op := &pb.Op{}
			_ = op.UnmarshalVT(encoded) // this process encoded it
			if !yield(digest.FromBytes(encoded).String(), op) {
				return
			}
		}
	}
}

// sources gives the name and the attributes of each source of one kind.
func (g graph) sources(scheme string) iter.Seq2[string, map[string]string] {
	return func(yield func(string, map[string]string) bool) {
		for _, op := range g.ops() {
			if name, ok := strings.CutPrefix(op.GetSource().GetIdentifier(), scheme); ok && !yield(name, op.GetSource().GetAttrs()) {
				return
			}
		}
	}
}

// check refuses what a guest cannot give a step.
func (g graph) check() error {
	for _, op := range g.ops() {
		switch run := op.GetExec(); {
		case run.GetNetwork() == pb.NetMode_HOST:
			return errors.New("RUN --network=host is not supported: a step cannot reach this machine")
		case run.GetSecurity() == pb.SecurityMode_INSECURE:
			return errors.New("RUN --security=insecure is not supported")
		case len(run.GetCdiDevices()) > 0:
			return errors.New("RUN --device is not supported")
		}
	}
	return nil
}

// changeFiles reports whether the result is more than a base, or nothing, with a new configuration.
func (g graph) changeFiles() bool {
	for _, op := range g.ops() {
		if op.GetOp() != nil && !strings.HasPrefix(op.GetSource().GetIdentifier(), imageScheme) {
			return true
		}
	}
	return false
}

// online reports whether any step may use the network.
func (g graph) online() bool {
	for _, op := range g.ops() {
		source := op.GetSource().GetIdentifier()
		remote := source != "" && !strings.HasPrefix(source, localScheme) && !strings.HasPrefix(source, imageScheme)
		if remote || op.GetExec() != nil && op.GetExec().GetNetwork() != pb.NetMode_NONE {
			return true
		}
	}
	return false
}

// withSources returns the graph with its sources edited, which renames all that depends on them.
func (g graph) withSources(edit func(*pb.SourceOp)) graph {
	edited := &pb.Definition{
		Metadata: map[string]*pb.OpMetadata{},
		Source:   &pb.Source{Infos: g.GetSource().GetInfos(), Locations: map[string]*pb.Locations{}},
	}
	renamed := map[string]string{}
	for old, op := range g.ops() {
		if source := op.GetSource(); source != nil {
			edit(source)
		}
		for _, input := range op.GetInputs() {
			input.Digest = renamed[input.GetDigest()]
		}
		encoded, _ := op.Marshal() // what was decoded can be encoded
		renamed[old] = digest.FromBytes(encoded).String()
		edited.Def = append(edited.Def, encoded)
		edited.Metadata[renamed[old]], edited.Source.Locations[renamed[old]] = g.GetMetadata()[old], g.GetSource().GetLocations()[old]
	}
	return graph{edited}
}

// before returns a graph for each filesystem that a step reads.
func (g graph) before(step string) (graphs []graph) {
	ops := slices.Clip(g.GetDef()[:len(g.GetDef())-1])
	for sum, op := range g.ops() {
		if sum != step {
			continue
		}
		for _, input := range op.GetInputs() {
			last, _ := (&pb.Op{Inputs: []*pb.Input{input}}).Marshal()
			graphs = append(graphs, graph{&pb.Definition{Def: append(ops, last), Metadata: g.GetMetadata(), Source: g.GetSource()}})
		}
	}
	return graphs
}
