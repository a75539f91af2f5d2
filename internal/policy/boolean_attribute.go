package policy

import (
	"fmt"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/otlp"
)

func (c *compiler) booleanAttribute(b *api.BooleanAttribute) node {
	return c.attribute(&b.Attribute, fmt.Sprintf("%q set to %t", b.Key, b.Value), []otlp.Type{otlp.Bool}, func(k *keyTests, passed bit) {
		if b.Value {
			k.whenTrue = append(k.whenTrue, passed)
		} else {
			k.whenFalse = append(k.whenFalse, passed)
		}
	})
}

func (k *keyTests) foldBool(s Summary, value bool) {
	bits := k.whenFalse
	if value {
		bits = k.whenTrue
	}
	for _, passed := range bits {
		s.set(passed)
	}
}
