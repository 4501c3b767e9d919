package dockerfile

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path"
	"runtime"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	buildkit "github.com/moby/buildkit/client"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/client"
	"ranges/rangectl/plan"
)

// Program is BuildKit for a builder guest. It lies beside rangectl.
const Program = "range-builder"

// The most that a builder is given. It costs only what the steps touch.
const (
	builderCPUs     = 8
	builderMemoryMB = 8192
	builderDiskGB   = 100
)

// builderImage makes sure of an image that is a base, if there is one, with the tools laid over it.
func (j *job) builderImage(ctx context.Context, l layout, under *image) (string, error) {
	tools, err := j.copyOf(ctx, images.Builder, false)
	if err != nil {
		return "", err
	}
	program, err := images.Sibling(Program)
	if err != nil {
		return "", err
	}
	version, err := images.Digest(program)
	if err != nil {
		return "", err
	}
	name := images.Builder + ":" + images.Key(under.diffIDs(), tools.diffIDs(), version)
	if _, err := j.client.InspectImage(ctx, name); err == nil {
		return name, nil
	}
	archive, err := toolsLayer(ctx, tools, program)
	if err != nil {
		return "", fmt.Errorf("take the tools from the image %s: %w", images.Builder, err)
	}
	layer, err := l.put(ctx, ocispec.MediaTypeImageLayer, archive)
	if err != nil {
		return "", err
	}
	config := ocispec.Image{Platform: platform, Config: ocispec.ImageConfig{Cmd: images.Lookup(images.Builder).Command}}
	made, err := l.write(ctx, encode(config), append(under.layers[:len(under.layers):len(under.layers)], layer), append(under.diffIDs(), layer.Digest))
	if err != nil {
		return "", err
	}
	return name, l.send(ctx, j.client, made.descriptor, name, func(string) {})
}

// toolsLayer returns an archive of the tools' folder, with BuildKit added to it.
func toolsLayer(ctx context.Context, tools base, program string) ([]byte, error) {
	from, err := openLayout(tools.dir)
	if err != nil {
		return nil, err
	}
	if len(tools.layers) != 1 {
		return nil, errors.New("a tag of that name hides the catalog's")
	}
	layer, err := from.ReaderAt(ctx, tools.layers[0])
	if err != nil {
		return nil, err
	}
	defer layer.Close()
	var out bytes.Buffer
	r, w := tar.NewReader(content.NewReader(layer)), tar.NewWriter(&out)
	for header, err := r.Next(); !errors.Is(err, io.EOF); header, err = r.Next() {
		if err == nil && strings.HasPrefix(path.Join("/", header.Name), images.BuilderTools) {
			if err = w.WriteHeader(header); err == nil {
				_, err = io.Copy(w, r)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	code, err := os.ReadFile(program)
	if err != nil {
		return nil, err
	}
	if err := w.WriteHeader(&tar.Header{Name: "." + images.BuilderTools + "/" + Program, Mode: 0o755, Size: int64(len(code))}); err != nil {
		return nil, err
	}
	_, err = w.Write(code)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}

// builderPlan is one guest, with half of the machine's memory at most. Online, it has DNS and a way out, as under Docker.
func builderPlan(image string, online bool, machine *api.Info) *plan.Plan {
	guest := plan.Guest{
		Name: "builder", Hostname: "builder", Role: plan.Host, Image: image, DiskGB: builderDiskGB,
		// The engine counts each CPU several times over.
		CPUs: min(builderCPUs, runtime.NumCPU(), int(machine.GetCpus())), MemoryMB: min(builderMemoryMB, int(machine.GetMemoryMb())/2),
	}
	p := &plan.Plan{Name: guest.Name, Foothold: guest.Name}
	if online {
		way := netip.MustParseAddr("172.17.0.1")
		p.Segments = []plan.Segment{{Name: "default", CIDR: netip.PrefixFrom(way, 24).Masked(), Mode: plan.Isolated, Outbound: plan.Public, Platform: way, Gateway: way}}
		guest.Interfaces = []plan.Interface{{Network: "default", IP: way.Next(), MAC: "52:54:00:11:00:02"}}
		guest.Routes, guest.Resolvers = []plan.Route{{To: netip.PrefixFrom(netip.IPv4Unspecified(), 0), Via: way}}, []netip.Addr{way}
	}
	p.Guests = []plan.Guest{guest}
	return p
}

// withBuilder starts a builder for as long as use takes. It is a range under a
// lease of its own, so the engine removes it if this process dies.
func (j *job) withBuilder(ctx context.Context, image string, online bool, args []string, use func(context.Context, *buildkit.Client) error) error {
	c, err := client.Dial(ctx, rand.Text())
	if err != nil {
		return err
	}
	defer c.Close()
	machine, err := client.Call(ctx, c, api.EngineClient.About, &emptypb.Empty{})
	if err != nil {
		return err
	}
	req, err := client.Request(ctx, builderPlan(image, online, machine))
	if err != nil {
		return err
	}
	req.Lease, req.FreshBoot = c.Lease(), true
	started, err := c.Up(ctx, req, j.progress)
	if err != nil {
		return fmt.Errorf("start a builder: %w", err)
	}
	defer c.Down(context.WithoutCancel(ctx), []string{started.GetName()}, true)
	guest, err := c.Session(ctx, started.GetName(), "")
	if err != nil {
		return err
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	ours, theirs := net.Pipe()
	go func() {
		defer theirs.Close()
		cancel(runBuildKit(ctx, guest, args, theirs))
	}()
	daemon, err := buildkit.New(ctx, "passthrough:///builder",
		buildkit.WithContextDialer(func(context.Context, string) (net.Conn, error) { return ours, nil }),
		// There is only the one connection, however long BuildKit takes to start.
		buildkit.WithGRPCDialOption(grpc.WithConnectParams(grpc.ConnectParams{MinConnectTimeout: time.Hour})))
	if err != nil {
		return err
	}
	defer daemon.Close()
	if err = use(ctx, daemon); err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// runBuildKit returns only if the builder fails or is no longer wanted.
func runBuildKit(ctx context.Context, guest *session.Session, args []string, conn net.Conn) error {
	command := &agent.Command{Argv: agent.Bytes(append([]string{images.BuilderTools + "/" + Program}, args...))}
	// Its heap is small, and under emulation collecting it is not.
	command.Env = agent.Bytes([]string{"GOGC=800", "GOMEMLIMIT=512MiB"})
	complaints := &session.Tail{Limit: 8 << 10}
	result, err := guest.Run(ctx, session.Request{
		Operation: &agent.Operation{User: "0:0", Directory: []byte("/"), Kind: &agent.Operation_Command{Command: command}},
		Stdin:     conn, Stdout: conn, Stderr: complaints,
	})
	if failure := result.GetFailure(); failure != nil {
		err = failure
	}
	if err != nil {
		return fmt.Errorf("lost the builder: %s", agent.Message(err))
	}
	return fmt.Errorf("BuildKit ended with status %d%s", result.GetExitCode(), agent.Excerpt("it said", complaints.Bytes()))
}
