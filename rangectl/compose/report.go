package compose

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	agent "ranges/agent/api"
	"ranges/rangectl/plan"
	"ranges/rangectl/spec"
)

// report collects what is wrong with a file. A path is keys with dots between them.
type report struct {
	content          []byte
	tree             *yaml.Node
	errors, warnings []spec.Finding
	refusals         []plan.Refusal
}

func (r *report) finding(severity spec.Severity, path, code, message string) spec.Finding {
	line, col := r.locate(path)
	return spec.Finding{Code: code, Severity: severity, Path: agent.Printable(path), Line: line, Col: col, Message: agent.Printable(message)}
}

func (r *report) errorf(path, code, format string, args ...any) {
	r.errors = append(r.errors, r.finding(spec.Error, path, code, fmt.Sprintf(format, args...)))
}

func (r *report) warnf(path, code, format string, args ...any) {
	r.warnings = append(r.warnings, r.finding(spec.Warning, path, code, fmt.Sprintf(format, args...)))
}

// refuse notes what Docker would do and rangectl does not, if it is asked for.
func (r *report) refuse(asked bool, path, feature string) {
	if asked {
		feature = agent.Printable(feature)
		r.refusals = append(r.refusals, plan.Refusal{Path: agent.Printable(path), Feature: feature, Message: "rangectl does not support " + feature})
	}
}

// features names some of the keys that are refused.
var features = map[string]string{
	"gpus": "GPUs", "devices": "GPUs or other devices of the machine", "use_api_socket": "access to the machine's Docker",
	"container_name": "container_name, as samples could not run side by side",
	"pid":            "sharing a PID namespace", "uts": "sharing a UTS namespace", "external": "external networks, volumes, secrets or configs",
}

// only refuses every key that a part of the file has set and that is not among those known. So nothing new in Compose is ever ignored.
func (r *report) only(path string, part any, known string) {
	var keys map[string]json.RawMessage
	encoded, _ := json.Marshal(part) // it was decoded from the same
	_ = json.Unmarshal(encoded, &keys)
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		feature, named := features[key]
		if !named {
			feature = "the key " + key
		}
		unset := slices.Contains([]string{"{}", "null", "false"}, string(keys[key]))
		r.refuse(!unset && !strings.HasPrefix(key, "x-") && !slices.Contains(strings.Fields(known), key), strings.TrimPrefix(path+"."+key, "."), feature)
	}
}

var (
	mentionedLine = regexp.MustCompile(`\bline (\d+)|\bL(\d+)\.C\d+`)
	mentionedPath = regexp.MustCompile(`\b(services|networks|volumes|secrets|configs)(\.[\w.-]+)`)
)

// unloadable reports an error of compose-go's, at the place that its text speaks of.
func (r *report) unloadable(file string, err error) {
	file, _ = filepath.Abs(file)
	message := strings.NewReplacer("validating "+file+": ", "", "failed to parse "+file+": ", "", "false schema", "is not a key of Compose's").Replace(err.Error())
	f := r.finding(spec.Error, mentionedPath.FindString(message), "invalid-compose", strings.TrimSpace(message))
	if line := mentionedLine.FindStringSubmatch(message); line != nil {
		f.Line, _ = strconv.Atoi(line[1] + line[2])
	}
	f.Path = ""
	r.errors = append(r.errors, f)
}

// locate returns the position of a key or else, as when another file has it, of the nearest above it.
func (r *report) locate(path string) (line, col int) {
	if r.tree == nil {
		r.tree = &yaml.Node{}
		if yaml.Unmarshal(r.content, r.tree) == nil && len(r.tree.Content) > 0 {
			r.tree = r.tree.Content[0]
		}
	}
	line, col = 1, 1
	for node, i := r.tree, 0; node.Kind == yaml.MappingNode && i+1 < len(node.Content); i += 2 {
		key := node.Content[i]
		if rest, found := strings.CutPrefix(path+".", key.Value+"."); found {
			line, col, path, node, i = key.Line, key.Column, strings.TrimSuffix(rest, "."), node.Content[i+1], -2
		}
	}
	return line, col
}
