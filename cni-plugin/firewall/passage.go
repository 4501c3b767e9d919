package firewall

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"
)

// Docker and ufw make iptables drop whatever is forwarded, which no other table
// can overrule. So a link gets two rules at the end of that chain: they come
// before its policy, and after every rule that the machine's owner has written.

// OpenPassage lets a link's traffic through iptables, if that would drop it by default.
func OpenPassage(link string) error {
	t, forward, err := iptablesChain()
	if err != nil {
		return err
	}
	if forward != nil && forward.Policy != nil && *forward.Policy == nftables.ChainPolicyDrop {
		for _, side := range []match{entering(link), leaving(link)} {
			t.conn.AddRule(&nftables.Rule{Table: t.Table, Chain: forward, Exprs: slices.Concat(side, accept), UserData: comment(link)})
		}
		if err := t.commit(); err != nil {
			return err
		}
	}
	if !strings.HasPrefix(legacyRules(), "-P FORWARD DROP") {
		return nil
	}
	return errors.Join(legacy("-A", "-i", link), legacy("-A", "-o", link))
}

// ClosePassage removes whatever OpenPassage added.
func ClosePassage(link string) error {
	t, forward, err := iptablesChain()
	if err == nil && forward != nil {
		var rules []*nftables.Rule
		rules, err = t.conn.GetRules(t.Table, forward)
		for _, rule := range rules {
			if bytes.Equal(rule.UserData, comment(link)) {
				err = errors.Join(err, t.conn.DelRule(rule))
			}
		}
		err = errors.Join(err, t.commit())
	}
	rules := legacyRules()
	for _, side := range []string{"-i", "-o"} {
		if strings.Contains(rules, side+" "+link+" ") {
			err = errors.Join(err, legacy("-D", side, link))
		}
	}
	return err
}

func comment(link string) []byte { return userdata.AppendString(nil, userdata.TypeComment, link) }

// iptablesChain returns the FORWARD chain of an iptables that works through nftables, or nil.
func iptablesChain() (*table, *nftables.Chain, error) {
	t, err := open("filter")
	if err != nil {
		return nil, nil, err
	}
	forward, err := t.conn.ListChain(t.Table, "FORWARD")
	// The library keeps only the text of this error.
	if err != nil && strings.HasSuffix(err.Error(), unix.ENOENT.Error()) {
		return t, nil, nil
	}
	return t, forward, err
}

// legacyRules lists the FORWARD chain of the older iptables, if that is in use. Only its program can.
func legacyRules() string {
	if tables, _ := os.ReadFile("/proc/self/net/ip_tables_names"); !bytes.Contains(tables, []byte("filter")) {
		return ""
	}
	rules, _ := exec.Command(legacyProgram, "-w", "-S", "FORWARD").Output()
	return string(rules)
}

const legacyProgram = "/usr/sbin/iptables-legacy"

func legacy(action, side, link string) error {
	if output, err := exec.Command(legacyProgram, "-w", action, "FORWARD", side, link, "-j", "ACCEPT").CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", legacyProgram, err, output)
	}
	return nil
}
