package provision

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	agent "ranges/agent/api"
	"ranges/rangectl/plan"
)

const activitiesFolder = "/usr/local/lib/activities/"

var (
	accountName  = regexp.MustCompile(`^\w[\w.@-]*$`)
	unfitForUnit = regexp.MustCompile(`[^a-zA-Z0-9]+`)
)

type activity struct {
	plan.Activity
	script []byte
}

func loadActivity(dir string, planned plan.Activity) (*activity, error) {
	if planned.Schedule == "" {
		return nil, fmt.Errorf("activity-schedule-required: give it a schedule, which is %s", plan.Schedule.Rule)
	}
	if planned.User = cmp.Or(planned.User, "root"); len(planned.User) > 255 || !accountName.MatchString(planned.User) {
		return nil, fmt.Errorf("%q cannot name a user", planned.User)
	}
	path := filepath.Join(dir, "activities", planned.Script)
	script, err := readSmall(path)
	if err != nil {
		return nil, err
	}
	if _, err := interpreter(path, script); err != nil {
		return nil, err
	}
	if !bytes.HasPrefix(script, []byte("#!")) && !bytes.HasPrefix(script, []byte("\x7fELF")) {
		script = append([]byte("#!/bin/sh\n"), script...)
	}
	return &activity{planned, script}, nil
}

// units returns the activity's files for systemd, the last of which is the one to enable.
func (a *activity) units(name string) [][2]string {
	service := fmt.Sprintf("[Unit]\nDescription=%s\nAfter=network.target\n[Service]\nUser=%s\nExecStart=%s%[1]s\n", name, a.User, activitiesFolder)
	period, periodic := strings.CutPrefix(a.Schedule, "every ")
	if !periodic {
		return [][2]string{{name + ".service", service + "[Install]\nWantedBy=multi-user.target\n"}}
	}
	// These count time that the guest has run, so a clone's jump in the date sets nothing off.
	timer := fmt.Sprintf("[Timer]\nOnActiveSec=%s\nOnUnitActiveSec=%[1]s\nAccuracySec=100ms\n[Install]\nWantedBy=timers.target\n", period)
	return [][2]string{{name + ".service", "[Unit]\nStartLimitIntervalSec=0\n" + service}, {name + ".timer", timer}}
}

// A script may hold a simulated user's password, so only root and that user can read it.
const enable = `
test -d /run/systemd/system || { echo "its init is not systemd"; exit 1; }
group=$(id -g "$1")
chgrp "$group" "$2"
systemctl --quiet enable "$3"
systemctl --quiet is-enabled "$3"`

func (a *activity) install(ctx context.Context, g Guest, position int) error {
	stem := unfitForUnit.ReplaceAllString(strings.TrimSuffix(path.Base(a.Script), path.Ext(a.Script)), "-")
	name := fmt.Sprintf("activity-%d-%.64s", position+1, stem)
	if err := g.Push(ctx, bytes.NewReader(a.script), activitiesFolder+name, "0", 0o750); err != nil {
		return err
	}
	var unit [2]string
	for _, unit = range a.units(name) {
		if err := g.Push(ctx, strings.NewReader(unit[1]), "/etc/systemd/system/"+unit[0], "0", 0o644); err != nil {
			return err
		}
	}
	command := &agent.Command{Argv: agent.Bytes([]string{"sh", "-ec", enable, "sh", a.User, activitiesFolder + name, unit[0]})}
	return g.operate(ctx, &agent.Operation{User: "0", TimeoutMs: DefaultBudget, Kind: &agent.Operation_Command{Command: command}}, nil)
}
