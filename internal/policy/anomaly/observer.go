package anomaly

import (
	"encoding/binary"
	"slices"
	"time"
	"unsafe"

	"github.com/cespare/xxhash/v2"

	"github.com/tailrace/tailrace/internal/otlp"
)

// Observer folds spans into profiles. It measures them against a model without a lock, and
// teaches them to the model in batches. It is not safe for concurrent use.
type Observer struct {
	model   *Model
	profile *Profile // nil outside Begin and End
	learns  bool

	// A family is spans in a row that have one resource. A span's children are looked for only there.
	resource *otlp.Envelope
	service  uint64 // the hash of its name
	members  int
	ids      [mostMembers]uint64
	family   [mostMembers]member

	fragment uint32 // counts them, so that counts need no clearing
	counts   [128]count
	services [64]struct{ resource, service uint64 }

	queued  int
	pending [128]call // for the model
}

const mostMembers = 64

// member is a span of the family.
type member struct {
	parent           uint64
	took, inChildren uint64 // microseconds
	operation        uint32
	second           uint32 // of its start, since the Unix epoch
}

// count is one operation's calls in the trace of a fragment.
type count struct {
	operation, fragment uint32
	calls               uint16
	suspect             [measures]bool // one of them is
}

// call is a span as the model learns it.
type call struct {
	operation, second uint32
	levels            levels
	firstInTrace      bool
	firstSuspect      [measures]bool // of the operation's calls in the fragment
}

// ObserverSize is the bytes that an Observer takes.
const ObserverSize = int(unsafe.Sizeof(Observer{}))

// Begin announces spans of one trace, which Add then takes until End. The model learns them too if learn is set.
func (o *Observer) Begin(m *Model, p *Profile, learn bool) {
	if m != o.model {
		o.Flush()
	}
	o.model, o.profile, o.learns = m, p, learn
	o.fragment++
}

// Add takes a span.
func (o *Observer) Add(scope *otlp.Scope, span *otlp.Span) {
	if scope.Resource != o.resource || o.members == mostMembers {
		o.endFamily()
		o.resource, o.service = scope.Resource, o.serviceOf(scope)
	}
	id, parent := span.ID(), span.ParentID()
	o.ids[o.members] = binary.LittleEndian.Uint64(id[:])
	o.family[o.members] = member{
		parent: binary.LittleEndian.Uint64(parent[:]), took: span.Elapsed() / uint64(time.Microsecond),
		operation: operationOf(o.service, span), second: uint32(span.Start / uint64(time.Second)),
	}
	o.members++
}

// End completes the profile. Without a Begin before it, it does nothing.
func (o *Observer) End() {
	o.endFamily()
	o.profile, o.resource = nil, nil
}

func (o *Observer) endFamily() {
	family, ids := o.family[:o.members], o.ids[:o.members]
	for i := range family {
		if at := slices.Index(ids, family[i].parent); at >= 0 && family[i].parent != 0 {
			family[at].inChildren += family[i].took
		}
	}
	for i := range family {
		o.observe(&family[i])
	}
	o.members = 0
}

func (o *Observer) observe(span *member) {
	p, key := o.profile, span.operation
	_, published := o.model.operations.head(key)
	known := baseline(published)
	if known != unknown {
		p.addToSet(key)
	} else {
		// Names that hold IDs would make every set new, so a service's unknown operations count as one.
		p.addToSet(keyOf(o.service))
	}

	n := &o.counts[key>>8%uint32(len(o.counts))]
	if n.operation != key || n.fragment != o.fragment {
		*n = count{operation: key, fragment: o.fragment, calls: p.calls(key)}
	}
	n.calls = min(n.calls, mostCalls-1) + 1
	p.tally(key, n.calls, o.fragment)

	c := call{operation: key, second: span.second, firstInTrace: n.calls == 1, levels: levels{
		slowness: levelOf(span.took + padding[slowness]),
		ownTime:  levelOf(span.took - min(span.inChildren, span.took) + padding[ownTime]),
		repeats:  levelOf(uint64(n.calls) + padding[repeats]),
	}}
	for measure, got := range c.levels {
		// A span with no children here may have them in another fragment, so its own time is not known.
		if known <= recurring || int(got) < int(known.usual(measure))+suspectMargin || measure == ownTime && span.inChildren == 0 {
			continue
		}
		p.offerSuspect(measure, suspectCall{key, minuteOf(c.second), got, known.usual(measure)})
		c.firstSuspect[measure], n.suspect[measure] = !n.suspect[measure], true
	}
	if !o.learns {
		return
	}
	if o.queued == len(o.pending) {
		o.Flush()
	}
	o.pending[o.queued] = c
	o.queued++
}

// Flush teaches the model the spans that it has yet to learn.
func (o *Observer) Flush() {
	if o.queued > 0 {
		o.model.learn(o.pending[:o.queued])
		o.queued = 0
	}
}

// serviceOf remembers some resources, since hashing one costs less than looking for its service's name.
func (o *Observer) serviceOf(scope *otlp.Scope) uint64 {
	hash := scope.Resource.Hash()
	known := &o.services[hash%uint64(len(o.services))]
	if known.resource != hash {
		known.resource, known.service = hash, xxhash.Sum64(serviceName(scope))
	}
	return known.service
}

func serviceName(scope *otlp.Scope) []byte {
	value, _ := scope.ResourceAttributes().Get("service.name")
	return value.Read().Bytes()
}

// operationOf is the key of a span's operation. Snapshots and verdicts store it, so it must not change.
func operationOf(service uint64, span *otlp.Span) uint32 {
	return keyOf(mix(service + uint64(span.Kind()) ^ xxhash.Sum64(span.Name())))
}
