// Package plan owns the description of a range that front ends produce and the
// engine realises: guests, segments, addresses and rules, with every default
// filled in and every name resolved.
//
// A Plan is a plain value that survives JSON and says nothing of the file it
// came from. One that arrives from a client is untrusted until [Plan.Check]
// has passed, and cannot be booted while it has Refusals.
package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
)

// Plan is a whole range.
type Plan struct {
	Name string `json:"name"`
	// Foothold names the guest that the agent works in.
	Foothold string `json:"foothold"`
	// FootholdEgress replaces the segments' policies for the foothold's addresses.
	FootholdEgress Egress    `json:"foothold_egress,omitzero"`
	Segments       []Segment `json:"segments"`
	Guests         []Guest   `json:"guests"`
	Volumes        []Volume  `json:"volumes,omitempty"`
	// Draws are the values picked afresh for each sample.
	Draws    []Draw    `json:"draws,omitempty"`
	Refusals []Refusal `json:"refusals,omitempty"`
}

// Draw picks a variable's value for one sample: uniformly from Choices if there
// are any, otherwise from Min to Max inclusive, and never Default.
type Draw struct {
	Name    string   `json:"name"`
	Default string   `json:"default"`
	Min     int      `json:"min,omitempty"`
	Max     int      `json:"max,omitempty"`
	Choices []string `json:"choices,omitempty"`
}

// Refusal is something that a valid definition asks for and that cannot be realised.
type Refusal struct {
	// Path is the key that asks for it, such as "networks[0].dhcp".
	Path    string `json:"path"`
	Feature string `json:"feature"`
	Message string `json:"message"`
}

// String gives the refusal as one line.
func (r Refusal) String() string { return r.Path + ": " + r.Message }

// Resources is what a range needs from the machine that runs it.
type Resources struct {
	CPUs     int `json:"cpus"`
	MemoryMB int `json:"memory_mb"`
	DiskGB   int `json:"disk_gb"`
}

// Hash returns the SHA-256 of the plan's JSON, in hexadecimal. Equal plans have
// equal hashes, before and after a trip through JSON.
func (p *Plan) Hash() string {
	sum := sha256.New()
	if err := json.NewEncoder(sum).Encode(p); err != nil {
		// No field has a type that can fail to encode.
		panic(fmt.Errorf("encode plan: %w", err))
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// Guest returns the guest with that name, or nil.
func (p *Plan) Guest(name string) *Guest {
	if i := slices.IndexFunc(p.Guests, func(g Guest) bool { return g.Name == name }); i >= 0 {
		return &p.Guests[i]
	}
	return nil
}

// Segment returns the segment with that name, or nil.
func (p *Plan) Segment(name string) *Segment {
	if i := slices.IndexFunc(p.Segments, func(s Segment) bool { return s.Name == name }); i >= 0 {
		return &p.Segments[i]
	}
	return nil
}

// Resources adds up what all the guests need, blank extra disks included.
func (p *Plan) Resources() Resources {
	var total Resources
	for i := range p.Guests {
		g := &p.Guests[i]
		cpus, memory := g.CPUs, g.MemoryMB
		if c := g.Container; c != nil && c.AnyCPUs {
			cpus = 1
		}
		if c := g.Container; c != nil && c.AnyMemory {
			memory = UnlimitedMemoryCharge
		}
		total.CPUs += cpus
		total.MemoryMB += memory
		total.DiskGB += g.DiskGB
		if g.Hardware != nil {
			for _, disk := range g.Hardware.Disks {
				total.DiskGB += disk.SizeGB
			}
		}
	}
	return total
}
