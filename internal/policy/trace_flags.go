package policy

import (
	oteltrace "go.opentelemetry.io/otel/trace"

	"github.com/tailrace/tailrace/internal/otlp"
)

func (c *compiler) traceFlags() node {
	return c.anySpanThat("the sampled flag", func(span *otlp.Span) bool { return oteltrace.TraceFlags(span.Flags).IsSampled() })
}
