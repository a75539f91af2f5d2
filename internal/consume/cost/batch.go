package cost

import (
	"hash/maphash"
	"unique"

	"github.com/tailrace/tailrace/internal/otlp"
)

const serviceKey = "service.name"

// The cache has sets of a few entries each. A resource's size and its source choose the set.
const sets, ways = 128, 8

// Batch counts for one goroutine. It has a cache from resources to their series, since reading a resource
// costs several times what all the rest does. Once warm it allocates nothing. A nil Batch counts nothing.
type Batch struct {
	table      *table
	generation uint64 // of the table, when the cache was last empty
	seed       maphash.Seed

	// The source of the spans being counted.
	header                []byte
	route                 unique.Handle[route]
	headerHash, routeHash uint32

	cache   [sets]set
	counted []*entry // those that have counts
	misses  uint32
}

// route is what sends spans, and where to. It is the zero value for spans that are read.
type route struct{ policy, backend string }

type set struct {
	tags    [ways]uint32 // the source's hash plus the resource's size
	entries [ways]*entry
}

// entry counts the spans of one source whose resources have one signature.
type entry struct {
	signature    otlp.Signature
	spans, bytes uint64
	header       []byte
	route        unique.Handle[route]
	series       *series
}

func (b *Batch) setHeader(header []byte) {
	b.header, b.headerHash = header, 0
	if len(header) > 0 {
		b.headerHash = uint32(maphash.Bytes(b.seed, header))
	}
}

func (b *Batch) setRoute(r route) {
	if b.route.Value() != r {
		b.route, b.routeHash = unique.Make(r), uint32(maphash.Comparable(b.seed, r))
	}
}

func (b *Batch) count(resource otlp.Attributes, p otlp.Portion) {
	e := b.find(resource)
	if e.bytes == 0 {
		b.counted = append(b.counted, e)
	}
	e.spans += uint64(p.Spans)
	e.bytes += uint64(p.Size)
}

func (b *Batch) find(resource otlp.Attributes) *entry {
	tag := b.headerHash + b.routeHash + uint32(resource.Size())
	s := &b.cache[tag%sets]
	for i, e := range &s.entries {
		if e == nil {
			return b.fill(s, i, tag, resource)
		}
		if s.tags[i] == tag && e.signature.Matches(resource) && string(e.header) == string(b.header) && e.route == b.route {
			return e
		}
	}
	b.misses++
	return b.fill(s, int(b.misses%ways), tag, resource)
}

// fill gives one of a set's places to a resource.
func (b *Batch) fill(s *set, way int, tag uint32, resource otlp.Attributes) *entry {
	if s.entries[way] == nil {
		s.entries[way] = new(entry)
	}
	e, tenants := s.entries[way], b.table.tenants
	if e.bytes > 0 {
		b.flush()
	}
	if tenants.ReadsResource(len(b.header) > 0) {
		e.signature.Sign(resource, serviceKey, tenants.Attribute)
	} else {
		e.signature.Sign(resource, serviceKey)
	}
	service, _ := resource.Get(serviceKey)
	s.tags[way], e.header, e.route = tag, append(e.header[:0], b.header...), b.route
	e.series = b.table.seriesOf(key{
		service: label(string(service.Read().AppendText(nil))),
		tenant:  label(tenants.Of(b.header, resource)),
		route:   b.route.Value(),
	})
	return e
}

func (b *Batch) flush() {
	for _, e := range b.counted {
		e.series.spans.Add(e.spans)
		e.series.bytes.Add(e.bytes)
		e.spans, e.bytes = 0, 0
	}
	b.counted = b.counted[:0]
}

// Release ends the batch's life.
func (b *Batch) Release() {
	if b != nil {
		b.flush()
		b.header = nil // it would pin the fetch
		b.table.batches.Put(b)
	}
}
