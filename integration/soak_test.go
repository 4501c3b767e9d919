package integration

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/core/mount"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"gotest.tools/v3/assert"

	"ranges/images"
	"ranges/shim/vm/jail"
)

var (
	lifecycles = flag.Int("lifecycles", 16, "at least how many ranges TestSoak takes from up to down")
	soakSeed   = flag.Uint64("seed", 1, "the seed of TestSoak")
)

// patience is how long a command may take before it counts as hung.
const patience = 6 * time.Minute

// peerLost is how a guest's script ends when the other guest does not answer, as after that one's QEMU was killed.
const peerLost = 3

// soak is an engine on a small disk of its own, and the faults that it is put through.
type soak struct {
	*engine
	t          *testing.T
	disk, file string
	// lethal changes before and after every fault that a running range need not survive.
	lethal atomic.Int64
	// throughAll is set once every fault has struck.
	throughAll atomic.Bool

	mu      sync.Mutex
	tally   map[string]int
	cgroups map[string]bool
}

func (s *soak) count(what string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tally[what]++
}

// attempt runs a command, and may kill it on the way. However it ends, it must end soon and say why.
func (s *soak) attempt(random *rand.Rand, args ...string) result {
	var stdout, stderr bytes.Buffer
	cmd := s.command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if !assert.Check(s.t, cmd.Start()) {
		return result{code: -1}
	}
	defer time.AfterFunc(patience, func() {
		s.t.Errorf("rangectl %q hung", args)
		_ = cmd.Process.Signal(syscall.SIGQUIT)
	}).Stop()
	if random != nil && random.IntN(20) == 0 {
		defer time.AfterFunc(time.Duration(random.IntN(800))*time.Millisecond, func() { _ = cmd.Process.Kill() }).Stop()
	}
	_ = cmd.Wait()
	r := result{strings.TrimSpace(stdout.String()), stderr.String(), cmd.ProcessState.ExitCode()}
	s.count(args[0] + map[int]string{0: " succeeded", -1: " killed", 1: " failed", 125: " failed", peerLost: " found its peer gone"}[r.code])
	if r.code > 0 && r.code != peerLost && (!strings.Contains(r.stderr, "rangectl: ") || strings.Contains(r.stderr, "goroutine ")) || strings.Contains(r.stderr, "cannot be used") {
		s.t.Errorf("rangectl %q ended with %d: %s", args, r.code, r.stderr)
	}
	return r
}

// lifecycle takes one range from up to down. Its log must have each command at most once, and each that succeeded.
func (s *soak) lifecycle(number int) {
	random, name := rand.New(rand.NewPCG(*soakSeed, uint64(number))), fmt.Sprint("soak-", number)
	defer s.remove(random, name)
	calm := s.lethal.Load()
	if s.attempt(random, "up", s.file, "--name", name).code != 0 {
		return
	}
	var done []string
	for _, word := range []string{"a", "b", "c"} {
		r := s.attempt(random, "exec", name, "web", "--", "sh", "-c", fmt.Sprintf("echo %s >>/log; nc 10.0.0.1 80 >/dev/null || exit %d; cat /log", word, peerLost))
		if r.code > 0 && calm%2 == 0 && s.lethal.Load() == calm && !strings.Contains(r.stderr, "rangectl: start the engine") {
			s.t.Errorf("%s was not usable, though no more than the engine or containerd was killed: %s", name, r.stderr)
		} else if r.code == 0 {
			done = append(done, word)
			s.checkLog(name, r.stdout, done)
		}
	}
	if number%6 != 0 {
		return
	}
	taken := s.attempt(random, "snapshot", name, name)
	defer s.until(nil, "there is no snapshot", "snapshots", "rm", name)
	defer s.remove(random, name+"-copy")
	// One whose client heard nothing may exist all the same, and must then be as sound as any.
	if r := s.attempt(random, "up", "--from", name, "--name", name+"-copy"); taken.code == 0 && strings.Contains(r.stderr, "there is no snapshot") {
		s.t.Errorf("the snapshot %s is lost", name)
	} else if r.code == 0 {
		if r := s.attempt(random, "exec", name+"-copy", "web", "--", "sh", "-c", "echo 3 >/proc/sys/vm/drop_caches; cat /log || true"); r.code == 0 {
			s.checkLog(name+"-copy", r.stdout, done)
		}
	}
}

func (s *soak) checkLog(name, log string, done []string) {
	words := slices.Sorted(strings.FieldsSeq(log))
	if len(slices.Compact(slices.Clone(words))) != len(words) || slices.ContainsFunc(done, func(word string) bool { return !slices.Contains(words, word) }) {
		s.t.Errorf("%s has the log %q after %q succeeded", name, log, done)
	}
}

func (s *soak) remove(random *rand.Rand, name string) {
	s.until(random, "there is no range", "down", name)
}

func (s *soak) until(random *rand.Rand, gone string, args ...string) {
	var r result
	for range 60 {
		if r = s.attempt(random, args...); r.code == 0 || strings.Contains(r.stderr, gone) {
			return
		}
		time.Sleep(time.Second)
	}
	s.t.Errorf("rangectl %q never succeeded: %s", args, r.stderr)
}

// kill kills one of the engine's processes whose command line has some text in it, or all that have.
func (s *soak) kill(random *rand.Rand, text string) (killed int) {
	var victims []*os.Process
	for pid, line := range s.processes() {
		if process, err := os.FindProcess(pid); err == nil && strings.Contains(line, text) {
			victims = append(victims, process)
		}
	}
	// Only what is ours still, now that its id can no longer change hands.
	ours := s.processes()
	victims = slices.DeleteFunc(victims, func(p *os.Process) bool { return ours[p.Pid] == "" })
	if random != nil && len(victims) > 0 {
		victims = victims[random.IntN(len(victims)):][:1]
	}
	for _, victim := range victims {
		_ = victim.Kill()
	}
	return len(victims)
}

func (s *soak) noteCgroups() {
	for pid := range s.processes() {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
		for _, dir := range ownCgroups(string(text)) {
			s.cgroups[dir] = true
		}
	}
}

func (s *soak) fill() {
	var free unix.Statfs_t
	ballast, err := os.Create(s.disk + "/ballast")
	if !assert.Check(s.t, err) {
		return
	}
	// Others are freeing space meanwhile.
	for size, end := int64(0), time.Now().Add(2*time.Second); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		if _ = unix.Statfs(s.disk, &free); free.Bavail > 0 && unix.Fallocate(int(ballast.Fd()), 0, size, int64(free.Bavail)*free.Bsize) == nil {
			size += int64(free.Bavail) * free.Bsize
		}
	}
	assert.Check(s.t, errors.Join(ballast.Close(), os.Remove(ballast.Name())))
}

// truncate damages a template as only something outside could. Guests that have it mapped lose their memory.
func (s *soak) truncate(random *rand.Rand) {
	if files, _ := filepath.Glob(s.cache + "/checkpoints/*[^t]/*/*"); len(files) > 0 {
		_ = os.Truncate(files[random.IntN(len(files))], 100)
	}
}

// reboot ends every process, and with them goes all that is not on disk.
func (s *soak) reboot() {
	unlock, err := images.Lock(s.t.Context(), s.state+"/start.lock") // no client can start an engine meanwhile
	if !assert.Check(s.t, err) {
		return
	}
	defer unlock()
	for tries := 0; s.kill(nil, " serve --on-demand")+s.kill(nil, "containerd")+s.kill(nil, "range-cni")+s.kill(nil, "qemu") > 0 && tries < 500; tries++ {
		time.Sleep(20 * time.Millisecond)
	}
	groups, _ := filepath.Glob(s.run + "/containerd/*/*/*/cgroup.json")
	for _, path := range groups {
		var group jail.Cgroup
		if encoded, _ := os.ReadFile(path); json.Unmarshal(encoded, &group) == nil {
			assert.Check(s.t, group.Remove())
		}
	}
	assert.Check(s.t, errors.Join(mount.UnmountRecursive(s.run, unix.MNT_DETACH), os.RemoveAll(s.run)))
}

// torment goes through every fault in a random order, again and again, with time between them for some ranges to get by.
func (s *soak) torment(finished <-chan struct{}, progress <-chan struct{}) {
	random := rand.New(rand.NewPCG(*soakSeed, 1<<32))
	faults := []struct {
		name   string
		lethal bool
		strike func()
	}{
		{"engine", false, func() { s.kill(random, " serve --on-demand") }},
		{"containerd", false, func() { s.kill(random, "containerd --config") }},
		{"shim", true, func() { s.kill(random, "-v2 -namespace") }},
		{"QEMU", true, func() { s.kill(random, "qemu-system") }},
		{"full disk", true, s.fill},
		{"template", true, func() { s.truncate(random) }},
		{"reboot", true, s.reboot},
	}
	for ; ; s.throughAll.Store(true) {
		for _, i := range random.Perm(len(faults)) {
			for range 1 + random.IntN(max(1, min(*lifecycles/40, 16))) {
				select {
				case <-finished:
					return
				case <-progress:
				}
			}
			time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond)
			s.noteCgroups()
			if faults[i].lethal {
				s.lethal.Add(1)
			}
			faults[i].strike()
			if s.count("fault: " + faults[i].name); faults[i].lethal {
				s.lethal.Add(1)
			}
		}
	}
}

func TestSoak(t *testing.T) {
	s := &soak{t: t, tally: map[string]int{}, cgroups: map[string]bool{}}
	var err error
	s.disk, err = os.MkdirTemp(scratch, "soak")
	assert.NilError(t, errors.Join(err, unix.Mount("tmpfs", s.disk, "tmpfs", 0, "size=2g")))
	defer unix.Unmount(s.disk, unix.MNT_DETACH) //nolint:errcheck // it goes with the tests' namespace too
	cache := s.disk + "-cache"
	defer os.RemoveAll(cache)
	s.engine, err = newEngine(s.disk, cache)
	assert.NilError(t, err)
	defer func() { assert.Check(t, s.stop()) }()
	s.file = s.tinyPair(t)
	s.must(t, "build", s.file)

	finished, progress := make(chan struct{}), make(chan struct{}, 1)
	var tormentor sync.WaitGroup
	var workers errgroup.Group
	workers.SetLimit(8)
	tormentor.Go(func() { s.torment(finished, progress) })
	for number := 0; (number < *lifecycles || !s.throughAll.Load()) && !t.Failed(); number++ {
		workers.Go(func() error {
			s.lifecycle(number)
			select {
			case progress <- struct{}{}:
			default:
			}
			return nil
		})
	}
	_ = workers.Wait()
	close(finished)
	tormentor.Wait()
	for _, what := range slices.Sorted(maps.Keys(s.tally)) {
		t.Logf("%5d %s", s.tally[what], what)
	}

	// The engine is as good as new, and the machine as it was.
	s.sh(t, s.must(t, "up", s.file), "web", "nc 10.0.0.1 80")
	s.must(t, "down", "--all")
	var left []string
	defer func() { assert.DeepEqual(t, left, []string(nil)) }()
	eventually(t, "nothing is left", func() bool {
		left = s.leftovers(t)
		for dir := range s.cgroups {
			if _, err := os.Stat(dir); err == nil {
				left = append(left, "cgroup "+dir)
			}
		}
		snapshots, _ := fs.Glob(os.DirFS(s.state), "snapshots/*/*")
		left = append(left, snapshots...)
		return len(left) == 0
	})
	assert.Assert(t, s.tally["exec succeeded"] > 0 && len(s.cgroups) > 0)
}
