package dockerfile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	agent "ranges/agent/api"
	"ranges/images"

	"github.com/distribution/reference"
	"github.com/moby/buildkit/client/llb"
	"github.com/moby/buildkit/client/llb/sourceresolver"
	"github.com/moby/buildkit/frontend/dockerfile/builder"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerui"
	gateway "github.com/moby/buildkit/frontend/gateway/client"
	gatewaypb "github.com/moby/buildkit/frontend/gateway/pb"
	"github.com/moby/buildkit/solver/errdefs"
	"github.com/moby/buildkit/solver/pb"
	"github.com/opencontainers/go-digest"
	"github.com/tonistiigi/fsutil"
	fstypes "github.com/tonistiigi/fsutil/types"
)

// recipe is what BuildKit's Dockerfile frontend makes of a build.
type recipe struct {
	steps graph
	// metadata has the image's configuration.
	metadata map[string][]byte
	// contexts are by the names that the steps know them by.
	contexts map[string]fsutil.FS
	// files is a digest of what the steps read of them.
	files digest.Digest
}

// frontend stands where BuildKit's daemon would be, so that a Dockerfile is
// read on this side, and a faulty or unchanged one boots nothing. It solves
// nothing: all that the frontend asks to see is a Dockerfile or a .dockerignore.
type frontend struct {
	options map[string]string
	folders map[string]string
	text    []byte
	bases   *bases
}

// translate runs the frontend.
func (b Build) translate(ctx context.Context, bases *bases) (*recipe, error) {
	f := &frontend{bases: bases, folders: map[string]string{dockerui.DefaultLocalNameContext: b.Context}}
	if err := errors.Join(f.read(b), f.configure(b)); err != nil {
		return nil, err
	}
	result, err := builder.Build(ctx, f)
	if err != nil {
		return nil, fmt.Errorf("%w%s", err, lines(err))
	}
	solved, ok := result.Ref.(solution)
	if !ok {
		return nil, errors.New("images are built for linux/amd64 alone")
	}
	// Each translation would differ from the last by this random word.
	steps := solved.steps.withSources(func(source *pb.SourceOp) { delete(source.GetAttrs(), pb.AttrLocalUniqueID) })
	if err := steps.check(); err != nil {
		return nil, err
	}
	contexts, files, err := openContexts(ctx, steps, f.folders)
	return &recipe{steps, result.Metadata, contexts, files}, err
}

// path is the Dockerfile's, or the one that an inline Dockerfile would have.
func (b Build) path() string {
	if filepath.IsAbs(b.Dockerfile) {
		return b.Dockerfile
	}
	if b.Dockerfile == "" {
		return filepath.Join(b.Context, dockerui.DefaultDockerfileName)
	}
	return filepath.Join(b.Context, b.Dockerfile)
}

func (f *frontend) read(b Build) (err error) {
	if info, err := os.Stat(b.Context); err != nil || !info.IsDir() {
		return fmt.Errorf("its context, %s, is not a folder of this machine", b.Context)
	}
	f.text = []byte(b.Inline)
	if b.Inline == "" {
		dir, name := filepath.Split(b.path())
		f.folders[dockerui.DefaultLocalNameDockerfile] = dir
		if f.text, err = readSmall(b.path()); errors.Is(err, os.ErrNotExist) && name == dockerui.DefaultDockerfileName {
			if text, lower := readSmall(filepath.Join(dir, "dockerfile")); lower == nil {
				f.text, err = text, nil
			}
		}
	}
	if strings.HasPrefix(string(f.text), "\xff\xfe") || strings.HasPrefix(string(f.text), "\xfe\xff") {
		return errors.New("it is saved as UTF-16; save it as UTF-8")
	}
	return err
}

func (f *frontend) configure(b Build) error {
	// With cmdline set, the frontend takes itself for the one that a syntax line names.
	f.options = map[string]string{"filename": filepath.Base(b.path()), "target": b.Target, "cmdline": ""}
	named, _, _, _ := parser.DetectSyntax(f.text)
	for _, syntax := range []string{named, b.Args["BUILDKIT_SYNTAX"]} {
		ref, err := reference.ParseNormalizedNamed(syntax)
		if syntax != "" && (err != nil || !slices.Contains([]string{"docker/dockerfile", "docker/dockerfile-upstream"}, reference.Path(ref))) {
			return fmt.Errorf("the syntax %q is not supported: only docker/dockerfile is built in", syntax)
		}
	}
	switch b.Network {
	case "", "default":
	case "none":
		f.options["force-network-mode"] = b.Network
	default:
		return fmt.Errorf(`the network %q is not supported in a build: use "default" or "none"`, b.Network)
	}
	if b.NoCache {
		f.options["no-cache"] = ""
	}
	for prefix, values := range map[string]map[string]string{"build-arg:": b.Args, "label:": b.Labels} {
		for name, value := range values {
			f.options[prefix+name] = value
		}
	}
	for name, source := range b.AdditionalContexts {
		switch scheme, _, remote := strings.Cut(source, "://"); {
		case slices.Contains([]string{"docker-image", "http", "https", "git"}, scheme) && remote:
		case remote || strings.HasPrefix(source, "service:") || strings.HasPrefix(source, "git@"):
			return fmt.Errorf("the additional context %s is %q, which is not supported: use a folder, a URL or docker-image://", name, source)
		default:
			f.folders["named-"+name], source = source, "local:named-"+name
		}
		f.options["context:"+images.ShortName(name)] = source
	}
	return nil
}

// lines gives the part of the Dockerfile that an error is about, to go after it.
func lines(err error) string {
	var text strings.Builder
	for _, source := range errdefs.Sources(err) {
		_ = source.Print(&text)
	}
	return strings.TrimRight(agent.Printable("\n"+text.String()), "\n")
}

func (f *frontend) BuildOpts() gateway.BuildOpts {
	return gateway.BuildOpts{Opts: maps.Clone(f.options), LLBCaps: pb.Caps.CapSet(pb.Caps.All()), Caps: gatewaypb.Caps.CapSet(gatewaypb.Caps.All())}
}

func (f *frontend) ResolveImageConfig(ctx context.Context, ref string, opt sourceresolver.Opt) (string, digest.Digest, []byte, error) {
	if asked := opt.ImageOpt; asked != nil && asked.Platform != nil && !amd64.Match(*asked.Platform) {
		return "", "", nil, fmt.Errorf("the platform %s/%s is not supported: guests are linux/amd64", asked.Platform.OS, asked.Platform.Architecture)
	}
	pinned, image, err := f.bases.resolve(ctx, ref)
	if err != nil {
		return "", "", nil, err
	}
	return pinned, image.descriptor.Digest, image.config, nil
}

func (f *frontend) Solve(_ context.Context, req gateway.SolveRequest) (*gateway.Result, error) {
	result := gateway.NewResult()
	result.SetRef(solution{f: f, steps: graph{req.Definition}})
	return result, nil
}

func (*frontend) Inputs(context.Context) (map[string]llb.State, error) { return nil, nil }

// Warn drops the linter's advice on style.
func (*frontend) Warn(context.Context, digest.Digest, string, gateway.WarnOpts) error { return nil }

func (*frontend) ResolveSourceMetadata(_ context.Context, op *pb.SourceOp, _ sourceresolver.Opt) (*sourceresolver.MetaResponse, error) {
	return nil, fmt.Errorf("SOURCE_DATE_EPOCH cannot be taken from %s: give it as a number", op.GetIdentifier())
}

func (*frontend) NewContainer(context.Context, gateway.NewContainerRequest) (gateway.Container, error) {
	return nil, errors.ErrUnsupported
}

// solution is steps that have not been run. If they are a context, its files can be read all the same.
type solution struct {
	gateway.Reference
	f     *frontend
	steps graph
}

func (solution) StatFile(context.Context, gateway.StatRequest) (*fstypes.Stat, error) {
	return nil, errors.ErrUnsupported
}

func (s solution) ReadFile(_ context.Context, req gateway.ReadRequest) ([]byte, error) {
	for name := range s.steps.sources(localScheme) {
		if name == dockerui.DefaultLocalNameDockerfile && req.Filename == s.f.options["filename"] {
			return s.f.text, nil
		}
		if dir, ok := s.f.folders[name]; ok {
			return readSmall(filepath.Join(dir, req.Filename))
		}
	}
	return nil, os.ErrNotExist
}
