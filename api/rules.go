package api

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Rules say which traces to keep. They are the body of the OpenTelemetry
// Collector's tail_sampling block, with some settings of their own.
type Rules struct {
	// How long after its first span a trace is judged. Default 30s.
	DecisionWait Duration `yaml:"decision_wait"`
	// Judge a trace this long after its root span, if that is sooner. Off by default.
	DecisionWaitAfterRootReceived Duration `yaml:"decision_wait_after_root_received"`
	// How long a verdict is remembered for late spans. Default 10 times decision_wait.
	RememberFor Duration `yaml:"remember_for"`
	// A trace is kept if any policy keeps it and no drop policy matches it.
	Policies []Policy `yaml:"policies"`
	// Stop at the first policy that keeps a trace, so that later ones spend no budget on it.
	SampleOnFirstMatch bool `yaml:"sample_on_first_match"`
	// Drop every trace larger than this, errors included. Off by default.
	MaximumTraceSizeBytes uint64 `yaml:"maximum_trace_size_bytes"`
	// A ceiling on all that is kept, across all replicas. It sheds traces kept by chance first and errors last.
	MaxSpansPerSecond *int64 `yaml:"max_spans_per_second"`
	// Write the keeping policy's name into the scope attribute tailsampling.policy.
	RecordPolicy bool `yaml:"record_policy"`
	// Sample by the trace's W3C randomness, and write the sampling threshold into tracestate as ot=th.
	UseTracestate bool `yaml:"use_tracestate"`
	// The share of traces that verdicts apply to. The rest are all sent, marked with their verdict. Default 100.
	EnforcePercentage float64 `yaml:"enforce_percentage"`

	CollectorTuning `yaml:",inline"`

	// Lines places each part in the document.
	Lines Lines `yaml:"-"`
	// Notes are the likely mistakes that do not stop the rules from working.
	Notes []Note `yaml:"-"`
}

// CollectorTuning holds the collector's settings for memory and timing, so that a pasted block loads.
type CollectorTuning struct {
	// Accepted and not needed.
	NumTraces *Node `yaml:"num_traces"`
	// Accepted and not needed.
	ExpectedNewTracesPerSec *Node `yaml:"expected_new_traces_per_sec"`
	// Accepted and not needed.
	DecisionCache *Node `yaml:"decision_cache"`
	// Accepted and not needed.
	NumShards *Node `yaml:"num_shards"`
	// Accepted and not needed.
	BlockOnOverflow *Node `yaml:"block_on_overflow"`
	// Accepted and not needed.
	DropPendingTracesOnShutdown *Node `yaml:"drop_pending_traces_on_shutdown"`
	// Accepted and not needed.
	SamplingStrategy *Node `yaml:"sampling_strategy"`
	// Accepted and not needed.
	TailStorage *Node `yaml:"tail_storage"`
}

// SetDefaults sets what a document may leave out.
func (r *Rules) SetDefaults() {
	r.DecisionWait = Duration(30 * time.Second)
	r.EnforcePercentage = 100
}

// Note is a warning about one place in a document.
type Note struct {
	Line int    `json:"line"`
	Path string `json:"path,omitempty"`
	Text string `json:"text"`
}

func (n Note) String() string {
	return (&DocumentError{Line: n.Line, Path: n.Path, Cause: n.Text}).Error()
}

// DecodeRules finds the rules in a parsed document, and validates them. The
// document is the rules themselves, or has them under tail_sampling, as a
// collector's config does. Patterns and OTTL are checked by whoever compiles them.
func DecodeRules(document *Node) (*Rules, error) {
	body, err := findRules(document)
	if err != nil {
		return nil, err
	}
	// Top-level keys that start with x- are a place to define anchors.
	own := *body
	own.Fields = slices.DeleteFunc(slices.Clone(body.Fields), func(f Field) bool { return strings.HasPrefix(f.Key, "x-") })

	if err := new(policyCounter).count(&own); err != nil {
		return nil, err
	}
	r := new(Rules)
	r.SetDefaults()
	if r.Lines, err = Decode(&own, r); err != nil {
		return nil, err
	}
	if !r.Lines.Written(&r.RememberFor) {
		r.RememberFor = 10 * r.DecisionWait
	}
	if err := r.validate(); err != nil {
		return nil, err
	}
	r.lint()
	return r, nil
}

// findRules descends through the keys that the collector, its Helm chart and its operator put around the rules.
func findRules(document *Node) (*Node, error) {
	n := document
	for _, key := range []string{"spec", "config", "processors"} {
		if inner := n.Get(key); inner != nil {
			if err := checkIndented(n, key); err != nil {
				return nil, err
			}
			n = inner
		}
	}
	var blocks []Field
	for _, f := range n.Fields {
		if kind, _, _ := strings.Cut(f.Key, "/"); kind == "tail_sampling" {
			blocks = append(blocks, f)
		}
	}
	switch {
	case len(blocks) == 1:
		return blocks[0].Value, checkIndented(n, blocks[0].Key)
	case len(blocks) > 1:
		return nil, errorAt(blocks[1].Line, "%s is a second sampler, after %s on line %d; keep one, or run a consumer group for each",
			blocks[1].Key, blocks[0].Key, blocks[0].Line)
	case n != document:
		return nil, errorAt(n.Line, "this looks like a collector's config, but it has no tail_sampling processor")
	}
	return n, nil
}

// checkIndented refuses a setting of the rules that stands beside the key it belongs under, where it would be ignored.
func checkIndented(n *Node, wrapper string) error {
	keys := keysOf(reflect.TypeFor[Rules]())
	for _, f := range n.Fields {
		if key, ok := Closest(f.Key, keys); ok {
			return errorAt(f.Line, "%s stands beside %s; indent it to be inside the tail_sampling block", key, wrapper)
		}
	}
	return nil
}

func (r *Rules) notef(part any, format string, args ...any) {
	r.Notes = append(r.Notes, Note{Line: r.Lines.Of(part), Path: r.Lines.Path(part), Text: fmt.Sprintf(format, args...)})
}
