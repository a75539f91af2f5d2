package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tailrace/tailrace/internal/testbed"
)

func TestRulesCommands(t *testing.T) {
	const first, second = "policies: [{name: first, type: always_sample}]\n", "policies: [{name: second, type: always_sample}]\n"
	t.Chdir(t.TempDir())
	t.Setenv("SAMPLER_CONFIG", "")
	for name, content := range map[string]string{
		"sampler.yaml": "redis: {url: '" + testbed.Redis(t).URL + "'}",
		"first.yaml":   first,
		"trial.yaml":   first + "enforce_percentage: 10",
		"typo.yaml":    "policies:\n  - {name: a, type: latncy}",
		"odd.yaml":     first + "num_traces: 5",
	} {
		testbed.Check(t, os.WriteFile(name, []byte(content), 0o600))
	}
	run := func(args string) (string, error) {
		var out, progress strings.Builder
		root := rootCommand()
		root.SetArgs(strings.Fields("rules " + args))
		root.SetIn(strings.NewReader(second))
		root.SetOut(&out)
		root.SetErr(&progress)
		err := root.ExecuteContext(t.Context())
		return out.String(), err
	}
	for _, step := range []struct{ args, output, err string }{
		{"validate first.yaml", "Valid", ""},
		{"validate typo.yaml --json", `"valid": false`, "line 2"},
		{"validate odd.yaml --strict", "Warning: line 2", "warnings"},
		{"get", "", "does not exist"},
		{"push typo.yaml", "", "typo.yaml: line 2"},
		{"diff first.yaml", "+" + first, ""},
		{"push first.yaml --if-version none --note start\x1b", "Revision 1", ""},
		{"push - --if-version none", "", "changed by someone else"},
		{"push - --if-version=", "", "is empty"},
		{"push - --for 500ms", "", "at least a second"},
		{"push - --for 30m", "reverts by itself", ""},
		{"get --json", `"expires"`, ""},
		{"get 1", first, ""},
		{"diff 1 2 --json", `"same": false`, ""},
		{"diff first.yaml --exit-code", "-" + second + "+" + first, "differ"},
		{"diff missing.yaml", "", "no such file"},
		{"history", `live, for 30m0s`, ""},
		{"history", `"start\x1b"`, ""},
		{"rollback --json", `"revision": 3`, ""},
		{"diff first.yaml --exit-code", "", ""},
		{"history --json", "rollback to revision 1", ""},
		{"use-file", "", "no rules_file"},
		{"push - --for 30m --note incident", "takes away or changes: first.", ""},
		{"push first.yaml", `ends the temporary change of revision 4`, ""},
		{"push trial.yaml", "sends 90% of all traces without sampling them, up from 0%. The backends will get 90.1 times as much", ""},
		{"validate trial.yaml --tenant payments", "is ignored in a tenant's rules", ""},
		{"get --tenant payments", "", "tenant:payments: the rules key does not exist"},
		{"push - --tenant=", "", "needs a name"},
		{"push - --tenant a:history", "", "needs a name"},
		{"push - --tenant payments", "Revision 1", ""},
		{"push first.yaml --tenant payments", "Revision 2", ""},
		{"diff trial.yaml --exit-code", "", ""},
		{"rollback --tenant payments", "Revision 3", ""},
		{"get --tenant payments", second, ""},
		{"remove --tenant payments", "version none", ""},
		{"history --tenant payments", "rollback to revision 1", ""},
		{"rollback --json --wait --timeout 300ms", `"revision": `, "no replica is registered"},
		{"psuh", "", "unknown command"},
	} {
		out, err := run(step.args)
		// On a busy machine a wait may end before Redis has answered once. The last --timeout counts.
		for timeout := time.Second; timeout < testbed.Patience && strings.Contains(fmt.Sprint(err), "no answer from Redis"); timeout *= 2 {
			out, err = run(fmt.Sprint(step.args, " --timeout ", timeout))
		}
		if (err == nil) != (step.err == "") || err != nil && !strings.Contains(err.Error(), step.err) || !strings.Contains(out, step.output) {
			t.Errorf("%s: printed %q with error %v, want %q with %q", step.args, out, err, step.output, step.err)
		}
		if strings.Contains(step.args, "--json") && !json.Valid([]byte(out)) {
			t.Errorf("%s: not JSON: %s", step.args, out)
		}
	}
}
