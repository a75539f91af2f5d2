package policy_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/testbed"
)

func numbered(n int, format string) string {
	var all strings.Builder
	for i := range n {
		fmt.Fprintf(&all, format, i)
	}
	return all.String()
}

func loadWithin(memoryMiB int, document string) error {
	limits := policy.LimitsFor(memoryMiB)
	root, err := limits.Parse(document)
	if err != nil {
		return err
	}
	_, err = limits.Compile(root, policy.Variables{})
	return err
}

func values(list string) string { return only(of("string_attribute", "key: k, values: ["+list+"]")) }

func patterns(list string) string {
	return only(of("string_attribute", "key: k, enabled_regex_matching: true, values: ["+list+"]"))
}

func conditions(list string) string { return only(of("ottl_condition", "span: ["+list+"]")) }

func TestLargeRulesAreRefusedBeforeTheyTakeTheMemory(t *testing.T) {
	for name, c := range map[string]struct{ document, want string }{
		"bytes":            {values(strings.Repeat("x", 1<<20)), "limit of 1 MiB"},
		"values":           {values(strings.Repeat("a,", 500_000)), "limit of 33333 values"},
		"JSON":             {`{"x-": [` + strings.Repeat("1,", 500_000) + "1]}", "limit of 33333 values"},
		"a block list":     {strings.Repeat("-\n", 500_000), "limit of 33333 values"},
		"aliases":          {"x-a: &a [" + strings.Repeat("a,", 1000) + "]\nx-b: [" + strings.Repeat("*a,", 1000) + "]", "limit of 33333 values"},
		"many patterns":    {patterns(numbered(5000, "'^/a/%d/[a-z]+$',")), "limit of 4.3 MiB once compiled"},
		"a repeated class": {patterns(numbered(100, `'^%d\pL{200}$',`)), "limit of 4.3 MiB once compiled"},
		"a long pattern":   {patterns("'" + strings.Repeat(`\pL`, 20_000) + "'"), "limit of 4.3 MiB once compiled"},
		"patterns in OTTL": {conditions(numbered(100, `'IsMatch(name, "^%d\\pL{200}$")',`)), "limit of 4.3 MiB once compiled"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := loadWithin(128, c.document)
		runtime.ReadMemStats(&after)
		testbed.WantError(t, name, err, c.want)
		testbed.WantError(t, name, err, "under a memory limit of 128 MiB")
		if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; allocated > 32 {
			t.Errorf("%s: refused only after allocating %d MiB", name, allocated)
		}
	}
}

func TestMoreMemoryTakesLargerRules(t *testing.T) {
	for _, c := range []struct {
		document  string
		memoryMiB int
	}{
		{values(numbered(30_000, "customer-%d,")), 128},
		{values(numbered(90_000, "customer-%d,")), 256},
		{patterns(numbered(1000, "'^/a/%d/[a-z]+$',")), 128},
		{patterns(numbered(5000, "'^/a/%d/[a-z]+$',")), 512},
	} {
		if err := loadWithin(c.memoryMiB, c.document); err != nil {
			t.Error(err)
		}
	}
}
