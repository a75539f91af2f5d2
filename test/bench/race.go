package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

// backlog has each contender in turn work off the same full topic.
func (s *stage) backlog(ctx context.Context) error {
	if err := s.writeBacklog(ctx); err != nil {
		return err
	}
	sampler, err := s.startSampler(ctx, "sampler", 0)
	if err != nil {
		return err
	}
	began := time.Now()
	if err := sampler.setRules(s.rules(s.window)); err != nil {
		return err
	}
	ours, err := s.finishSampler(ctx, sampler)
	if err != nil {
		return err
	}
	sampler.Kill()
	if *profiles != "" {
		if err := s.profileBacklog(ctx, time.Since(began)); err != nil {
			return err
		}
	}
	if !s.withCollector() {
		s.report.race(s.name, s.corpus.total(), arrivals(sampler.backend.Ledger), ours, nil)
		return nil
	}
	collector, err := s.startCollector(ctx, 0)
	if err != nil {
		return err
	}
	theirs, err := s.finishCollector(ctx, collector)
	if err != nil {
		return err
	}
	return s.compare(sampler.backend.Ledger, collector.backend.Ledger, ours, theirs)
}

// profileBacklog runs the sampler once more, now that we know how long a profile must be.
func (s *stage) profileBacklog(ctx context.Context, length time.Duration) error {
	sampler, err := s.startSampler(ctx, "profiled", 0)
	if err != nil {
		return err
	}
	defer sampler.Kill()
	saved := s.profile(ctx, sampler, length)
	return errors.Join(sampler.setRules(s.rules(s.window)), saved())
}

// startBoth starts the contenders side by side, each on a core of its own. The collector may be nil.
func (s *stage) startBoth(ctx context.Context) (sampler, collector *contender, err error) {
	if s.withCollector() {
		if collector, err = s.startCollector(ctx, 0); err != nil {
			return nil, nil, err
		}
	}
	if sampler, err = s.startSampler(ctx, "sampler", 1); err != nil {
		return nil, nil, err
	}
	return sampler, collector, errors.Join(sampler.setRules(s.rules(s.window)), sampler.Await(ctx, servers.Answers(sampler.url+"/readyz")))
}

// live feeds both at once, in real time.
func (s *stage) live(ctx context.Context) error {
	sampler, collector, err := s.startBoth(ctx)
	if err != nil {
		return err
	}
	saved := s.profile(ctx, sampler, s.corpus.duration(s.corpus.total())+s.window/2)
	if err := s.write(ctx, time.Now()); err != nil {
		return err
	}
	var ours, theirs cost
	var both errgroup.Group
	both.Go(func() (err error) {
		ours, err = s.finishSampler(ctx, sampler)
		return err
	})
	if collector != nil {
		theirs, err = s.finishCollector(ctx, collector)
	}
	if err := errors.Join(err, both.Wait(), saved()); err != nil {
		return err
	}
	if collector == nil {
		s.report.race(s.name, s.corpus.total(), arrivals(sampler.backend.Ledger), ours, nil)
		return nil
	}
	return s.compare(sampler.backend.Ledger, collector.backend.Ledger, ours, theirs)
}

// finishSampler waits until everything is committed, and so settled, and checks the sampler's metrics against what was written and received.
func (s *stage) finishSampler(ctx context.Context, c *contender) (cost, error) {
	repartitions := s.whole && !s.endToEnd && s.partitions > 1 // after it has read enough to know, which it then reads again
	err := s.awaitCommits(ctx, c, topic, c.group)
	if byTrace := c.group + ".by-trace"; err == nil && repartitions {
		err = s.awaitCommits(ctx, c, byTrace, byTrace)
	}
	if err != nil {
		return cost{}, err
	}
	if s.links { // the traces that the last ones link to hold no commit back until their wishes are read
		loop.Sleep(ctx, s.window+2*time.Second)
	}
	spent, errSpent := c.spent()
	metrics, errMetrics := servers.Scrape(ctx, c.url)
	read, sent := int(metrics.Sum("tailrace_spans_read_total")), int(metrics.Sum("tailrace_spans_settled_total", "outcome=sent"))
	early, errEarly := metrics.Value("tailrace_exceptions_total", "kind=early_decision")
	switch received := arrivals(c.backend.Ledger); {
	case errSpent != nil || errMetrics != nil:
		err = errors.Join(errSpent, errMetrics)
	case errEarly != nil:
		err = errEarly
	case read < s.corpus.total() || read > s.corpus.total() && !repartitions || sent != received:
		err = fmt.Errorf("the sampler read %d of %d spans and sent %d, of which %d arrived", read, s.corpus.total(), sent, received)
	case early > 0:
		err = errors.New("the sampler decided traces early, for want of memory")
	case spent.peak > uint64(s.memoryMiB)<<20:
		err = fmt.Errorf("the sampler reached %d MiB, over its limit of %d", spent.peak>>20, s.memoryMiB)
	case c.unwanted.Load() > 0:
		err = fmt.Errorf("the case did not measure what it is meant to: %d requests lack their tenant or their edits", c.unwanted.Load())
	case s.shows != nil && metrics.Sum(s.shows[0], s.shows[1:]...) == 0:
		err = fmt.Errorf("the case did not measure what it is meant to, perhaps because the scale is too small: %v is zero", s.shows)
	}
	return spent, err
}

// finishCollector cannot go by the commit alone, which comes as soon as a record is in memory.
func (s *stage) finishCollector(ctx context.Context, c *contender) (cost, error) {
	if err := s.awaitCommits(ctx, c, topic, c.group); err != nil {
		return cost{}, err
	}
	return s.awaitLastWindow(ctx, c)
}

// awaitLastWindow waits out the window of a collector that has all the spans, and then for its backend to fall silent.
func (s *stage) awaitLastWindow(ctx context.Context, c *contender) (cost, error) {
	const tick, silence = time.Second, 400 * time.Millisecond // how often it decides, and twice how long it batches
	loop.Sleep(ctx, s.window+s.theirWindow+tick)
	for before := -1; before != arrivals(c.backend.Ledger) && ctx.Err() == nil; loop.Sleep(ctx, silence) {
		before = arrivals(c.backend.Ledger)
	}
	spent, err := c.spent()
	return spent, errors.Join(err, ctx.Err())
}

// compare reports a race only if both delivered the same spans, each as often.
func (s *stage) compare(ourSpans, theirSpans *fakes.Ledger, ours, theirs cost) error {
	var kept []shop.Trace
	for id, receipt := range theirSpans.Receipts() {
		kept = append(kept, shop.Trace{ID: id, SpanIDs: slices.Collect(maps.Keys(receipt.Spans))})
	}
	if audit := ourSpans.Audit(kept); audit.Lost+audit.Stray > 0 || audit.Repeated != theirSpans.Totals().Repeats {
		return fmt.Errorf("taking the collector's %d spans as right, the sampler has %v", arrivals(theirSpans), audit)
	}
	s.report.race(s.name, s.corpus.total(), arrivals(ourSpans), ours, &theirs)
	return nil
}

func arrivals(l *fakes.Ledger) int {
	totals := l.Totals()
	return totals.Spans + totals.Repeats
}
