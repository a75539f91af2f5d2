package policy

import (
	"fmt"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy/condition"
)

// maxOTTLBytes bounds the time that a document takes to compile.
const maxOTTLBytes = 128 << 10

// ottlCondition is settled by the first span that meets a condition or, if errors propagate, fails one.
type ottlCondition struct {
	anySpan
	failed      bit
	propagate   bool
	span, event []condition.Condition
}

func (c *compiler) ottlCondition(b *api.OTTLCondition) node {
	n := &ottlCondition{propagate: b.ErrorMode == api.Propagate}
	test := fmt.Sprintf("met one of %q", b.Span)
	switch {
	case len(b.Span) == 0:
		test = fmt.Sprintf("an event that met one of %q", b.SpanEvent)
	case len(b.SpanEvent) > 0:
		test += fmt.Sprintf(" or, in an event, of %q", b.SpanEvent)
	}
	if n.propagate {
		test += " before any error"
		n.failed, _ = c.layout.bit("failed: " + test)
	}
	var isNew bool
	n.anySpan, isNew = c.anySpan(test)
	n.span, n.event = c.conditions(condition.Span, b.Span), c.conditions(condition.Event, b.SpanEvent)
	if isNew {
		c.tests.others = append(c.tests.others, n.fold)
	}
	return n
}

func (c *compiler) conditions(in condition.Context, texts []string) []condition.Condition {
	var conditions []condition.Condition
	c.ottlConditions += len(texts)
	for i, text := range texts {
		if c.ottlBytes > maxOTTLBytes {
			break
		}
		if c.ottlBytes += len(text) + 1; c.ottlBytes > maxOTTLBytes {
			c.faults.Failf(&texts[i], "the conditions together pass the limit of %d KiB", maxOTTLBytes>>10)
			break
		}
		if !c.admitPatternsIn(&texts[i]) {
			break
		}
		compiled, err := condition.Compile(in, text)
		if err != nil {
			c.faults.Failf(&texts[i], "%.400s", c.describe("condition", err))
		}
		conditions = append(conditions, compiled)
	}
	return conditions
}

func (n *ottlCondition) hasFailed(s Summary) bool { return n.propagate && s.has(n.failed) }

func (n *ottlCondition) fold(s Summary, scope *otlp.Scope, span *otlp.Span, scratch *scratch) {
	if s.has(n.passed) || n.hasFailed(s) {
		return
	}
	if holds, err := n.test(&scratch.site, scope, span); err != nil {
		s.set(n.failed)
	} else if holds {
		s.set(n.passed)
	}
}

// test returns an error only if errors propagate.
func (n *ottlCondition) test(at *condition.Site, scope *otlp.Scope, span *otlp.Span) (holds bool, err error) {
	at.Scope, at.Span = scope, span
	if holds, err = n.anyHolds(n.span, at); holds || err != nil || len(n.event) == 0 {
		return holds, err
	}
	for at.Event = range span.Events() {
		if holds, err = n.anyHolds(n.event, at); holds || err != nil {
			break
		}
	}
	at.Event = nil // it would pin the record's whole buffer
	return holds, err
}

func (n *ottlCondition) anyHolds(conditions []condition.Condition, at *condition.Site) (bool, error) {
	for _, c := range conditions {
		switch holds, err := c.Holds(at); {
		case err == nil && holds:
			return true, nil
		case err != nil && n.propagate:
			return false, err
		}
	}
	return false, nil
}

func (n *ottlCondition) vote(t *trace, _ uint64) vote {
	return vote{keep: t.has(n.passed), failed: n.hasFailed(t.Summary)}
}

func (n *ottlCondition) explain(e *evidence) string {
	if !n.hasFailed(e.Summary) {
		return n.anySpan.explain(e)
	}
	span := e.setBy[n.failed]
	_, err := n.test(new(condition.Site), span.scope, span.Span)
	return fmt.Sprintf("a condition failed on %s: %.200q", span, err)
}
