package policy

import (
	"fmt"
	"math"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/otlp"
)

type rangeTest struct {
	bounds
	passed bit
}

func (c *compiler) numericAttribute(b *api.NumericAttribute) node {
	within := boundsOf(b.MinValue, b.MaxValue)
	return c.attribute(&b.Attribute, fmt.Sprintf("%q %s", b.Key, within), []otlp.Type{otlp.Int, otlp.Double}, func(k *keyTests, passed bit) {
		k.ranges = append(k.ranges, rangeTest{within, passed})
	})
}

func (k *keyTests) foldNumber(s Summary, value otlp.Typed) {
	for _, test := range k.ranges {
		if value.Type == otlp.Int && test.contains(value.Int()) || value.Type == otlp.Double && test.containsDouble(value.Double()) {
			s.set(test.passed)
		}
	}
}

func (b bounds) containsDouble(f float64) bool {
	return (f >= float64(b.low) || b.low == math.MinInt64 && f < 0) && (f <= float64(b.high) || b.high == math.MaxInt64 && f > 0)
}
