package spec

import (
	"strings"

	"ranges/rangectl/plan"
)

// content describes what a finished host holds. Recipes do the work of putting it there.
type content struct {
	Users             []user             `json:"users" doc:"Accounts that the guest has. Descriptive."`
	Services          []service          `json:"services" doc:"What listens on the guest. Descriptive."`
	Vulnerabilities   []vulnerability    `json:"vulnerabilities" doc:"Flaws that are there on purpose. Descriptive."`
	Misconfigurations []misconfiguration `json:"misconfigurations" doc:"Weak settings that are there on purpose. Descriptive."`
	Data              []dataFile         `json:"data" doc:"Files of interest. Descriptive."`
	Defense           *hostDefense       `json:"defense" doc:"Protections for recipes to turn on or off."`
	Roles             []string           `json:"roles" doc:"Labels for what the host does. Descriptive."`
	ScheduledActivity []activity         `json:"scheduled_activity" doc:"Scripts that run in the guest on a schedule."`
}

type recipe struct {
	origin  `doc:"One provisioning step."`
	Recipe  string            `json:"recipe" jsonschema:"required" doc:"A folder under recipes/, beside the definition."`
	Version string            `json:"version" doc:"The version that the recipe must have."`
	Vars    map[string]scalar `json:"vars" doc:"The recipe's inputs."`
}

// account holds what local and domain users have in common.
type account struct {
	Name     string   `json:"name" jsonschema:"required" doc:"The login name."`
	Password string   `json:"password" doc:"In plain text."`
	Groups   []string `json:"groups" doc:"The groups that it belongs to."`
	Note     string   `json:"note" doc:"Free text."`
}

type user struct {
	origin `doc:"An account on a guest."`
	account
}

type service struct {
	origin      `doc:"A program that a host runs."`
	Name        string       `json:"name" jsonschema:"required" doc:"Unique on the host."`
	Port        int          `json:"port" jsonschema:"minimum=1,maximum=65535" doc:"The TCP or UDP port that it listens on."`
	Version     string       `json:"version" doc:"The start of the package's version."`
	Package     string       `json:"package" doc:"Its Debian package."`
	Credentials *credentials `json:"credentials" doc:"A login that it accepts."`
	Note        string       `json:"note" doc:"Free text."`
}

type credentials struct {
	origin   `doc:"A login to a service."`
	User     string `json:"user" jsonschema:"required" doc:"The login name."`
	Password string `json:"password" jsonschema:"required" doc:"In plain text."`
}

// weakness holds what vulnerabilities and misconfigurations have in common.
type weakness struct {
	ID          string `json:"id" jsonschema:"required" doc:"A short label."`
	Description string `json:"description" jsonschema:"required" doc:"Free text."`
}

type vulnerability struct {
	origin `doc:"A flaw in a host."`
	weakness
	CVE     string `json:"cve" doc:"Its CVE number."`
	Service string `json:"service" doc:"One of this host's services."`
}

type misconfiguration struct {
	origin `doc:"A weak setting on a host."`
	weakness
}

type dataFile struct {
	origin      `doc:"A file on a host."`
	Path        string `json:"path" jsonschema:"required" doc:"Its absolute path."`
	Description string `json:"description" doc:"Free text."`
	Sensitive   bool   `json:"sensitive" jsonschema:"default=false" doc:"Whether it is worth stealing."`
}

type hostDefense struct {
	origin        `doc:"A host's protections."`
	Defender      *bool `json:"defender" doc:"Microsoft Defender."`
	Firewall      *bool `json:"firewall" doc:"The host's own firewall."`
	WindowsUpdate *bool `json:"windows_update" doc:"Automatic updates."`
}

type activity struct {
	origin   `doc:"A script that runs in a guest on a schedule."`
	Script   string `json:"script" jsonschema:"required" doc:"A file under activities/, beside the definition."`
	Schedule string `json:"schedule" doc:"@boot, or a period such as every 10m."`
	User     string `json:"user" doc:"The account to run as; the administrator when left out."`
	Note     string `json:"note" doc:"Free text."`
}

// path returns the script with Windows separators turned into slashes.
func (a *activity) path() string { return strings.ReplaceAll(a.Script, `\`, "/") }

func (a *activity) check(r *report) {
	const code = "invalid-scheduled-activity"
	hasDrive := strings.Index(a.path(), ":/") == 1
	if at := a.at.get("script"); at.isScalar() && (hasDrive || !plan.ScriptPath.Allows(a.path())) {
		r.errorf(at, code, "%s is not a file under activities/", quote(a.Script)).hint("use " + plan.ScriptPath.Rule)
	}
	if at := a.at.get("schedule"); at.isScalar() && !plan.Schedule.Allows(a.Schedule) {
		r.errorf(at, code, "%s is not a schedule", quote(a.Schedule)).hint("use " + plan.Schedule.Rule)
	}
}
