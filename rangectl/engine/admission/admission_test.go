package admission

import (
	"context"
	"flag"
	"slices"
	"testing"
	"testing/fstest"

	"gotest.tools/v3/assert"
	"pgregory.net/rapid"
)

func TestQueueKeepsToCapacityAndOrder(t *testing.T) {
	assert.NilError(t, flag.Set("rapid.seed", "1"))
	rapid.Check(t, func(t *rapid.T) {
		capacity := Size{4, 8}
		q := New(capacity)
		var live []*Ticket // in order of arrival
		t.Repeat(map[string]func(*rapid.T){
			"join": func(t *rapid.T) {
				live = append(live, q.Join(Size{rapid.IntRange(1, 4).Draw(t, "cpus"), rapid.IntRange(1, 8).Draw(t, "memory")}, true))
			},
			"borrow": func(t *rapid.T) {
				if ticket := q.Borrow(Size{1, rapid.IntRange(1, 8).Draw(t, "memory")}); ticket != nil {
					live = append(live, ticket)
				}
			},
			"release": func(t *rapid.T) {
				if len(live) > 0 {
					i := rapid.IntRange(0, len(live)-1).Draw(t, "which")
					live[i].Release()
					live[i].Release()
					live = slices.Delete(live, i, i+1)
				}
			},
			"": func(t *rapid.T) {
				// Exactly the longest run of first arrivals that fits has been let in.
				var total Size
				for _, ticket := range live {
					total = total.plus(ticket.size)
					assert.Equal(t, ticket.granted, total.within(capacity))
				}
			},
		})
	})
}

func TestWaitingThatCannotEndIsRefused(t *testing.T) {
	q := New(Size{2, 2})
	wait := func(ticket *Ticket) error {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		return ticket.Wait(ctx, func(Size) { cancel() })
	}
	assert.ErrorIs(t, wait(q.Join(Size{3, 1}, true)), ErrNoRoom)

	holder, sample, person := q.Join(Size{2, 2}, false), q.Join(Size{1, 1}, false), q.Join(Size{1, 1}, true)
	assert.ErrorIs(t, wait(sample), context.Canceled)
	holder.Keep()
	assert.ErrorContains(t, wait(sample), "--no-sandbox-cleanup")
	assert.ErrorIs(t, wait(person), context.Canceled)
	holder.Release()
	assert.NilError(t, wait(person))
	assert.NilError(t, wait(q.Join(Size{1, 1}, false)))
}

func TestCapacityIsWithinCgroupLimits(t *testing.T) {
	for name, c := range map[string]struct {
		files        map[string]string
		cpus, memory float64
	}{
		"none": {map[string]string{"self": "0::/a\n", "a/cpu.max": "max 100000", "a/memory.max": "max"}, 8, 1000},
		"v2":   {map[string]string{"self": "0::/a/b\n", "a/cpu.max": "150000 100000", "a/b/memory.max": "700", "a/memory.max": "500"}, 1.5, 500},
		"v1": {map[string]string{
			"self": "4:memory:/m\n2:cpu,cpuacct:/c\n", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1",
			"cpu/c/cpu.cfs_quota_us": "200", "cpu/c/cpu.cfs_period_us": "100", "memory/m/memory.limit_in_bytes": "300",
		}, 2, 300},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.files["self"])}}
		for path, content := range c.files {
			root["sys/fs/cgroup/"+path] = &fstest.MapFile{Data: []byte(content)}
		}
		cpus, memory := limited(root, 8, 1000)
		assert.Equal(t, [2]float64{cpus, memory}, [2]float64{c.cpus, c.memory}, name)
	}
}
