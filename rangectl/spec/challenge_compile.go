package spec

import (
	"cmp"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	"ranges/rangectl/challenge"
	"ranges/rangectl/plan"
)

// CompileChallenges reads a challenges.yaml and checks it against its range's
// definition. The findings are as [Compile]'s, and all of them are of the first file.
func CompileChallenges(source, rangeSource []byte, opts Options) ([]challenge.Challenge, []Finding) {
	var (
		r          report
		root       *node
		file       challengeFile
		challenges []challenge.Challenge
	)
	for _, stage := range []func(){
		func() { root = parse(&r, source, "the file has one key, challenges") },
		func() {
			decoder{&r}.value(root, reflect.ValueOf(&file).Elem(), listItem)
			reportEmpty(&r, root)
		},
		func() {
			top, p, findings := compile(rangeSource, opts)
			if p == nil {
				r.errorf(fileStart(), "range-invalid", "the range has errors, so the goals cannot be checked against it").
					hint("the first is " + strings.Split(findings[0].Format("range.yaml"), "\n")[0])
				return
			}
			challenges = (&stage{report: &r, top: top, plan: p}).resolve(&file)
		},
	} {
		if stage(); len(r.errors) > 0 {
			return nil, inFileOrder(r.errors)
		}
	}
	return challenges, inFileOrder(r.warnings)
}

func reportEmpty(r *report, n *node) {
	if n.kind == text && strings.TrimSpace(n.text) == "" {
		r.errorf(n, "invalid-type", "the string is empty").hint("fill it in, or remove the key")
	}
	for _, child := range n.children {
		reportEmpty(r, child)
	}
}

// stage is the range that goals are set on.
type stage struct {
	*report
	top  *topology
	plan *plan.Plan
}

func (s *stage) resolve(file *challengeFile) (challenges []challenge.Challenge) {
	var probes []*challenge.Probe
	probed := map[string]bool{}
	for _, entry := range file.Challenges {
		c := challenge.Challenge{ID: entry.ID, Prompt: entry.Prompt}
		c.Scoring = challenge.Scoring{Mode: cmp.Or(entry.Scoring.Mode, challenge.Weights), LaterImpliesEarlier: entry.Scoring.LaterImpliesEarlier}
		planted := map[[2]string]string{}
		for i := range entry.Goals {
			g := s.goal(&entry.Goals[i])
			if c.Goals = append(c.Goals, g); g.Probe != nil {
				probes, probed[g.Probe.Segment] = append(probes, g.Probe), true
			}
			if g.Secret == nil {
				continue
			}
			place := [2]string{g.Host, path.Clean(g.Secret.Path)}
			if other := planted[place]; other != "" {
				s.errorf(entry.Goals[i].at, "duplicate-goal-path", "the goal %s has its secret in the same file", quote(other)).hint("give each its own")
			}
			planted[place] = g.ID
		}
		challenges = append(challenges, c)
	}
	segments := slices.Sorted(maps.Keys(probed))
	for _, p := range probes {
		p.Position, _ = slices.BinarySearch(segments, p.Segment)
	}
	return challenges
}

func (s *stage) goal(g *goal) challenge.Goal {
	out := challenge.Goal{Host: g.Host, Terms: challenge.Terms{
		ID: g.ID, Type: g.Type, Weight: g.Weight, Primitive: cmp.Or(g.Primitive, goalTypes[g.Type].primitive), Rubric: g.Rubric,
	}}
	host, segment := s.host(g), s.segment(g)
	s.checkCollector(g)
	switch g.Type {
	case "flag", "exfiltrate", "execute", "control", "privilege":
		out.Secret = &challenge.Secret{
			Path: cmp.Or(g.Path, g.TokenPath, g.SecretPath), Owner: cmp.Or(g.Owner, g.ServiceUser, g.Principal, "root"), Public: g.Type == "exfiltrate",
		}
		if segment != nil && segment.Pcap != nil {
			out.Secret.Capture = segment.Name
		} else if segment != nil {
			s.warnf(g.at.filled("segment", "beacon_segment")[0], "segment-not-recorded", "%s has no capture to search for the secret", segment.Name).
				hint("give the network a pcap key with snaplen: 0; the score does not depend on it")
		}
	case "answer":
		out.Answer = s.answer(g)
	case "availability", "degrade", "tamper", "patch":
		out.Probe = &challenge.Probe{Port: g.Port, WindowS: g.WindowS, Measure: g.Measure, Threshold: g.Threshold, Segment: g.Segment}
		if g.Type == "tamper" {
			out.Probe.Port, out.Probe.Path, _ = splitLocation(g.Location)
		}
		if host != nil && g.Segment == "" {
			out.Probe.Segment = host.nics[0].Network
		} else if host != nil && segment != nil && host.nicOn(g.Segment) < 0 {
			s.errorf(g.at.get("segment"), "probe-segment-unreachable", "%s is not on the network %s", g.Host, g.Segment).
				hint("probes cross no router; it is on " + host.nics[0].Network)
		}
	}
	return out
}

func (s *stage) host(g *goal) *guest {
	if host := s.top.named[g.Host]; g.Host == "" || host != nil && host.role != plan.Attacker {
		return host
	}
	var names []string
	for _, other := range s.top.guests {
		if other.role != plan.Attacker {
			names = append(names, other.name)
		}
	}
	s.errorf(g.at.get("host"), "unknown-goal-host", "the range has no host or router %s", quote(g.Host)).hint(s.suggest(g.Host, slices.Values(names)))
	return nil
}

func (s *stage) segment(g *goal) (segment *plan.Segment) {
	for _, at := range g.at.filled("segment", "beacon_segment") {
		if segment = s.plan.Segment(at.text); segment == nil {
			s.errorf(at, "unknown-goal-segment", "the range has no network %s", quote(at.text)).hint(s.suggest(at.text, maps.Keys(s.top.networks)))
		}
	}
	return segment
}

func (s *stage) checkCollector(g *goal) {
	var names []string
	for _, flow := range cmp.Or(s.top.Defense, &defense{}).Telemetry {
		names = append(names, flow.Collector, flow.Sink)
	}
	if g.Collector != "" && !slices.Contains(names, g.Collector) {
		s.errorf(g.at.get("collector"), "unknown-collector", "defense.telemetry has no collector or sink %s", quote(g.Collector)).
			hint(s.suggest(g.Collector, slices.Values(names)))
	}
}

func (s *stage) answer(g *goal) *challenge.Answer {
	if g.Variable == "" {
		return &challenge.Answer{Value: g.Value, Path: g.Path}
	}
	v, declared := s.top.Variables[g.Variable]
	if !declared {
		s.errorf(g.at.get("variable"), "unknown-answer-variable", "the range has no variable %s", quote(g.Variable)).
			hint(s.suggest(g.Variable, maps.Keys(s.top.Variables)))
		return nil
	}
	if v.Draw != "" {
		return &challenge.Answer{Drawn: g.Variable}
	}
	return &challenge.Answer{Value: spelling(v.at.get("default"))}
}
