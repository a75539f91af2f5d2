package export

import (
	"fmt"
	"slices"
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/export/transport"
)

// A trace becomes a dead letter after it has failed alone this often while other
// requests succeeded. It takes more if the backend does not blame the spans,
// since one that fails requests at random must not look as if it did.
const (
	strikesIfBlamed = 3
	strikes         = 8
)

// A change is what an answer did to its destination's state.
type change int

const (
	unchanged change = iota
	backingOff
	recovered
)

// conclude acts on the answer to a request. Like all in this file, it needs Exporter.mu.
func (b *backend) conclude(sent *batch, a transport.Answer, now time.Time) change {
	q, size, alone, load := sent.queue, sizeOf(sent.items), len(sent.items) == 1, sent.queue.loadBytes
	spans := 0
	for _, it := range sent.items {
		spans += it.spans
		it.sending = false
		it.trace.reusable = it.trace.reusable && a.Class == transport.Accepted
	}
	stuck := !b.hasFreeSlot() && b.accepted < sent.number && len(b.queues) > 1
	b.freeSlot(sent)
	sent.items = slices.DeleteFunc(sent.items, func(it *item) bool { return it.ended })

	// A tenant that hangs is at fault by itself, until all the backend's slots hang.
	backendFailed := a.Class != transport.Accepted && !a.Reached || a.Class == transport.TimedOut && stuck
	result := unchanged
	if !backendFailed && a.Class != transport.TimedOut && b.breaker.succeed(now) {
		result = recovered
	}
	switch a.Class {
	case transport.Accepted:
		q.size.accept(size)
		q.load.accept(size, load, now.Sub(sent.started), len(b.queues) > 1 || len(b.e.backends) > 1)
		if q.breaker.succeed(now) {
			result = recovered
		}
		q.accept(sent, a, spans, now)
		return result
	case transport.TooLarge:
		q.size.refuse(size, now)
		q.shrink(sent, a, alone, now)
		return result
	case transport.TimedOut:
		q.load.timeOut(load, sent.started, now)
	case transport.Retryable, transport.Failed:
		// grpc-java, for one, gives no reason when a compressed request is over its limit.
		if a.MayMeanSize && alone && sent.failures > 0 && size > max(joinBytes, q.size.worked) {
			q.size.refuse(size, now)
		}
	}
	return q.fail(sent, a, alone, backendFailed, now)
}

// accept settles a batch. OTLP forbids sending a request again after a partial
// success, and does not say which spans were rejected, so all become dead letters.
func (q *queue) accept(sent *batch, a transport.Answer, spans int, now time.Time) {
	if a.Rejected < int64(spans) {
		q.accepted, q.b.accepted = max(q.accepted, sent.number), max(q.b.accepted, sent.number)
	}
	var reason string
	if a.Rejected > 0 {
		reason = fmt.Sprintf("the backend rejected %d of the %d spans in the request that held these: %s", a.Rejected, spans, a.Message)
	} else {
		q.b.meters.spans.Add(float64(spans))
	}
	for _, it := range sent.items {
		if reason != "" {
			it.refuse(reason)
		}
		q.advance(it, now)
	}
}

// advance queues an item's next piece, if it has one.
func (q *queue) advance(it *item, now time.Time) {
	if it.advance() {
		q.retryNow([]*item{it}, 0, now)
	}
}

// retryNow queues items again, unless their destination has meanwhile begun a backoff.
func (q *queue) retryNow(items []*item, failures int, now time.Time) {
	resting := q.down() && now.Before(later(q.breaker.retryAt, q.b.breaker.retryAt))
	if items = giveBack(items, func(it *item) bool { return resting || it.withdrawn() }); len(items) > 0 {
		q.retry(items, failures, now)
	}
}

// shrink deals with a request that was too large. The size limit sees to it that the next is smaller.
func (q *queue) shrink(sent *batch, a transport.Answer, alone bool, now time.Time) {
	if alone && len(sent.items) == 1 && sent.items[0].indivisible {
		sent.items[0].refuse("refused by the backend: " + a.String())
		q.advance(sent.items[0], now)
	} else {
		q.retryNow(sent.items, sent.failures, now)
	}
}

// fail decides whether a failure is about the data or about the destination, and acts on that.
func (q *queue) fail(sent *batch, a transport.Answer, alone, backendFailed bool, now time.Time) change {
	b := q.b
	// Only a request that began after a failure shows that the destination was well at the time.
	othersSucceed := len(sent.items) > 0 && a.Reached
	for _, it := range sent.items {
		if it.failedAt == 0 {
			it.failedAt = b.requests
		}
		if it.failingSince.IsZero() {
			it.failingSince = sent.started
		}
		othersSucceed = othersSucceed && q.latestSuccess(a) > it.failedAt
	}
	for _, it := range sent.items {
		it.suspect = it.suspect || alone && a.Reached || a.Class == transport.TimedOut && q.accepted > sent.number
	}
	aboutData := a.Class == transport.Failed && !a.Unauthenticated && othersSucceed && (!q.down() || q.accepted == 0)

	result := unchanged
	if backendFailed && b.backOff(sent, a, now) {
		result = backingOff
	}
	// A later request that succeeded says more than this one, except about a delay.
	if a.Reached && !aboutData && (q.accepted < sent.number || a.Delay > 0 || q.breaker.down) &&
		q.breaker.fail(sent.started, now, max(a.Delay, 0), b.config.RetryOnFailure) {
		result = backingOff
		q.remove(all)
	}
	if aboutData && alone && q.strike(sent.items[0], a, now) {
		q.advance(sent.items[0], now)
		return result
	}

	patience, due := hiccup, now.Add(pause(sent.failures, b.config.RetryOnFailure.InitialInterval))
	if aboutData {
		patience = max(hiccup, time.Duration(b.config.Timeout))
		if !alone {
			due = now
		}
	}
	items := giveBack(sent.items, func(it *item) bool {
		return q.down() && !aboutData || it.withdrawn() || now.Sub(it.failingSince) > patience
	})
	// A request that keeps failing may hold a bad trace, or be more than a rate limit ever allows.
	// Halving it in an outage would multiply the requests, so a few single traces go first to tell.
	const fewRetries = 8
	if len(items) > 1 && a.Reached && (a.Class == transport.Failed || sent.failures > 0) && (othersSucceed || len(q.retries) < fewRetries) {
		n := 1
		if othersSucceed {
			n = len(items) / 2
		}
		q.retry(items[:n], sent.failures+1, due)
		items = items[n:]
	}
	if len(items) > 0 {
		q.retry(items, sent.failures+1, due)
	}
	return result
}

// latestSuccess is the number of the latest request to show that the destination works.
// Other tenants' requests show nothing, since a login or a quota may be one tenant's.
// But a tenant that is only ever called invalid is bad data itself.
func (q *queue) latestSuccess(a transport.Answer) uint64 {
	if q.accepted == 0 && a.BlamesData {
		return q.b.accepted
	}
	return q.accepted
}

// strike counts a failure against an item, and reports whether that made its piece a dead letter.
// None is made while other traces fail too, since an outage may be starting.
func (q *queue) strike(it *item, a transport.Answer, now time.Time) bool {
	it.strikes++
	if it.strikes < strikesIfBlamed || it.strikes < strikes && !a.BlamesData || q.accepted > 0 && !q.breaker.failingSince.IsZero() {
		return false
	}
	it.refuse("refused by the backend: " + a.String())
	q.breaker.succeed(now) // only a tenant that never worked can be down here, and its traces are not held
	return true
}

// backOff counts a failure against the whole backend, and reports whether a backoff begins.
func (b *backend) backOff(sent *batch, a transport.Answer, now time.Time) bool {
	if !b.breaker.fail(sent.started, now, max(a.Delay, 0), b.config.RetryOnFailure) {
		return false
	}
	for _, q := range b.active {
		q.remove(all)
	}
	if until := b.breaker.retryAt; !a.Reached {
		b.e.work.Go(func() { // a new connection ends the backoff early
			b.client.Pause(b.e.ctx, until.Sub(now), a)
			b.e.mu.Lock()
			defer b.e.mu.Unlock()
			if b.breaker.retryAt.Equal(until) {
				b.breaker.retryAt = later(b.breaker.askedUntil, time.Now())
			}
		})
	}
	return true
}

// pause is the wait before a batch is retried in memory.
func pause(failures int, atMost api.Duration) time.Duration {
	const first = 40 * time.Millisecond
	return jitter(min(first<<min(failures, 3), time.Duration(atMost)))
}
