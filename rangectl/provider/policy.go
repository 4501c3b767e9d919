package provider

import (
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"ranges/agent/api/session"
	"ranges/rangectl/settings"
)

const retryPrefix = "INSPECT_RANGES_RETRY_"

// policy is how often each kind of call is attempted.
type policy struct{ exec, file, up session.Retry }

func loadPolicy() (*policy, error) {
	wait, waitErr := settings.Number(retryPrefix+"WAIT_INITIAL_S", 1.0, 0)
	maxWait, maxErr := settings.Number(retryPrefix+"WAIT_MAX_S", 10.0, 0)
	errs := []error{waitErr, maxErr}
	retry := func(name string, attempts int) session.Retry {
		attempts, err := settings.Number(retryPrefix+name+"_ATTEMPTS", attempts, 1)
		if errs = append(errs, err); switchedOn(retryPrefix + "DISABLE") {
			attempts = 1
		}
		return session.Retry{Attempts: attempts, Wait: seconds(wait), MaxWait: seconds(maxWait)}
	}
	p := &policy{exec: retry("EXEC", 3), file: retry("FILE", 5), up: retry("UP", 2)}
	return p, errors.Join(errs...)
}

func switchedOn(variable string) bool {
	return !slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(os.Getenv(variable)))
}

// seconds stops at about thirty years, well short of overflowing.
func seconds(s float64) time.Duration { return time.Duration(min(s, 1e9) * float64(time.Second)) }
