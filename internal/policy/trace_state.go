package policy

import (
	"bytes"
	"fmt"
	"slices"

	oteltrace "go.opentelemetry.io/otel/trace"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/otlp"
)

// maxMember is the length from which the collector takes a key and value for impossible.
const maxMember = 256

func (c *compiler) traceState(b *api.TraceState) node {
	values := slices.DeleteFunc(slices.Clone(b.Values), func(v string) bool { return v == "" || len(b.Key)+len(v) >= maxMember })
	var members [][]byte
	for _, v := range values {
		members = append(members, []byte(b.Key+"="+v))
	}
	return c.anySpanThat(fmt.Sprintf("tracestate %q in %q", b.Key, values), func(span *otlp.Span) bool {
		raw := span.TraceState()
		// Parsing allocates, so it is only for a likely match.
		if len(raw) == 0 || !slices.ContainsFunc(members, func(m []byte) bool { return bytes.Contains(raw, m) }) {
			return false
		}
		state, err := oteltrace.ParseTraceState(string(raw))
		return err == nil && slices.Contains(values, state.Get(b.Key))
	})
}
