package engine

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"

	agent "ranges/agent/api"
	"ranges/rangectl/plan"
	shim "ranges/shim/api"
)

// drawsPath is where a guest finds its sample's values.
const drawsPath = "/etc/guestd/draws.json"

// draw returns a JSON object with a value for each variable, or nothing if there are none.
func draw(draws []plan.Draw, value func(plan.Draw) any) json.RawMessage {
	if len(draws) == 0 {
		return nil
	}
	values := map[string]any{}
	for _, d := range draws {
		values[d.Name] = value(d)
	}
	encoded, _ := json.Marshal(values) // of strings and numbers
	return encoded
}

// draws returns the values of one sample.
func (b *blueprint) draws() json.RawMessage {
	if b.snapshot != nil {
		return b.snapshot.Draws
	}
	return draw(b.plan.Draws, pick)
}

// usual is the value that a build sees.
func usual(d plan.Draw) any {
	if number, err := strconv.Atoi(d.Default); err == nil && len(d.Choices) == 0 {
		return number
	}
	return d.Default
}

// pick gives every value but the default the same chance. The generator is ChaCha8, seeded by the kernel.
func pick(d plan.Draw) any {
	if len(d.Choices) > 0 {
		others := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(d.Choices))), func(c string) bool { return c == d.Default })
		if len(others) == 0 {
			return d.Default // no front end of ours allows this
		}
		return others[rand.N(len(others))]
	}
	for span := uint64(d.Max) - uint64(d.Min); ; {
		offset := rand.Uint64()
		if span < math.MaxUint64 {
			offset = rand.Uint64N(span + 1)
		}
		if number := d.Min + int(offset); number != usual(d) || span == 0 {
			return number
		}
	}
}

// furnish gives a guest that boots the disk that it is to have, and its range's values.
func (b *blueprint) furnish(in *instance, g *plan.Guest, o *shim.Options) {
	setup := o.GetSetup()
	// What a recipe or a user has made of these files stands. A build, though, has resolvers of its own.
	if o.BootFrom = b.disks[g.Name]; o.GetBootFrom() != "" {
		setup.Files = slices.DeleteFunc(setup.Files, func(f *agent.File) bool { return b.snapshot != nil || f.GetPath() != "/etc/resolv.conf" })
	}
	if in.Draws != nil && b.snapshot == nil && g.Name != in.Plan.Foothold {
		setup.Files = append(setup.Files, &agent.File{Path: drawsPath, Content: in.Draws})
	}
}
