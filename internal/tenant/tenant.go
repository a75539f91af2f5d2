// Package tenant says who a span belongs to. Routing, metrics and the tools all ask here, so that they agree.
package tenant

import (
	"cmp"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/otlp"
)

// Resolver applies the config's tenant block.
type Resolver api.Tenant

// notAName is malformed as a name, since it is not ASCII.
const notAName = "«an array or a map»"

// ReadsResource reports whether the tenant of a record's spans depends on their resources.
func (r Resolver) ReadsResource(hasHeader bool) bool { return !hasHeader && r.Attribute != "" }

// AppendNamed appends the tenant that spans name, by their record's header or else by their resource.
// The name may be malformed. It is empty if they name none.
func (r Resolver) AppendNamed(dst, header []byte, resource otlp.Attributes) []byte {
	if !r.ReadsResource(len(header) > 0) {
		return append(dst, header...)
	}
	value, _ := resource.Get(r.Attribute)
	typed := value.Read()
	if typed.Type == otlp.Array || typed.Type == otlp.Map {
		// As text it would be the name of its type, under which different tenants would be mixed.
		return append(dst, notAName...)
	}
	return typed.AppendText(dst)
}

// Of is the tenant of the spans that have a record header and a resource. It is empty if they have none.
func (r Resolver) Of(header []byte, resource otlp.Attributes) string {
	return r.Owner(string(r.AppendNamed(nil, header, resource)))
}

// Owner is the tenant of spans that name the given one. It is empty if they have none.
func (r Resolver) Owner(named string) string { return cmp.Or(named, r.Default) }
