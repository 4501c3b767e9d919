package plan

import (
	"path/filepath"
	"regexp"
	"strings"
	"unicode"
)

// The bounds on a plan. They lie far beyond what one machine runs, and keep
// arithmetic and memory use safe whatever a client sends.
const (
	MaxSegments   = 1024
	MaxGuests     = 10_000
	MaxInterfaces = 64      // of one guest
	MaxResolvers  = 16      // of one segment
	MaxRoutes     = 250_000 // of all guests together
	MaxCPUs       = 1024
	MinMemoryMB   = 64
	MaxMemoryMB   = 4 << 20
	MaxDiskGB     = 64 << 10
	MaxDisks      = 18 // extra disks of one guest
	MaxContainers = 250
	MaxVolumes    = 1000
	MaxSnaplen    = 256 << 10
	// MaxItems bounds every other list.
	MaxItems = 1 << 20
)

// Grammar is the form that one kind of name must have.
type Grammar struct {
	// Rule states the form for a person.
	Rule  string
	match func(string) bool
}

// Allows reports whether the name has this form.
func (g Grammar) Allows(name string) bool { return g.match(name) }

// pattern counts the length itself because a regexp with a large repeat count is slow.
func pattern(expr string, maxLen int) func(string) bool {
	re := regexp.MustCompile("^(?:" + expr + ")$")
	return func(s string) bool { return len(s) <= maxLen && re.MatchString(s) }
}

// The grammars of the names in a plan. Front ends check against them to report
// a fault at its source; [Plan.Check] does so again.
var (
	RangeName = Grammar{
		"up to 47 of a-z, 0-9, _ and -, starting with a letter or digit",
		pattern(`[a-z0-9][a-z0-9_-]*`, 47),
	}
	// Name is for segments and guests.
	Name = Grammar{
		"up to 63 of a-z, 0-9, ., _ and -, starting with a letter or digit",
		pattern(`[a-z0-9][a-z0-9._-]*`, 63),
	}
	// Hostname allows a leading hyphen, because the range format turns capitals into hyphens.
	Hostname = Grammar{
		"up to 64 letters, digits, ., _ and -, not starting with .",
		pattern(`[\w-][\w.-]*`, 64),
	}
	DomainName = Grammar{
		"up to 253 letters, digits, ., _ and -, not starting with . or -",
		pattern(`[a-z0-9_][a-z0-9._-]*`, 253),
	}
	// HostsName is for a line of /etc/hosts.
	HostsName = Grammar{
		"up to 253 characters with no space or #",
		pattern(`[^\s#\x00]+`, 253),
	}
	DNSOption = Grammar{
		"an option of resolv.conf, such as timeout:1",
		pattern(`[\w:-]+`, 64),
	}
	MAC = Grammar{
		"six pairs of hexadecimal digits with colons between them",
		pattern(`[0-9a-f]{2}(:[0-9a-f]{2}){5}`, 17),
	}
	ImageName = Grammar{
		"a catalog name, a local tag or an OCI reference",
		pattern(`[A-Za-z0-9][\w.:@+-]*(/\w[\w.:@+-]*)*`, 512),
	}
	RecipeName = Grammar{
		"up to 128 letters, digits, ., _ and -, not starting with . or -",
		pattern(`\w[\w.-]*`, 128),
	}
	// InputName is for a recipe's variables, which become its environment.
	InputName = Grammar{
		"up to 128 letters, digits, ., _ and -",
		pattern(`[\w.-]+`, 128),
	}
	Schedule = Grammar{
		`"@boot", or "every" and a period such as 30s, 10m or 2h`,
		pattern(`@boot|every [1-9][0-9]*[smh]`, 16),
	}
	ScriptPath = Grammar{
		"a relative path with no .. in it",
		func(s string) bool {
			return filepath.IsLocal(s) && !strings.Contains("/"+s+"/", "/../") && !strings.ContainsFunc(s, unicode.IsControl)
		},
	}
)
