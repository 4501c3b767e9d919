package integration

import (
	"fmt"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/miekg/dns"
	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"
)

const everyInstruction = `# syntax=docker/dockerfile:1
ARG BASE=nothing
FROM ${BASE} AS tools
ARG WORD
RUN --mount=type=bind,source=word,target=/in --mount=type=cache,target=/kept <<END
set -e
mkdir -p /out/facts; cd /out/facts
echo "$WORD $(cat /in)" >words
uname -r >kernel
wget -qO fetched http://mirror.test:8080/file
for address in ` + metadata + ` ` + intranet + ` ` + machine + `; do nc -w1 $address 80 >>reached & done; wait
END
RUN --network=none ls /sys/class/net >/out/facts/links

FROM never-pulled AS unused

FROM debian-12
COPY --from=tools /out/facts /facts
COPY --from=extra note /facts/
ADD packed.tar.xz http://mirror.test:8080/file /facts/added/
ADD http://mirror.test:8080/repo.git /facts/cloned
COPY --link --chown=7:8 --chmod=640 app /app
RUN useradd -m bob; cp /bin/id /bin/grep /opt; chmod u+s /opt/id; setcap cap_net_raw+ep /opt/grep; ln /opt/id /opt/twin; \
    rm -r /usr/share/doc; test ! -e /.rangectl-builder; touch /bin/ping
USER bob
WORKDIR /home/bob
RUN id -un >who
ENV GREETING="hello there"
CMD ["sleep", "infinity"]
`

// mirror answers for every name, and serves a file and a git repository from the mock internet.
func mirror(t *testing.T, mock *internet) {
	t.Helper()
	dir := t.TempDir()
	shell(t, dir, `echo fetched >file; git init -q repo.git; cd repo.git; echo cloned >readme; git add .; git -c user.name=a -c user.email=a@test.invalid commit -qm a`)
	routes := http.NewServeMux()
	routes.Handle("/file", http.FileServer(http.Dir(dir)))
	routes.Handle("/", &cgi.Handler{Path: "/usr/bin/git", Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"}})
	web := &http.Server{Handler: routes, ReadHeaderTimeout: time.Minute}
	assert.NilError(t, mock.Do(func(ns.NetNS) error {
		l, err := net.Listen("tcp4", ":8080")
		if err == nil {
			go web.Serve(l) //nolint:errcheck // it is closed with the test
		}
		return err
	}))
	socket, err := net.ListenPacket("udp4", "127.0.0.1:53")
	assert.NilError(t, err)
	names := &dns.Server{PacketConn: socket, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		if record, err := dns.NewRR(query.Question[0].Name + " A " + allowed); err == nil && query.Question[0].Qtype == dns.TypeA {
			reply.Answer = []dns.RR{record}
		}
		_ = w.WriteMsg(reply)
	})}
	go names.ActivateAndServe() //nolint:errcheck // it is closed with the test
	assert.NilError(t, syscall.Mount(write(t, "nameserver 127.0.0.1\n"), "/etc/resolv.conf", "", syscall.MS_BIND, ""))
	t.Cleanup(func() {
		_, _ = web.Close(), socket.Close()
		assert.Check(t, syscall.Unmount("/etc/resolv.conf", syscall.MNT_DETACH))
	})
}

func shell(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	r := finish(cmd)
	assert.Equal(t, r.code, 0, r.stderr)
}

// alone defines a range of one guest, box.
func alone(t *testing.T, image string, memoryMB int) string {
	t.Helper()
	return write(t, fmt.Sprintf(`
range: {name: alone, description: One guest.}
networks: [{name: net, cidr: 10.0.0.0/24, mode: isolated}]
hosts: [{name: box, os: {type: linux}, image: %q, interfaces: [{network: net}], resources: {cpus: 1, memory_mb: %d}}]
attacker: {entry: assumed-breach, host: box}
`, image, memoryMB))
}

func TestADockerfileIsBuiltOnceAndAsUnderDocker(t *testing.T) {
	mock := mockInternet(t)
	mirror(t, mock)
	e, dir := shared, t.TempDir()
	assert.NilError(t, os.WriteFile(dir+"/Dockerfile", []byte(everyInstruction), 0o600))
	shell(t, dir, `mkdir app extra; echo two >word; echo noted >extra/note; echo code >app/main; echo x >app/secret; echo '**/secret' >.dockerignore
		echo unpacked >inner; tar cJf packed.tar.xz inner`)
	flags := []string{dir, "--build-arg", "BASE=" + e.tiny(t), "--build-arg", "WORD=one", "--build-context", "extra=" + dir + "/extra"}
	build := func(name string) result { return e.try(append([]string{"images", "build", name}, flags...)...) }

	results := make(chan result)
	go func() { results <- build("twin") }()
	first, second := build("built"), <-results
	assert.Equal(t, first.code+second.code, 0, first.stderr+second.stderr)
	assert.Equal(t, first.stdout, second.stdout)
	assert.Equal(t, strings.Count(first.stderr+second.stderr, "RUN id -un"), 1)
	assert.Assert(t, is.Len(e.list(t), 0))

	// Neither what an eval leaves beside the Dockerfile nor the loss of the tag makes a new build.
	shell(t, dir, "mkdir logs; date >logs/run.eval; date >app/secret")
	assert.Equal(t, build("built"), result{stdout: first.stdout})
	e.must(t, "images", "rm", "twin")
	again := build("twin")
	assert.Assert(t, again.stdout == first.stdout && !strings.Contains(again.stderr, "building"), again.stderr)

	name := e.up(t, alone(t, "built", 256), "--cold")
	assert.Equal(t, e.sh(t, name, "box", `
		cd /facts; cat words fetched reached links note added/inner added/file cloned/readme; diff kernel /proc/sys/kernel/osrelease
		stat -c '%n %u:%g %a %h' /app/* /home/bob/who /opt/twin; getcap /bin/ping; ls -d /usr/share/doc /.rangectl-builder 2>/dev/null || echo $GREETING`),
		strings.Join([]string{
			"one two", "fetched", "lo", "noted", "unpacked", "fetched", "cloned",
			"/app/main 7:8 640 1", "/home/bob/who 1000:1000 644 1", "/opt/twin 0:0 4755 2", "/bin/ping cap_net_raw=ep", "hello there",
		}, "\n"))
	assert.Equal(t, e.must(t, "exec", name, "box", "--user", "bob", "--", "sh", "-c", "/opt/id -u; /opt/grep CapEff /proc/self/status"), "0\nCapEff:\t0000000000002000")
	assert.DeepEqual(t, mock.flows(), []string{machine + " > " + allowed + " 6/8080"})
}

func TestAUsersBuildGoesOnFromTheStepThatFailed(t *testing.T) {
	const user = 61001
	e, home := ownEngine(t), filepath.Join(scratch, "builds")
	shell(t, scratch, fmt.Sprintf("mkdir -p builds/task; cd builds; install %s/rangectl %[1]s/range-builder .; chown -R %d .", bin, user))
	t.Cleanup(func() { assert.Check(t, os.RemoveAll(home)) })
	as := func(args ...string) *exec.Cmd {
		cmd := exec.Command(home+"/rangectl", args...)
		cmd.Dir, cmd.Env = home, []string{"HOME=" + home, "INSPECT_RANGES_HOST=uds:" + home + "/engine.sock"}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
		return cmd
	}
	serve := e.command("serve", "--socket", home+"/engine.sock", "--group", fmt.Sprint(user))
	assert.NilError(t, serve.Start())
	go serve.Wait() //nolint:errcheck // it is stopped with the engine
	eventually(t, "it serves", func() bool { return finish(as("ls")).code == 0 })
	base := as("images", "import", "-", "base")
	base.Stdin = strings.NewReader(busybox(t))
	assert.Equal(t, finish(base).code, 0)
	build := func(last string, flags ...string) *exec.Cmd {
		text := "FROM base\nRUN --mount=type=tmpfs,target=/gone echo early $((6*7))\nRUN " + last + "\n"
		assert.NilError(t, os.WriteFile(home+"/task/Dockerfile", []byte(text), 0o644))
		return as(append([]string{"images", "build", "mine", "task", "--network", "none"}, flags...)...)
	}

	r := finish(build("echo late $((7*7)) >&2; exit 3"))
	assert.Equal(t, r.code, 1)
	for _, want := range []string{"    early 42\n", "exit code: 3\nits output:\n  late 49\n", "Dockerfile:3"} {
		assert.Assert(t, is.Contains(r.stderr, want))
	}
	assert.Assert(t, !strings.Contains(finish(as("images", "ls")).stdout, "mine"))

	r = finish(build("echo fixed $((8*8))"))
	assert.Equal(t, r.code, 0, r.stderr)
	assert.Assert(t, strings.Contains(r.stderr, "fixed 64") && !strings.Contains(r.stderr, "early 42"), r.stderr)

	// Without the cache the early step runs again. The client is then killed in the middle of the late one.
	killed, log := build("echo late $((9*9)); sleep 600", "--no-cache"), write(t, "")
	output, err := os.Create(log)
	assert.NilError(t, err)
	defer output.Close()
	killed.Stderr = output
	assert.NilError(t, killed.Start())
	eventually(t, "both steps have run", func() bool {
		said, _ := os.ReadFile(log)
		return strings.Contains(string(said), "early 42") && strings.Contains(string(said), "late 81")
	})
	assert.Assert(t, is.Contains(finish(as("ls")).stdout, "builder"))
	assert.NilError(t, killed.Process.Kill())
	_ = killed.Wait()
	eventually(t, "the builder is gone", func() bool { return finish(as("ls", "--json")).stdout == "[]\n" })
	assert.Assert(t, is.Contains(finish(as("images", "ls")).stdout, strings.TrimSpace(r.stdout)))
}

func TestTheReadyMadeMachineHasSudoAndDocker(t *testing.T) {
	name := shared.up(t, alone(t, "machine", 2048), "--cold")
	out := shared.must(t, "exec", name, "box", "--timeout", "10m", "--", "bash", "-ec", `
		id -un; sudo id -un; python -c 'print(6*7)'; node -p 7*7; go env GOOS; git init -q task; cd task
		cp -L --parents /bin/cat $(ldd /bin/cat | grep -o '/lib[^ ]*') .; echo contained >word
		printf 'FROM scratch\nCOPY . /' | docker build -q -t made -f - . >&2
		docker run made cat /word /sys/class/net/eth0/operstate; docker info -f '{{.Driver}}'`)
	assert.Equal(t, out, "agent\nroot\n42\n49\nlinux\ncontained\nup\noverlay2")
}
