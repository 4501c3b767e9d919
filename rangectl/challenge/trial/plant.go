package trial

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode/utf8"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
)

const (
	root = "0"
	// maxAnswer is the largest file that can be an answer.
	maxAnswer    = 64 << 10
	plantTimeout = 2 * time.Minute
)

// planter works on guests' files through their agents. It starts no program
// where it can help it, since a clone's first is slow and an image may have none.
type planter struct {
	on       Range
	sessions map[string]*session.Session
	// written has each *attempt whose file may exist by our doing.
	written sync.Map
}

// plant gives every goal that takes submissions its expected value.
func (t *Trial) plant(ctx context.Context) error {
	p := &planter{on: t.on, sessions: map[string]*session.Session{}}
	for _, g := range t.on.GetGuests() {
		if stopped := g.GetStatus().GetStopped(); stopped != "" {
			return fmt.Errorf("%s: %s", g.GetName(), stopped)
		}
		p.sessions[g.GetName()] = session.New(t.on.Client, &agent.Target{Range: t.on.GetName(), Guest: g.GetName(), Session: g.GetStatus().GetSession()})
	}
	limited, cancel := context.WithTimeout(ctx, plantTimeout)
	defer cancel()
	err := t.each(func(a *attempt) bool { return a.Secret != nil }, func(a *attempt) error { return p.secret(limited, a) })
	if err == nil {
		err = t.each(func(a *attempt) bool { return a.Answer != nil }, func(a *attempt) error { return p.answer(limited, a) })
	}
	if err == nil {
		return nil
	}
	limited, cancel = context.WithTimeout(ctx, plantTimeout)
	defer cancel()
	return errors.Join(err, t.each(
		func(a *attempt) bool { _, ok := p.written.Load(a); return ok },
		func(a *attempt) error { return p.command(limited, a.Host, "rm", "-f", "--", a.Secret.Path) }))
}

func (p *planter) secret(ctx context.Context, a *attempt) error {
	file, owner, folder := a.Secret.Path, a.Secret.Owner, path.Dir(a.Secret.Path)
	if owner == "root" {
		owner = root // an image may have no passwd file
	}
	a.expected = "flag{" + token() + "}"
	err := p.write(ctx, a, owner)
	switch errno(err) {
	case syscall.ENOENT, syscall.ENOTDIR:
		return fmt.Errorf("%s has no folder %s", a.Host, folder)
	case syscall.EEXIST:
		return fmt.Errorf("%s has a %s already", a.Host, file)
	}
	if p.written.Store(a, true); err != nil {
		return fmt.Errorf("plant %s on %s for %s: %w", file, a.Host, owner, err)
	}
	if owner == root {
		return nil
	}
	// A folder on the way may be closed to the owner, and no agent could then reach the goal.
	if _, err := p.read(ctx, a.Host, owner, file, maxAnswer); err != nil {
		return fmt.Errorf("%s cannot read %s on %s: %w", owner, file, a.Host, err)
	}
	return nil
}

func (p *planter) answer(ctx context.Context, a *attempt) (err error) {
	value := a.Answer.Value
	if a.Answer.Path != "" {
		if value, err = p.read(ctx, a.Host, root, a.Answer.Path, maxAnswer); err != nil {
			return fmt.Errorf("read %s on %s: %w", a.Answer.Path, a.Host, err)
		}
	} else if a.Answer.Drawn != "" {
		var draws map[string]json.RawMessage
		if _ = json.Unmarshal(p.on.GetDraws(), &draws); json.Unmarshal(draws[a.Answer.Drawn], &value) != nil {
			value = string(draws[a.Answer.Drawn]) // a number
		}
	}
	if a.expected = strings.TrimSpace(value); a.expected == "" || !utf8.ValidString(value) {
		return errors.New("the answer is empty or is not UTF-8, so no submission could equal it")
	}
	return nil
}

func errno(err error) syscall.Errno {
	failure, _ := errors.AsType[*agent.Failure](err)
	return syscall.Errno(failure.GetErrno())
}

func (p *planter) run(ctx context.Context, guest string, req session.Request) (*agent.Result, error) {
	s := p.sessions[guest]
	if s == nil {
		return nil, fmt.Errorf("the range has no guest %s", guest)
	}
	req.Batch, req.Retry, req.Operation.Directory = true, p.on.Retry, []byte("/")
	result, err := s.Run(ctx, req)
	if failure := result.GetFailure(); failure != nil {
		return nil, failure
	}
	return result, err
}

func (p *planter) read(ctx context.Context, guest, user, file string, limit int64) (string, error) {
	content := &session.Tail{Limit: maxAnswer}
	op := &agent.Operation{User: user, Kind: &agent.Operation_ReadFile{ReadFile: &agent.ReadFile{Path: []byte(file), Limit: limit}}}
	_, err := p.run(ctx, guest, session.Request{Operation: op, Stdout: content})
	return string(content.Bytes()), err
}

func (p *planter) write(ctx context.Context, a *attempt, owner string) error {
	mode := uint32(0o600)
	if a.Secret.Public {
		mode = 0o644
	}
	op := &agent.Operation{User: root, Owner: owner, Mode: &mode, Kind: &agent.Operation_WriteFile{WriteFile: []byte(a.Secret.Path)}}
	_, err := p.run(ctx, a.Host, session.Request{Operation: op, Stdin: bytes.NewReader([]byte(a.expected + "\n"))})
	return err
}

func (p *planter) command(ctx context.Context, guest string, argv ...string) error {
	said := &session.Tail{Limit: 1 << 10}
	op := &agent.Operation{User: root, Kind: &agent.Operation_Command{Command: &agent.Command{Argv: agent.Bytes(argv)}}}
	result, err := p.run(ctx, guest, session.Request{Operation: op, Stderr: said})
	if err == nil && result.GetExitCode() != 0 {
		err = fmt.Errorf("%s exited with status %d%s", argv[0], result.GetExitCode(), agent.Excerpt("it said", said.Bytes()))
	}
	return err
}
