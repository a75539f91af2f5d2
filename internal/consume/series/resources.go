package series

import "github.com/tailrace/tailrace/internal/otlp"

// Resources finds the values that resources have for some attributes. It reads a resource only if
// that is not in its cache, since a pod repeats its own in every record. It is not safe for concurrent use.
type Resources struct {
	keys  []string
	found []otlp.Value   // scratch
	cache [1024]resource // in pairs, which the hash chooses
}

type resource struct {
	hash   uint64
	values Values // empty in an unused slot
}

// NewResources looks for service.name, and then for the given keys.
func NewResources(keys []string) *Resources {
	keys = append([]string{"service.name"}, keys...)
	return &Resources{keys: keys, found: make([]otlp.Value, len(keys))}
}

// Of returns the service of a scope's resource, and its value for each key. They are valid until the next call.
func (r *Resources) Of(scope *otlp.Scope) (service, others Values) {
	hash := scope.Resource.Hash()
	pair := r.cache[hash%uint64(len(r.cache))&^1:][:2]
	for i := range pair {
		if pair[i].hash == hash && len(pair[i].values) > 0 {
			return pair[i].values.Cut()
		}
	}
	values := pair[1].values[:0]
	scope.ResourceAttributes().Find(r.keys, r.found)
	for _, value := range r.found {
		values = values.WithAttribute(value)
	}
	clear(r.found) // they would pin the fetch
	pair[0], pair[1] = resource{hash, values}, pair[0]
	return values.Cut()
}
