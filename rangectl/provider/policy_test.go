package provider

import (
	"testing"
	"time"

	"gotest.tools/v3/assert"

	"ranges/agent/api/session"
)

func TestRetryVariables(t *testing.T) {
	attempts := func() [3]int {
		p, err := loadPolicy()
		assert.NilError(t, err)
		return [3]int{p.exec.Attempts, p.file.Attempts, p.up.Attempts}
	}
	assert.Equal(t, attempts(), [3]int{3, 5, 2})

	t.Setenv("INSPECT_RANGES_RETRY_FILE_ATTEMPTS", "9")
	t.Setenv("INSPECT_RANGES_RETRY_WAIT_INITIAL_S", "0.25")
	t.Setenv("INSPECT_RANGES_RETRY_DISABLE", "0")
	p, err := loadPolicy()
	assert.NilError(t, err)
	assert.Equal(t, p.file, session.Retry{Attempts: 9, Wait: 250 * time.Millisecond, MaxWait: 10 * time.Second})

	t.Setenv("INSPECT_RANGES_RETRY_DISABLE", "1")
	assert.Equal(t, attempts(), [3]int{1, 1, 1})

	for _, bad := range []string{"0", "1.5", "NaN", "1e99"} {
		t.Setenv("INSPECT_RANGES_RETRY_UP_ATTEMPTS", bad)
		_, err := loadPolicy()
		assert.ErrorContains(t, err, "INSPECT_RANGES_RETRY_UP_ATTEMPTS")
	}
}
