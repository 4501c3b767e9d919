package integration

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/rogpeppe/go-internal/testscript"
	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"
)

// TestScripts runs testdata/script. In each, $LAB is a running lab, and
// "exits N ARGS..." runs rangectl and checks its status.
func TestScripts(t *testing.T) {
	examples, err := filepath.Abs("../examples")
	assert.NilError(t, err)
	name, tiny := shared.up(t, lab), shared.tiny(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Vars = append(append(env.Vars, shared.env...), "PATH="+bin+":"+os.Getenv("PATH"),
				"RANGECTL_ACCEL="+os.Getenv("RANGECTL_ACCEL"), "LAB="+name, "TINY="+tiny, "EXAMPLES="+examples)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				if err := ts.Exec("rangectl", args[1:]...); fmt.Sprint(err) != "exit status "+args[0] {
					ts.Fatalf("wanted the status %s, got %v", args[0], err)
				}
			},
		},
	})
}

func TestLargeStreamsPassExactly(t *testing.T) {
	name := shared.up(t, shared.tinyPair(t))
	data := make([]byte, 20<<20+17)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	r := shared.feed(bytes.NewReader(data), "exec", name, "web", "--", "tee", "/dev/stderr")
	assert.Equal(t, r.code, 0)
	assert.Equal(t, sha256.Sum256([]byte(r.stdout)), sha256.Sum256(data))
	assert.Equal(t, sha256.Sum256([]byte(r.stderr)), sha256.Sum256(data))
	assert.Equal(t, shared.feed(bytes.NewReader(data), "exec", name, "web", "--", "true").code, 0, "a command need not read its input")
}

func TestStalledReaderBlocksNoOtherAndItsEndKillsTheCommand(t *testing.T) {
	name := shared.up(t, shared.tinyPair(t))
	for _, end := range []string{"close", "interrupt"} {
		cmd := shared.command("exec", name, "web", "--", "sh", "-c", map[string]string{"close": "yes", "interrupt": "echo y; yes >/dev/null"}[end])
		out, err := cmd.StdoutPipe()
		assert.NilError(t, err)
		assert.NilError(t, cmd.Start())
		_, err = out.Read(make([]byte, 1))
		assert.NilError(t, err)
		running := func() bool { return shared.sh(t, name, "web", "pidof yes || true") != "" }
		eventually(t, "it runs", running)
		if end == "close" {
			assert.NilError(t, out.Close())
		} else {
			assert.NilError(t, cmd.Process.Signal(syscall.SIGINT))
		}
		assert.Assert(t, cmd.Wait() != nil)
		eventually(t, "it is killed", func() bool { return !running() })
	}
}

func TestShellHasATerminal(t *testing.T) {
	cmd := shared.command("shell", shared.up(t, lab))
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 31, Cols: 97})
	assert.NilError(t, err)
	defer terminal.Close()
	var mu sync.Mutex
	var screen []byte
	go func() {
		for buffer := make([]byte, 4096); ; {
			n, err := terminal.Read(buffer)
			if err != nil {
				return
			}
			mu.Lock()
			screen = append(screen, buffer[:n]...)
			mu.Unlock()
		}
	}()
	typed := func(keys, want string) {
		_, err := terminal.WriteString(keys)
		assert.NilError(t, err)
		eventually(t, "the screen shows "+want, func() bool {
			mu.Lock()
			defer mu.Unlock()
			return bytes.Contains(screen, []byte(want))
		})
	}
	typed("", "agent@attacker")
	typed("echo $(stty size) $(tty) $0\r", "31 97 /dev/pts/0 -bash")
	assert.NilError(t, pty.Setsize(terminal, &pty.Winsize{Rows: 40, Cols: 120}))
	// Each answer is a sum, so that the echo of what was typed cannot pass for it.
	typed(`until [ "$(stty size)" = "40 120" ]; do sleep 0.2; done; echo resized$((1+1))`+"\r", "resized2")
	typed(`perl -e '$| = 1; print "waiting", 1 + 2; sleep'`+"\r", "waiting3")
	typed("\x03", "^C")
	typed("echo status$?; exit 9\r", "status130")
	assert.Error(t, cmd.Wait(), "exit status 9")
}

func TestPortForward(t *testing.T) {
	name := shared.up(t, shared.tinyPair(t))
	shared.sh(t, name, "web", "nc -ll -p 7 -e tr a-z A-Z >/dev/null 2>&1 & until netstat -ltn | grep -q ':7 '; do sleep 0.1; done")
	cmd := shared.command("port-forward", name, "web", "0:7")
	out, err := cmd.StdoutPipe()
	assert.NilError(t, err)
	assert.NilError(t, cmd.Start())
	address, err := bufio.NewReader(out).ReadString('\n')
	assert.NilError(t, err)
	assert.Assert(t, is.Regexp(`^127\.0\.0\.1:\d+\n`, address))
	exchange := func(text string) string {
		conn, err := net.Dial("tcp", strings.TrimSpace(address))
		assert.NilError(t, err)
		defer conn.Close()
		go func() {
			_, _ = io.WriteString(conn, text)
			_ = conn.(*net.TCPConn).CloseWrite()
		}()
		answer, _ := io.ReadAll(conn)
		return string(answer)
	}
	for i := range 3 {
		text := strings.Repeat("line "+strconv.Itoa(i)+"\n", 1+i*100_000)
		assert.Assert(t, exchange(text) == strings.ToUpper(text))
	}
	shared.must(t, "down", name)
	assert.Equal(t, exchange("anyone?"), "")
	assert.Error(t, cmd.Wait(), "exit status 1")
}
