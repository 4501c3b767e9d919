package engine

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"gotest.tools/v3/assert"

	"ranges/rangectl/plan"
)

func TestVersionsMatchByWholeComponents(t *testing.T) {
	for wanted, matches := range map[string]bool{"": true, "9": true, "9.2": true, "9.2p1": true, "1:9.2p1-2": true, "9.2p1-2+deb12u3": true, "9.22": false, "1": false, "9.2p1-2+deb12u3.1": false} {
		assert.Equal(t, hasVersion("1:9.2p1-2+deb12u3", wanted), matches, wanted)
	}
	assert.Assert(t, !hasVersion("1.22.1-9", "1.2"))
}

func TestDrawsCoverEveryValueButTheDefault(t *testing.T) {
	for want, d := range map[string]plan.Draw{
		"-1 1 2": {Default: "0", Min: -1, Max: 2}, "5 6": {Default: "80", Min: 5, Max: 6}, "a c": {Default: "b", Choices: []string{"c", "b", "a", "b"}},
		"9223372036854775807": {Default: "9223372036854775806", Min: math.MaxInt - 1, Max: math.MaxInt},
	} {
		seen := map[string]bool{}
		for range 400 {
			seen[fmt.Sprint(pick(d))] = true
		}
		assert.Equal(t, strings.Join(slices.Sorted(maps.Keys(seen)), " "), want)
	}
}

func FuzzSocketTables(f *testing.F) {
	f.Add("0: 00000000:1F90 00000000:0000 0A 0")
	f.Fuzz(func(t *testing.T, table string) {
		for _, port := range listening("tcp6", table) {
			_, err := strconv.ParseUint(port, 10, 16)
			assert.NilError(t, err)
		}
	})
}
