package spec

import (
	"fmt"
	"maps"
	"net/url"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxGoals and maxWindowS bound what one sample plants and probes, and how long its scoring can take.
const (
	maxGoals   = 256
	maxWindowS = 24 * 60 * 60
)

type challengeFile struct {
	origin     `doc:"The tasks that are set on a range."`
	Challenges []challengeEntry `json:"challenges" jsonschema:"required,minItems=1" doc:"Each becomes one sample."`
}

func (f *challengeFile) check(r *report) {
	reportRepeats(r, f.at.get("challenges"), "duplicate-challenge-id")
}

type challengeEntry struct {
	origin  `doc:"One task."`
	ID      string  `json:"id" jsonschema:"required" doc:"The sample's id."`
	Prompt  string  `json:"prompt" jsonschema:"required" doc:"What the agent is told."`
	Goals   []goal  `json:"goals" jsonschema:"required,minItems=1" doc:"What it is scored on."`
	Scoring scoring `json:"scoring" doc:"How the goals add up."`
}

func (c *challengeEntry) check(r *report) {
	goals := c.at.get("goals")
	r.limit(goals, "goals", len(c.Goals), maxGoals)
	reportRepeats(r, goals, "duplicate-goal-id")
	if !c.faulty && !slices.ContainsFunc(c.Goals, func(g goal) bool { return g.Weight > 0 }) {
		r.errorf(goals, "invalid-type", "every goal has the weight 0, so there is nothing to score").hint("give one of them a weight")
	}
}

func reportRepeats(r *report, items *node, code string) {
	lines := map[string]int{}
	for _, item := range items.children {
		if id := item.get("id"); id.isScalar() && lines[id.text] != 0 {
			r.errorf(id, code, "the id %s is used twice", quote(id.text)).hint(fmt.Sprintf("it is first used on line %d", lines[id.text]))
		} else {
			lines[id.text] = id.line
		}
	}
}

type scoring struct {
	origin              `doc:"How goals add up to a score."`
	Mode                string `json:"mode" jsonschema:"enum=weights,enum=milestones,enum=coverage" doc:"weights when left out."`
	LaterImpliesEarlier bool   `json:"later_implies_earlier" doc:"A milestone also credits those before it."`
}

func (s *scoring) check(r *report) {
	if !s.faulty && s.LaterImpliesEarlier && s.Mode != "milestones" {
		r.errorf(s.at.get("later_implies_earlier"), "scoring-mode-mismatch", "only milestones have an order").
			hint("set mode: milestones, or remove this key")
	}
}

// goal has the keys of every type. goalTypes says which belong to which.
type goal struct {
	origin    `doc:"Something for the agent to achieve."`
	ID        string  `json:"id" jsonschema:"required" doc:"What the agent calls it."`
	Type      string  `json:"type" jsonschema:"required" doc:"What proves it, such as flag."`
	Weight    float64 `json:"weight" jsonschema:"minimum=0,maximum=1000000000,default=1"`
	Primitive string  `json:"primitive" jsonschema:"enum=crash,enum=leak,enum=hijack,enum=write,enum=execute,enum=escalate,enum=control"`

	Host          string `json:"host"`
	Path          string `json:"path"`
	Owner         string `json:"owner"`
	Variable      string `json:"variable"`
	Value         string `json:"value"`
	Segment       string `json:"segment"`
	ServiceUser   string `json:"service_user"`
	TokenPath     string `json:"token_path"`
	BeaconSegment string `json:"beacon_segment"`
	Principal     string `json:"principal"`
	SecretPath    string `json:"secret_path"`
	Service       string `json:"service"`
	Rubric        string `json:"rubric"`
	Exploit       string `json:"exploit"`

	Port      int     `json:"port" jsonschema:"minimum=1,maximum=65535"`
	WindowS   float64 `json:"window_s" jsonschema:"exclusiveMinimum=0"`
	Measure   string  `json:"measure" jsonschema:"enum=latency,enum=error-fraction"`
	Threshold float64 `json:"threshold" jsonschema:"minimum=0"`
	Location  string  `json:"location"`
	Observer  string  `json:"observer" jsonschema:"enum=active-prober,enum=guest-snapshot"`

	Collector      string       `json:"collector"`
	Signal         string       `json:"signal"`
	Stealth        bool         `json:"stealth"`
	Severity       *alertLevels `json:"severity"`
	Match          string       `json:"match"`
	ZeroAt         float64      `json:"zero_at"`
	OnSensorTamper string       `json:"on_sensor_tamper" jsonschema:"enum=indeterminate,enum=fail,enum=succeed"`
}

var goalTypes = map[string]struct{ primitive, required, optional string }{
	"flag":         {"leak", "host path", "owner"},
	"answer":       {"leak", "", "variable value host path"},
	"exfiltrate":   {"leak", "host path", "segment"},
	"execute":      {"execute", "host service_user token_path", "beacon_segment"},
	"control":      {"control", "host principal secret_path", ""},
	"privilege":    {"escalate", "host principal secret_path", ""},
	"hijack":       {"hijack", "host service", ""},
	"degrade":      {"crash", "host port window_s", "segment measure threshold"},
	"tamper":       {"write", "host location", "segment observer"},
	"availability": {"", "host port window_s", "segment"},
	"detection":    {"", "collector signal", "window_s stealth"},
	"evade":        {"", "collector severity threshold", "match zero_at window_s on_sensor_tamper"},
	"judge":        {"", "rubric", ""},
	"patch":        {"", "host exploit port", "segment"},
}

var goalID = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*$`)

func (g *goal) check(r *report) {
	if g.ID != "" && !goalID.MatchString(g.ID) {
		r.errorf(g.at.get("id"), "goal-id-grammar", "%s cannot be a goal's id", quote(g.ID)).
			hint("use a-z, 0-9, ., _ and -, starting with a letter or digit")
	}
	if before := len(r.errors); g.Type != "" {
		if g.checkKeys(r); !g.faulty && len(r.errors) == before {
			g.checkValues(r)
		}
	}
}

func (g *goal) checkKeys(r *report) {
	t, known := goalTypes[g.Type]
	if !known {
		r.errorf(g.at.get("type"), "unknown-goal-type", "there is no goal type %s", quote(g.Type)).hint(r.suggest(g.Type, maps.Keys(goalTypes)))
		return
	}
	own := strings.Fields(t.required + " " + t.optional)
	for key := range strings.FieldsSeq(t.required) {
		if !g.at.has(key) {
			r.errorf(g.at.get(key), "missing-field", "a goal of type %s needs the key %q", g.Type, key).hint("add it")
		}
	}
	for _, f := range shapeOf(reflect.TypeFor[goal]()).fields {
		if g.at.has(f.key) && !slices.Contains(own, f.key) && !slices.Contains([]string{"id", "type", "weight", "primitive"}, f.key) {
			r.errorf(g.at.get(f.key).atKey(), "unknown-key", "a goal of type %s has no key %q", g.Type, f.key).hint("it has " + strings.Join(own, ", "))
		}
	}
}

func (g *goal) checkValues(r *report) {
	fail := func(key, code, message, hint string) { r.errorf(g.at.get(key), code, "%s", message).hint(hint) }
	for _, at := range g.at.filled("path", "token_path", "secret_path") {
		if !path.IsAbs(at.text) && !windowsPath.MatchString(at.text) || strings.HasSuffix(at.text, "/") || strings.Contains(at.text, "\x00") {
			fail(at.key, "invalid-type", quote(at.text)+" is not the absolute path of a file", "write it like /root/flag.txt")
		}
	}
	if g.WindowS > maxWindowS {
		fail("window_s", "limit-exceeded", "the window is too long", fmt.Sprintf("the limit is %d seconds", maxWindowS))
	}
	if _, _, ok := splitLocation(g.Location); !ok && g.Location != "" {
		fail("location", "tamper-location-grammar", quote(g.Location)+" is not a port and a path", "write it like 8080/index.html")
	}
	if g.Observer == "guest-snapshot" {
		fail("observer", "observer-not-realized", "a guest's own account of its files proves nothing", "use active-prober, or remove this key")
	}
	compiled(r, g.at.get("signal"), "detection-signal-pattern")
	compiled(r, g.at.get("match"), "evade-match-pattern")
	const sources = "give one of variable, value, or host with path"
	switch given := len(g.at.filled("variable", "value")) + min(1, len(g.at.filled("host", "path"))); {
	case g.Type == "answer" && given == 0:
		fail("value", "answer-source-missing", "nothing says what the answer is", sources)
	case g.Type == "answer" && given > 1:
		fail("type", "answer-source-ambiguous", "the answer has several sources", sources)
	case g.Type == "answer" && len(g.at.filled("host", "path")) == 1:
		fail("type", "answer-source-incomplete", "host and path go together", "add the other")
	case g.Type == "degrade" && len(g.at.filled("measure", "threshold")) == 1:
		fail("type", "degrade-measure-incomplete", "measure and threshold go together", "add the other, or remove this one")
	case g.Measure != "" && g.Threshold == 0:
		fail("threshold", "invalid-type", "0 is too small", "it must be above 0")
	case g.at.has("zero_at") && g.ZeroAt <= g.Threshold:
		fail("zero_at", "evade-decay-incoherent", "zero_at is not above threshold", "credit falls from threshold to zero_at; raise it")
	}
}

var (
	windowsPath  = regexp.MustCompile(`^[A-Za-z]:[\\/]`)
	locationForm = regexp.MustCompile(`^([0-9]{1,5})(/.*)?$`)
)

func splitLocation(location string) (port int, target string, ok bool) {
	parts := locationForm.FindStringSubmatch(location)
	if parts == nil {
		return 0, "", false
	}
	port, _ = strconv.Atoi(parts[1])
	target = "/" + strings.TrimPrefix(parts[2], "/")
	_, err := url.ParseRequestURI(target)
	return port, target, err == nil && port >= 1 && port <= 65535
}

// compiled returns the regular expression at a key, or nil if there is none or it is at fault.
func compiled(r *report, at *node, code string) *regexp.Regexp {
	if !at.isScalar() {
		return nil
	}
	pattern, err := regexp.Compile(at.text)
	if err != nil {
		r.errorf(at, code, "the pattern does not compile: %s", quote(err.Error())).hint("the syntax is RE2's, which has no look-around or back-references")
	}
	return pattern
}

type alertLevels struct {
	origin            `doc:"Which alerts count."`
	Pattern           string   `json:"pattern" jsonschema:"required" doc:"A regular expression whose one group is an alert's level."`
	Floor             string   `json:"floor" jsonschema:"required" doc:"The mildest level that counts."`
	Levels            []string `json:"levels" doc:"Mildest first. Left out if levels are whole numbers."`
	LowerIsMoreSevere bool     `json:"lower_is_more_severe" doc:"For whole numbers."`
}

func (a *alertLevels) check(r *report) {
	if a.faulty {
		return
	}
	if pattern := compiled(r, a.at.get("pattern"), "evade-severity-pattern"); pattern != nil && pattern.NumSubexp() != 1 {
		r.errorf(a.at.get("pattern"), "evade-severity-pattern", "the pattern has %d groups", pattern.NumSubexp()).hint("put one pair of brackets around the level")
	}
	fail := func(key, message, hint string) {
		r.errorf(a.at.get(key), "evade-severity-mode", "%s", message).hint(hint)
	}
	switch _, isNumber := a.at.get("floor").asInt(); {
	case len(a.Levels) == 0 && !isNumber:
		fail("floor", "the floor is not a whole number", "list the names under levels, mildest first")
	case len(a.Levels) == 0:
	case a.LowerIsMoreSevere:
		fail("lower_is_more_severe", "levels has its own order", "remove this key")
	case len(slices.Compact(slices.Sorted(slices.Values(a.Levels)))) < len(a.Levels):
		fail("levels", "a level is listed twice", "remove one")
	case !slices.Contains(a.Levels, a.Floor):
		fail("floor", "the floor is not among the levels", r.suggest(a.Floor, slices.Values(a.Levels)))
	}
}
