package dockerfile

import (
	"bytes"
	"fmt"
	"strings"

	buildkit "github.com/moby/buildkit/client"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
)

// maxLine is where a step's line is broken, if the step does not end it.
const maxLine = 4 << 10

// report turns BuildKit's news into lines of progress, and keeps the end of each step's output.
type report struct {
	progress func(string)
	steps    map[string]*step
}

type step struct {
	name    string
	shown   bool
	partial []byte
	tail    *session.Tail
}

func newReport(progress func(string)) *report { return &report{progress, map[string]*step{}} }

func (r *report) step(digest string) *step {
	if r.steps[digest] == nil {
		r.steps[digest] = &step{tail: &session.Tail{Limit: 8 << 10}}
	}
	return r.steps[digest]
}

func (r *report) add(status *buildkit.SolveStatus) {
	for _, log := range status.Logs {
		s := r.step(log.Vertex.String())
		_, _ = s.tail.Write(log.Data)
		s.partial = append(s.partial, log.Data...)
		end := bytes.LastIndexByte(s.partial, '\n') + 1
		if len(s.partial) > end+maxLine {
			end = len(s.partial)
		}
		r.output(s, end)
	}
	for _, vertex := range status.Vertexes {
		s := r.step(vertex.Digest.String())
		s.name, _, _ = strings.Cut(agent.Printable(vertex.Name), "\n")
		if from, _, pinned := strings.Cut(s.name, "@sha256:"); pinned && len(vertex.Inputs) == 0 {
			s.name = from // that digest is only the cache's
		}
		// The Dockerfile's own steps are the numbered ones.
		if !s.shown && vertex.Started != nil && strings.HasPrefix(s.name, "[") && !strings.HasPrefix(s.name, "[internal]") {
			if s.shown = true; vertex.Cached {
				r.progress("  " + s.name + " (cached)")
			} else {
				r.progress("  " + s.name)
			}
		}
		if vertex.Completed != nil {
			r.output(s, len(s.partial))
		}
	}
}

func (r *report) output(s *step, end int) {
	for line := range strings.Lines(agent.Printable(string(s.partial[:end]))) {
		r.progress("    " + strings.TrimSuffix(line, "\n"))
	}
	s.partial = s.partial[end:]
}

// explain words the failure of a step, with its output.
func (r *report) explain(digest string, err error) error {
	s := r.step(digest)
	reason := agent.Printable(strings.TrimPrefix(agent.Message(err), "failed to solve: "))
	return fmt.Errorf("%s: %s%s%s", s.name, reason, agent.Excerpt("its output", s.tail.Bytes()), lines(err))
}
