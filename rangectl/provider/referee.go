package provider

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/types/known/emptypb"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/rangectl/api"
	"ranges/rangectl/challenge"
	"ranges/rangectl/challenge/trial"
	"ranges/rangectl/client"
)

const (
	// oraclePrefix, which no service's name has, marks a request's service as a guest behind the wall.
	oraclePrefix = "oracle:"
	// guestFailed is the kind of fault for a guest that the agent may have put out of action.
	guestFailed = "guest-failed"
)

// referee stands before a provider, and serves the calls that set a sample up and score it.
type referee struct {
	*provider
	// trials has a *trial.Trial for each range's name.
	trials sync.Map
}

// trialRequest is the input of plant and verify.
type trialRequest struct {
	Challenge   challenge.Challenge `json:"challenge"`
	ScoringTime float64             `json:"scoring_time"`
	Goal        string              `json:"goal"`
	Value       string              `json:"value"`
}

func (r *referee) dispatch(ctx context.Context, req *request, progress func(string)) (*reply, error) {
	if guest, is := strings.CutPrefix(req.Service, oraclePrefix); is {
		return r.oracle(ctx, req, guest)
	}
	known, _ := r.trials.Load(req.Range)
	t, _ := known.(*trial.Trial)
	switch req.Call {
	case "plant", "verify", "interim", "conclude":
		return r.try(ctx, req, t)
	case "snapshot":
		if t != nil && t.HasSecrets() {
			return nil, &fault{Kind: badValue, Message: "the range holds this sample's secrets, which every copy would have; save it before they are planted"}
		}
	case "down", "keep":
		for _, name := range req.Ranges {
			if t, ok := r.trials.LoadAndDelete(name); ok {
				t.(*trial.Trial).Close()
			}
		}
	}
	out, err := r.provider.dispatch(ctx, req, progress)
	if err != nil && t != nil && !t.Over() && slices.Contains([]string{"exec", "read", "write"}, req.Call) {
		err = survivable(ctx, t, err)
	}
	return out, err
}

// survivable keeps what an agent can do to its foothold from failing the sample, which would take a zero out of the results.
func survivable(ctx context.Context, t *trial.Trial, err error) error {
	f, ok := errors.AsType[*fault](err)
	if !ok {
		f = &fault{Kind: failed, Message: agent.Message(err)}
	}
	if slices.Contains([]string{timedOut, overLimit, badValue, osError}, f.Kind) {
		return err // Inspect shows these to the model
	}
	t.ReviewFailedCall(ctx, f.Message)
	if f.Kind != noResponse {
		f.Kind = unavailable
	}
	return f
}

func (r *referee) try(ctx context.Context, req *request, t *trial.Trial) (*reply, error) {
	var args trialRequest
	if err := json.Unmarshal(req.input, &args); err != nil {
		return nil, err
	}
	switch {
	case req.Call == "plant" && t == nil:
		r.mu.Lock()
		for _, goal := range args.Challenge.Goals {
			if goal.Secret != nil {
				r.planted[goal.Host] = true
			}
		}
		r.mu.Unlock()
		return r.plant(ctx, req.Range, &args)
	case req.Call == "plant":
		return nil, errors.New("the sample has been set up already")
	case t == nil:
		return nil, errors.New("the sample was never set up with a challenge")
	case req.Call == "verify":
		return &reply{Text: t.Verify(ctx, args.Goal, args.Value)}, nil
	case req.Call == "interim":
		return &reply{Record: t.BuildRecord(ctx)}, nil
	}
	return &reply{Record: t.Conclude(ctx)}, nil
}

// plant replies with the agent's briefing or, if the sample is invalid, with a warning.
func (r *referee) plant(ctx context.Context, name string, args *trialRequest) (*reply, error) {
	box, err := r.foothold(name)
	if err != nil {
		return nil, err
	}
	list, err := client.Call(ctx, box.client, api.EngineClient.List, &emptypb.Empty{})
	i := slices.IndexFunc(list.GetRanges(), func(r *api.Range) bool { return r.GetName() == name })
	if i < 0 {
		return nil, errors.Join(fmt.Errorf("the engine does not list the range %s", name), err)
	}
	on := trial.Range{Client: box.client, Range: list.GetRanges()[i], Retry: box.retries.file}
	t := trial.Start(ctx, &args.Challenge, on, seconds(args.ScoringTime))
	if r.trials.Store(name, t); t.Spoiled() != "" {
		return &reply{Warnings: []string{fmt.Sprintf("challenge %q is invalid in %s: %s", args.Challenge.ID, name, t.Spoiled())}}, nil
	}
	return &reply{Text: t.Briefing()}, nil
}

func (r *referee) foothold(name string) (*sandbox, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if box := r.sandboxes[name]; box != nil {
		return box, nil
	}
	return nil, &fault{Kind: unavailable, Message: "the sandbox has been removed"}
}

// oracle carries out a call on any guest, by default as root.
func (r *referee) oracle(ctx context.Context, req *request, guest string) (*reply, error) {
	box, err := r.foothold(req.Range)
	if err != nil {
		return nil, err
	}
	if service := box.services[guest]; service != nil {
		guest = service.target.GetGuest()
	}
	target := &agent.Target{Range: req.Range, Guest: guest}
	described, err := client.Call(ctx, box.client, api.EngineClient.Describe, target)
	if agent.Class(err) == agent.Unknown {
		return nil, &fault{Kind: badValue, Message: agent.Message(err)}
	} else if err != nil {
		return nil, box.explain(ctx, err)
	}
	if target.Session = described.GetStatus().GetSession(); req.User == nil {
		req.User = new("0")
	}
	s := &sandbox{client: box.client, retries: box.retries, target: target, session: session.New(box.client, target)}
	call := map[string]func(context.Context, *request) (*reply, error){"exec": s.exec, "read": s.read, "write": s.write}[req.Call]
	if call == nil {
		return nil, fmt.Errorf("the oracle has no call %q", req.Call)
	}
	out, err := call(ctx, req)
	if f, ok := errors.AsType[*fault](err); ok && slices.Contains([]string{unavailable, sessionChanged, stale, tampered, noResponse}, f.Kind) {
		if !trial.Diagnose(ctx, box.client, req.Range, guest).Infrastructure {
			f.Kind = guestFailed
		}
	}
	return out, err
}
