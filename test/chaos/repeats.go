package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tailrace/tailrace/internal/demo/shop"
)

// spanMemory is the least time for which a span's last arrival is known. No replica takes that long to repeat it.
const spanMemory = 10 * time.Minute

// repeatAudit holds each repeat to the faults. A span may arrive again only if its last arrival went
// unacknowledged, or if either came from a replica that a fault kept from committing. It is safe for concurrent use.
type repeatAudit struct {
	mu          sync.Mutex
	last, older map[spanAt]*arrival // last becomes older once it has covered spanMemory
	since       time.Time
	repeated    map[repeat]int // spans
	uncommitted []interruption
}

type spanAt struct {
	backend string
	span    shop.SpanID
}

// An arrival is a request that a backend took.
type arrival struct {
	backend, replica string
	at               time.Time
	acknowledged     bool
}

// A repeat is two requests that have spans in common.
type repeat struct{ first, again *arrival }

type interval struct{ from, to time.Time }

// An interruption is a time in which a fault kept a replica from committing what it sent.
type interruption struct {
	replica *replica
	interval
}

// holds allows for a replica to find out that its partitions have gone. That takes up to a session
// after the fault, or until its next commit if a broker that has started is slow to load the group.
func (i interruption) holds(a *arrival) bool {
	return a.replica == i.replica.name && a.at.After(i.from) &&
		(a.at.Before(i.to.Add(sessionTimeout)) || a.at.Before(i.replica.commitAfter(i.to)))
}

func newRepeatAudit() *repeatAudit { return &repeatAudit{repeated: map[repeat]int{}} }

func (a *repeatAudit) arrived(request *arrival, spans []shop.SpanID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if request.at.Sub(a.since) > spanMemory {
		a.last, a.older, a.since = map[spanAt]*arrival{}, a.last, request.at
	}
	for _, span := range spans {
		key := spanAt{request.backend, span}
		if before := cmp.Or(a.last[key], a.older[key]); before != nil {
			a.repeated[repeat{before, request}]++
		}
		a.last[key] = request
	}
}

// interrupt notes the start of a fault that keeps the replicas from committing. Call the function that it returns when the fault ends.
func (a *repeatAudit) interrupt(replicas ...*replica) (over func()) {
	var interruptions []interruption
	for _, r := range replicas {
		interruptions = append(interruptions, interruption{r, interval{from: r.committedThrough()}})
	}
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		for _, i := range interruptions {
			i.to = time.Now()
			a.uncommitted = append(a.uncommitted, i)
		}
	}
}

const timeOfDay = "15:04:05.000"

// check returns the repeats by cause, and an error if some have none.
func (a *repeatAudit) check() (summary string, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	var unacknowledged, uncommitted, unexplained int
	var examples []error
	for r, spans := range a.repeated {
		switch {
		case !r.first.acknowledged:
			unacknowledged += spans
		case slices.ContainsFunc(a.uncommitted, func(i interruption) bool { return i.holds(r.first) || i.holds(r.again) }):
			uncommitted += spans
		default:
			unexplained += spans
			examples = append(examples, fmt.Errorf("%s acknowledged a request of %s at %s, yet %s sent %d of its spans again at %s",
				r.first.backend, r.first.replica, r.first.at.Format(timeOfDay), r.again.replica, spans, r.again.at.Format(timeOfDay)))
		}
	}
	summary = fmt.Sprintf("repeats: %d after a lost acknowledgement, %d after a kill, freeze or broker outage, %d for no such reason",
		unacknowledged, uncommitted, unexplained)
	return summary, errors.Join(examples[:min(len(examples), 10)]...)
}
