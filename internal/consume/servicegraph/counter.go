package servicegraph

import (
	"cmp"
	"slices"
	"time"

	"github.com/tailrace/tailrace/internal/consume/series"
	"github.com/tailrace/tailrace/internal/otlp"
)

// counter pairs and counts for one goroutine at a time. It has the large buffers, so that hundreds of partitions can share a few.
type counter struct {
	graph     *Graph
	describer describer
	batch     *series.Batch
	unpaired  int

	// Of the trace being settled.
	ends     *dictionary
	trace    otlp.TraceID
	exemplar otlp.TraceID // the same, or zero if it may not be one
	waiting  []half       // those that need another half of the trace

	values series.Values // scratch
}

// side is what is known of one end of a request.
type side struct {
	node     node
	duration time.Duration
	failed   bool
	exemplar otlp.TraceID // zero for none
}

func newCounter(g *Graph) *counter {
	return &counter{graph: g, describer: newDescriber(g), batch: g.table.NewBatch()}
}

func (c *counter) flush() {
	const usualHalves = 4096
	c.batch.Flush()
	if c.unpaired > 0 {
		c.graph.unpaired.Add(float64(c.unpaired))
	}
	c.unpaired, c.ends = 0, nil
	clear(c.describer.found) // they would pin the fetch
	if cap(c.waiting) > usualHalves {
		c.waiting = nil
	}
}

// begin starts on a settled trace. Its halves follow with add, and then pair ends it.
func (c *counter) begin(ends *dictionary, trace otlp.TraceID, delivered bool) {
	c.ends, c.trace, c.exemplar, c.waiting = ends, trace, otlp.TraceID{}, c.waiting[:0]
	if delivered && c.graph.cfg.Exemplars.Enabled {
		c.exemplar = trace
	}
}

func (c *counter) sideOf(h *half) side {
	return side{c.ends.ends(h.ends).near, h.duration(), h.failed(), c.exemplar}
}

// add counts a half that needs no other of its trace, and keeps the rest for pair.
func (c *counter) add(h *half) {
	messages := c.graph.messages
	switch h.role() {
	case databaseClient:
		caller := c.sideOf(h)
		called := caller
		called.node = c.ends.ends(h.ends).far
		c.count(database, caller, called)
	case rootServer:
		if c.graph.hasVirtualNodes() {
			c.count(virtualClient, side{node: c.graph.user}, c.sideOf(h))
		}
	case linkedConsumer:
		messages.consume(h.id, c.sideOf(h), c)
	case producer:
		messages.produce(messages.idOf(c.trace, h.id), c.sideOf(h), c)
		c.waiting = append(c.waiting, *h)
	case client, server, consumer:
		c.waiting = append(c.waiting, *h)
	}
}

// pair counts the requests among the waiting halves.
func (c *counter) pair() {
	slices.SortFunc(c.waiting, func(a, b half) int {
		if a.id != b.id {
			return cmp.Compare(a.id, b.id)
		}
		return int(a.role()) - int(b.role())
	})
	for rest := c.waiting; len(rest) > 0; {
		callers, all := 0, 0
		for ; all < len(rest) && rest[all].id == rest[0].id; all++ {
			if rest[all].role().isCaller() {
				callers++
			}
		}
		c.match(rest[:callers], rest[callers:all])
		rest = rest[all:]
	}
}

// match takes halves that share an ID. Each called span makes one request, since a message can have
// many consumers. There are several callers only if one span was written several times.
func (c *counter) match(callers, called []half) {
	if len(callers) == 0 {
		c.unpaired += len(called)
		return
	}
	caller := &callers[0]
	for i := range called {
		how := direct
		if caller.role() == producer || called[i].role() == consumer {
			how = messaging
		}
		c.count(how, c.sideOf(caller), c.sideOf(&called[i]))
	}
	if len(called) == 0 && caller.role() == client && c.graph.hasVirtualNodes() {
		for range callers {
			c.count(virtualServer, c.sideOf(caller), side{node: cmp.Or(c.ends.ends(caller.ends).far, c.graph.unknown)})
		}
	}
}

// count adds one request.
func (c *counter) count(how connection, caller, called side) {
	c.values = append(append(c.values[:0], caller.node...), called.node...)
	key := series.Key{Class: c.graph.classOf(how, caller.failed || called.failed), Values: c.values}
	c.batch.Count(key, 1, caller.duration, called.duration)
	if !caller.exemplar.IsZero() {
		c.batch.Exemplify(key, clientSide, series.Exemplar{Trace: caller.exemplar, Duration: caller.duration})
	}
	if !called.exemplar.IsZero() {
		c.batch.Exemplify(key, serverSide, series.Exemplar{Trace: called.exemplar, Duration: called.duration})
	}
}
