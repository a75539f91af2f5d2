package topicscan

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/tailrace/tailrace/internal/consume/spanlog"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/otlp"
)

// Where selects the spans that have an attribute, or whose resource has it. The value is compared as text, so 42 matches the number too.
type Where struct{ Key, Value string }

// ParseWhere reads key=value.
func ParseWhere(text string) (Where, error) {
	key, value, ok := strings.Cut(text, "=")
	if key = strings.TrimSpace(key); !ok || key == "" {
		return Where{}, errors.New("expected key=value, such as customer.id=42")
	}
	if strings.TrimRight(key, "<>!") != key || strings.HasPrefix(value, "=") {
		return Where{}, errors.New("only a single = compares an attribute, as in customer.id=42")
	}
	return Where{key, strings.TrimSpace(value)}, nil
}

// First returns a fragment's first span that is selected, or nil.
func (w Where) First(f *otlp.Fragment) (*otlp.Scope, *otlp.Span) {
	has := func(attributes otlp.Attributes) bool {
		value, ok := attributes.Get(w.Key)
		return ok && string(value.Read().AppendText(nil)) == w.Value
	}
	for scope, span := range f.Spans() {
		if has(span.Attributes()) || has(scope.ResourceAttributes()) {
			return scope, span
		}
	}
	return nil, nil
}

// Search reads a range of the input through, and visits each part that has a selected span, until visit returns false. Visits do not overlap.
func (c *Cluster) Search(ctx context.Context, where Where, within Range, visit func(otlp.TraceID, Part) bool) error {
	in, err := c.Input(ctx)
	if err != nil {
		return err
	}
	sections, err := c.Sections(ctx, in.Partitions, within)
	if err != nil {
		return err
	}
	var wanted func(*kafka.Record) bool
	if key := []byte(where.Key); kafka.EncodingOf(c.Config) == otlp.Protobuf { // JSON may escape the key
		wanted = func(r *kafka.Record) bool { return bytes.Contains(r.Value, key) }
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var mu sync.Mutex
	more := true
	c.Progress.Begin("Searching "+in.String(), Records(sections))
	err = Each(ctx, divide(sections), func(ctx context.Context, s Section) error {
		return c.walkSpans(ctx, s, wanted, func(r *spanlog.Record) {
			for i := range r.Fragments {
				f := &r.Fragments[i]
				if _, span := where.First(f); span == nil || f.ID.IsZero() {
					continue
				}
				mu.Lock()
				if more && !visit(f.ID, c.partOf(s.Partition, r, f)) {
					more = false
					stop()
				}
				mu.Unlock()
			}
		})
	})
	if !more {
		return nil
	}
	return err
}
