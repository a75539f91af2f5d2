package yamldoc_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

type shelf struct {
	Label  string            `yaml:"label" json:"label"`
	Size   int64             `yaml:"size" json:"size"`
	Share  float64           `yaml:"share" json:"share"`
	Open   *bool             `yaml:"open" json:"open"`
	Wait   api.Duration      `yaml:"wait" json:"wait"`
	Tags   []string          `yaml:"tags" json:"tags"`
	Notes  map[string]string `yaml:"notes" json:"notes"`
	Inner  []shelf           `yaml:"inner" json:"inner"`
	Colour string            `yaml:"colour" json:"colour,omitempty" enum:"red,blue"`
}

func decodeShelf(document string) (*shelf, yamldoc.Lines, error) {
	root, err := yamldoc.Parse(document)
	if err != nil {
		return nil, nil, err
	}
	yamldoc.ExpandEnv(root)
	s := new(shelf)
	lines, err := yamldoc.Decode(root, s)
	return s, lines, err
}

func TestDecodeAccepts(t *testing.T) {
	t.Setenv("HOSTILE", "x\nsize: 9 # ${env:N} $$ *a")
	t.Setenv("N", "42")
	t.Setenv("LIST", "a, b")
	t.Setenv("EMPTY", "")
	t.Setenv("FLOW", `["a,b", c]`)
	t.Setenv("BLOCK", "- a\n- b\n")
	for document, want := range map[string]shelf{
		"":                                  {},
		"# nothing\n":                       {},
		"---\nsize: 1\n---\n":               {Size: 1},
		"\ufeffsize: 1\r\nlabel: a\r\n":     {Size: 1, Label: "a"},
		"\xff\xfe\t\x00{\x00}\x00":          {},
		"{size: 100_000, tags: [a, b,],}":   {Size: 100_000, Tags: []string{"a", "b"}},
		"size: 1e+06\nshare: '0.5'":         {Size: 1_000_000, Share: 0.5},
		"size: 9223372036854775807":         {Size: 1<<63 - 1},
		"tags: [007, 1.10, no, 2024-01-01]": {Tags: []string{"007", "1.10", "no", "2024-01-01"}},
		"tags: a\ninner:\nlabel: null":      {Tags: []string{"a"}},
		"open: FALSE\ncolour: Red":          {Open: new(false), Colour: "red"},
		"wait: 1m30s":                       {Wait: api.Duration(90 * time.Second)},

		"\t{\r\n\t\"label\":\t\"\\ud83d\\ude00\\/\"\n}":      {Label: "😀/"},
		"inner: [&a {size: 1, label: a}, {size: 2, <<: *a}]": {Inner: []shelf{{Size: 1, Label: "a"}, {Size: 2, Label: "a"}}},
		"<<: [{size: 1}, {size: 2, label: b}]":               {Size: 1, Label: "b"},

		"label: ${env:HOSTILE}":                      {Label: "x\nsize: 9 # ${env:N} $$ *a"},
		"size: ${env:N}\ntags: ${env:LIST}":          {Size: 42, Tags: []string{"a", "b"}},
		"tags: [${env:N}, ${N}, ${env:NONE:-h:1}]":   {Tags: []string{"42", "42", "h:1"}},
		"tags: ['${env:EMPTY:-d}', '${env:NONE:-}']": {Tags: []string{"d", ""}},
		"tags: ['^a$', '$${env:N}', '$$$${2}']":      {Tags: []string{"^a$", "${env:N}", "$${2}"}},
		"tags: ${env:FLOW}":                          {Tags: []string{"a,b", "c"}},
		"tags: ${env:BLOCK}":                         {Tags: []string{"a", "b"}},
		"tags: ${env:NONE:-[::1]:1,[::2]:1}":         {Tags: []string{"[::1]:1", "[::2]:1"}},
		"size: 1 # ${env:NONE}":                      {Size: 1},
	} {
		got, _, err := decodeShelf(document)
		if err != nil {
			t.Errorf("%q: %v", document, err)
		} else if diff := cmp.Diff(want, *got); diff != "" {
			t.Errorf("%q:\n%s", document, diff)
		}
	}
}

func TestDecodeRefuses(t *testing.T) {
	t.Setenv("SECRET", "hunter2")
	var bomb strings.Builder
	bomb.WriteString("a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n")
	for i := 1; i < 10; i++ {
		fmt.Fprintf(&bomb, "a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 10))
	}
	for document, want := range map[string]string{
		"size: 1\nlable: a":                             `line 2: unknown key "lable"; did you mean "label"?`,
		"inner:\n  - Size: 1":                           `line 2: inner[0]: unknown key "Size"; did you mean "size"?`,
		"{\n\"size\": 1,\n\"zzz\": 1}":                  `line 3: unknown key "zzz"; the keys here are label, size`,
		"size: 1\n\nsize: 2":                            `line 3: key "size" is already set on line 1`,
		`{"size": 1, "size": 2}`:                        "already set",
		"size: 1\n---\nsize: 2":                         "line 3: a second document",
		"inner:\n  - size: 1\n  - size: 2\n   label: a": "line 4: not valid YAML or JSON: did not find expected '-' indicator; check the indentation against line 2",
		"size: 1\nlabel\n\nopen: no":                    "line 2: not valid",
		"size: 1\nlabel: 'a\n\nopen: no":                "line 2: not valid",
		"size: 1\ntags: [a\n\nopen: no":                 "that starts on line 2",
		"tags: ${env:NONE:-[hunter2, b}":                "the value of ${env:NONE} is not a list",
		"tags: ${env:NONE:-${env:N}}":                   "cannot hold another",
		"tags: ${env:NONE:-'hunter2','b'}":              "is not a list",
		"tags: ${env:NONE:-[[hunter2]]}":                "expected a single value",
		"inner:\n\t- size: 1":                           "line 2 has a tab",
		"size: 1\nlabel:\u00a0a\nopen: no":              "line 2 has a tab or a no-break space",
		"size: 1.5":                                     "expected a whole number",
		"size: 010":                                     "octal",
		"size: 9223372036854775808":                     "out of range",
		"share: 1,5":                                    "expected a number",
		"share: NaN":                                    "expected a number",
		"wait: 30":                                      `wait: "30": expected a duration with a unit`,
		"wait: -1s":                                     "negative",
		"size:":                                         "size: has no value",
		"tags: a,b":                                     "expected a list",
		"tags:\n  - a\n  -\n":                           "tags[1]: the list item is empty",
		"label: [a]":                                    "expected a single value, found a list",
		"colour: green":                                 `"green": expected one of red, blue`,
		"hunter2":                                       "expected keys and values",
		"label: !hunter2":                               "in quotes",
		"label: *hunter2":                               "in quotes",
		"{label:hunter2}":                               `a space must follow the colon after "label"`,
		"<<: 1":                                         "<< takes a map",
		"\nlabel: ${env:NONE}":                          "line 2: label: the environment variable NONE is not set",
		"label: ${file:/x}":                             "write $$",
		"label: a${hunter2":                             "write $$",
		"size: ${env:SECRET}":                           "the value of ${env:SECRET}: expected a whole number",
		"colour: ${env:SECRET}":                         "expected one of",
		"inner: &a [{inner: *a}]":                       "nested deeper",
		bomb.String():                                   "with aliases expanded",
		strings.Repeat("#", 4<<20+1):                    "limit of 4 MiB",
		strings.Repeat("[", 200) + strings.Repeat("]", 200): "nested deeper",
	} {
		_, _, err := decodeShelf(document)
		testbed.WantError(t, document, err, want)
	}
}

func TestLinesLocateEveryPart(t *testing.T) {
	s, lines, err := decodeShelf("size: 1\ninner:\n  - label: a\n  - tags:\n      - x\n      - y\n")
	if err != nil {
		t.Fatal(err)
	}
	faults := yamldoc.Faults{Lines: lines}
	faults.Failf(&s.Inner[1].Tags[1], "bad")
	faults.Failf(&s.Inner[1].Label, "required")
	testbed.WantError(t, "an item and a missing key", faults.Err(), "line 6: inner[1].tags[1]: bad\nline 4: inner[1].label: required")
	if !lines.Written(&s.Size) || lines.Written(&s.Inner[0].Size) {
		t.Error("Written is wrong")
	}
}

func TestUnsetVariablesMatterOnlyWhereDecoded(t *testing.T) {
	root, err := yamldoc.Parse("exporters: {key: '${env:NONE}'}\nours: {size: 3}")
	if err != nil {
		t.Fatal(err)
	}
	yamldoc.ExpandEnv(root)
	var s shelf
	if _, err := yamldoc.Decode(root.Get("ours"), &s); err != nil || s.Size != 3 {
		t.Errorf("size %d, %v", s.Size, err)
	}
}

// Whatever decodes must mean the same when written out as YAML or JSON and read again.
func FuzzDecode(f *testing.F) {
	f.Add("inner: [&a {size: 1_0, tags: [a, 2]}, {<<: *a, open: yes}]\nwait: 1s\nnotes: {a: b}")
	f.Add("{\t\"share\": 1e-3, \"label\": \"\\u00e9\"}")
	decode := func(document string) (s shelf, err error) {
		root, err := yamldoc.Parse(document)
		if err == nil {
			_, err = yamldoc.Decode(root, &s)
		}
		return s, err
	}
	f.Fuzz(func(t *testing.T, document string) {
		first, err := decode(document)
		if err != nil || !utf8.ValidString(document) {
			return
		}
		root, _ := yamldoc.Parse(document)
		asYAML, err := root.Encode()
		if err != nil {
			t.Fatal(err)
		}
		if second, err := decode(asYAML); err != nil || !reflect.DeepEqual(first, second) {
			t.Fatalf("%+v became %+v, %v, through %q", first, second, err, asYAML)
		}
		asJSON, err := json.Marshal(first)
		if err != nil {
			t.Fatal(err)
		}
		if second, err := decode(string(asJSON)); err != nil || !reflect.DeepEqual(first, second) {
			t.Fatalf("%+v became %+v, %v", first, second, err)
		}
	})
}
