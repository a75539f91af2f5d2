// Package memory shares one pool of memory among the windows of all partitions.
//
// When the pool runs short, it takes from its uses in the order of Class. So no
// trace is judged early while any window holds something of a lower class.
package memory

import (
	"sync"
	"sync/atomic"

	"github.com/tailrace/tailrace/internal/window/spancache"
)

// Class is a use of memory. Those with lower numbers are given up first.
type Class int

const (
	// OldVerdicts are those past remember_for.
	OldVerdicts Class = iota
	// Cache is span bytes, which can be read from Kafka again.
	Cache
	// Verdicts are those within remember_for.
	Verdicts
	// OpenTraces can be given up only by judging them before their time.
	OpenTraces
	// Settling is what an acknowledgement or a commit is about to free.
	Settling
	// Fixed cannot be given up.
	Fixed
	classes
)

// Usage is the bytes held in each class.
type Usage [classes]int

// Holder is a window, behind its lock.
type Holder interface {
	Usage() Usage
	// Release gives up about that many bytes of a class, and reports the change to the Pool.
	Release(class Class, bytes int)
}

// Pool is safe for concurrent use.
type Pool struct {
	limit int
	arena *spancache.Arena
	held  [classes]atomic.Int64

	relieving sync.Mutex
}

// NewPool returns a pool of that many bytes, which covers the arena too.
func NewPool(limit int, arena *spancache.Arena) *Pool {
	arena.SetLimit(limit / 8 * 7)
	return &Pool{limit: limit, arena: arena}
}

// Limit is the size of the pool.
func (p *Pool) Limit() int { return p.limit }

// Arena is where the caches keep their bytes.
func (p *Pool) Arena() *spancache.Arena { return p.arena }

// Report changes a holder's part of the total from what it last reported.
func (p *Pool) Report(last *Usage, now Usage) {
	for class := range now {
		if change := now[class] - last[class]; change != 0 {
			p.held[class].Add(int64(change))
		}
	}
	*last = now
}

func (p *Pool) of(class Class) int { return int(p.held[class].Load()) }

// Needed is the bytes that the promises depend on: all but the cache and the old verdicts.
func (p *Pool) Needed() int { return p.of(Verdicts) + p.of(OpenTraces) + p.of(Settling) + p.of(Fixed) }

// Tables is the bytes that are not the cache's.
func (p *Pool) Tables() int { return p.Needed() + p.of(OldVerdicts) }

func (p *Pool) total() int { return p.Tables() + p.of(Cache) }

// Tight reports whether the pool is nearly full, so that Admit has work to do.
func (p *Pool) Tight() bool { return p.total() > p.limit/16*15 }

// Roomy reports whether so much is free that a holder may take more than its Share, and still leave some for the next.
func (p *Pool) Roomy() bool { return p.total() < p.limit/4*3 }

// Ample reports whether the pool would be Roomy if it gave up all that is not Needed.
func (p *Pool) Ample() bool { return p.Needed() < p.limit/4*3 }

// Share is an equal part, for each of some holders, of what the pool keeps when it makes room.
func (p *Pool) Share(holders int) int { return p.limit / 8 * 7 / max(holders, 1) }

// Room is the bytes that one holder may take between two reports.
func (p *Pool) Room() int { return max(0, p.limit-p.total()) / 2 }

// Full reports whether the pool is over its limit.
func (p *Pool) Full() bool { return p.total() > p.limit }

// Admit makes room if the pool is tight, and reports whether reading may go on.
// The caller must not hold the lock of any holder.
func (p *Pool) Admit(holders func() []Holder) bool {
	// The cache may displace old verdicts and nothing else, and its idle chunks stay resident only while there is room.
	defer func() { p.arena.SetLimit(min(p.limit/8*7-p.Needed(), p.limit-p.Tables())) }()
	if !p.Tight() {
		return true
	}
	p.relieving.Lock()
	defer p.relieving.Unlock()
	if !p.Tight() {
		return true
	}
	all := holders()
	for _, class := range []Class{OldVerdicts, Cache, Verdicts} {
		p.takeEvenly(all, class)
	}
	switch excess := p.total() - p.limit; {
	case excess <= 0:
		return true
	case p.of(Settling) >= excess:
		return false
	case p.of(OpenTraces) < p.limit/4:
		// The weight is an earlier owner's verdicts, which are freed as we read past their records.
		return true
	}
	p.takeFromLargest(all)
	return false
}

// takeEvenly has each holder give up the same share of a class, until an eighth of the pool is free.
func (p *Pool) takeEvenly(holders []Holder, class Class) {
	held := p.of(class)
	if held <= 0 {
		return
	}
	share := float64(p.total()-p.limit/8*7) / float64(held)
	for _, h := range holders {
		if own := h.Usage()[class]; own > 0 && p.total() > p.limit/8*7 {
			h.Release(class, int(share*float64(own))+1)
		}
	}
}

// takeFromLargest is the last resort. It falls on the partition that has caused most of the shortage.
func (p *Pool) takeFromLargest(holders []Holder) {
	var largest Holder
	most := 0
	for _, h := range holders {
		if own := h.Usage()[OpenTraces]; own > most {
			largest, most = h, own
		}
	}
	if largest != nil {
		largest.Release(OpenTraces, min(most/2, p.limit/8))
	}
}
