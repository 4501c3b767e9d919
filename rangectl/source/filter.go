package source

import (
	"context"
	"fmt"

	"ranges/images"
	"ranges/rangectl/plan"
)

// CompileFilters gives each capture filter its program. tcpdump compiles it, as the user, and needs no privilege to.
func CompileFilters(ctx context.Context, p *plan.Plan) error {
	for _, segment := range p.Segments {
		if segment.Pcap == nil || segment.Pcap.Filter == "" {
			continue
		}
		lines, err := images.Tcpdump.Output(ctx, "-ddd", "-y", "EN10MB", "--", segment.Pcap.Filter)
		if err != nil {
			return fmt.Errorf("compile the pcap filter of the network %s: %w", segment.Name, err)
		}
		for _, line := range lines {
			var step [4]uint32
			if _, err := fmt.Sscan(line, &step[0], &step[1], &step[2], &step[3]); err == nil {
				segment.Pcap.Program = append(segment.Pcap.Program, step)
			}
		}
	}
	return nil
}
