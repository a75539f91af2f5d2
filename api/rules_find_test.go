package api_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

const (
	somePolicies    = "policies: [{name: p, type: always_sample}]"
	collectorConfig = "processors:\n  tail_sampling/a:\n    " + somePolicies + "\n"
)

func indent(text string) string { return "\n    " + strings.ReplaceAll(text, "\n", "\n    ") + "\n" }

func readRules(file string) (*api.Rules, error) {
	root, err := api.ParseRules(file, yamldoc.Widest)
	if err != nil {
		return nil, err
	}
	yamldoc.ExpandEnv(root)
	return api.DecodeRules(root)
}

func TestTheBlockIsFoundWhereverItIs(t *testing.T) {
	t.Setenv("NAME", "p")
	t.Setenv("HOSTILE", "x\nprocessors: {")
	for name, c := range map[string]struct {
		file string
		line int
	}{
		"nested values":       {"sampling: {on: true}\ngateway:\n  alternateConfig:" + indent(collectorConfig), 6},
		"similar keys":        {"networkPolicy: {}\nrestartPolicy: Always\n" + collectorConfig + "  file_storage: {}", 5},
		"a list":              {"items:\n  - spec:" + indent("  "+strings.ReplaceAll(collectorConfig, "\n", "\n  ")), 5},
		"a ConfigMap":         {"data:\n  relay: |" + indent(collectorConfig), 5},
		"a quoted text":       {"data:\n  relay: " + strconv.Quote(collectorConfig), 2},
		"a text in a text":    {"values: |" + indent("config: |"+indent(collectorConfig)), 5},
		"several documents":   {"kind: Service\n---\n" + collectorConfig + "---\nkind: Role", 5},
		"an alias":            {"a: &c" + indent(collectorConfig) + "b: *c", 4},
		"one turned off":      {"agent: {tail_sampling: null}\n" + collectorConfig, 4},
		"prose beside it":     {"note: 'see tail_sampling: it: is below'\n" + collectorConfig, 4},
		"variables in a text": {"relay: |" + indent("a: ${env:HOSTILE}${env:NONE}\n"+strings.Replace(collectorConfig, "name: p", "name: '${env:NAME}'", 1)), 5},
		"its name as a value": {"policies: [{name: p, type: string_attribute, string_attribute: {key: k, values: ['tail_sampling: {}']}}]", 1},
	} {
		r, err := readRules(c.file)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if p := &r.Policies[0]; p.Name != "p" || r.Lines.Of(p) != c.line {
			t.Errorf("%s: found %q on line %d", name, p.Name, r.Lines.Of(p))
		}
	}
}

func TestAFileWithoutRulesIsNamed(t *testing.T) {
	var bomb strings.Builder
	bomb.WriteString("tail_sampling:\na0: &a0 [x, x, x, x, x, x, x, x, x, x]\n")
	for i := 1; i < 5; i++ {
		fmt.Fprintf(&bomb, "a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 10))
	}
	for file, want := range map[string]string{
		"kind: Service\nspec: {}\n---\nkind: Role":                           `^found no rules[^\n]*$`,
		somePolicies + "\n---\n" + collectorConfig:                           `^line 3: a second document`,
		"decision_wait: 1s\n" + collectorConfig:                              `^line 1: decision_wait stands beside processors`,
		"decison_wait: 1s\n" + collectorConfig:                               `^line 1: decison_wait stands beside processors`, //nolint:misspell // that is the mistake
		"relay: |" + indent(collectorConfig+"   b: 1"):                       `^line 5: not valid YAML`,
		"relay: |" + indent("tail_sampling: {decision_wait: '${env:NONE}'}"): `^line 2: .*NONE is not set`,
		"otelcol.processor.tail_sampling \"a\" {\n  policy {}\n}":            `Alloy`,
		"data:\n  a: |\n    otelcol.processor.tail_sampling \"a\" {}":        `Alloy`,
		"RulesVersion: 2":          `Refinery`,
		`{"default_strategy": {}}`: `Jaeger`,
		"tail_sampling:\n  decision_wait: {{ .Values.wait }}": `(?s)Helm.*line 2`,
	} {
		if _, err := readRules(file); err == nil || !regexp.MustCompile(want).MatchString(err.Error()) {
			t.Errorf("%q: got %v, want %s", file, err, want)
		}
	}

	// Each text is within the limits, but not all of them together.
	root, err := api.ParseRules(strings.Repeat("- |"+indent(bomb.String()), 8), yamldoc.Widest)
	if err != nil || root.Items[0].Kind != yamldoc.MapNode || root.Items[7].Kind != yamldoc.ScalarNode {
		t.Errorf("texts do not share the limits: %v", err)
	}
}

func TestWhatWillNoLongerRunIsNamed(t *testing.T) {
	r, err := readRules(collectorConfig + `connectors: {spanmetrics: }
service:
  pipelines:
    traces: {processors: [memory_limiter, k8sattributes, tail_sampling/a, redaction/mail, batch], exporters: [otlp]}
    traces/all: {processors: [k8sattributes, filter], exporters: [spanmetrics]}
    logs: {processors: [transform]}`)
	if err != nil {
		t.Fatal(err)
	}
	want := `^\[line 7: redaction/mail: behind tail_sampling.* line 7: k8sattributes, filter: will no .* line 8: spanmetrics: will no [^:]*$`
	if got := fmt.Sprint(r.Notes); !regexp.MustCompile(want).MatchString(got) {
		t.Error(got)
	}
}

func TestUnsetIsDoubtedOnlyWhereItKeeps(t *testing.T) {
	const unset = "{name: s, type: status_code, status_code: {status_codes: [ERROR, unset]}}"
	for file, want := range map[string]bool{
		"policies: [" + unset + "]": true,
		"policies: [{name: d, type: drop, drop: {drop_sub_policy: [" + unset + "]}}]": false,
	} {
		if r, err := readRules(file); err != nil || strings.Contains(fmt.Sprint(r.Notes), "UNSET") != want {
			t.Errorf("%s: %+v, %v", file, r, err)
		}
	}
}

// What is found in a file is what gets stored, so it must be found again in itself.
func FuzzParseRules(f *testing.F) {
	f.Add("kind: a\n---\ndata:\n  relay: |" + indent(collectorConfig))
	f.Add("a: " + strconv.Quote(collectorConfig))
	f.Fuzz(func(t *testing.T, file string) {
		root, err := api.ParseRules(file, yamldoc.Widest)
		if err != nil {
			return
		}
		first, err := api.DecodeRules(root)
		if err != nil {
			return
		}
		body, _ := api.RulesBody(root)
		stored, err := body.Encode()
		if err == nil {
			root, err = api.ParseRules(stored, yamldoc.Widest)
		}
		if err != nil {
			t.Fatal(err)
		}
		if second, err := api.DecodeRules(root); err != nil || len(second.Policies) != len(first.Policies) {
			t.Fatalf("%q: %v", stored, err)
		}
	})
}
