package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/window"
)

// cores drives the sampler's windows in this process, a goroutine for each
// partition. With no broker or backend, nothing else competes for the cores.
func (s *stage) cores(context.Context) error {
	rules, err := policy.Load([]byte("{" + s.rules(s.window) + "}"))
	if err != nil {
		return err
	}
	logs, hash := make([][]*kgo.Record, s.partitions), kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	for record := range s.corpus.records(time.Now()) {
		i := hash.Partition(record, len(logs))
		logs[i] = append(logs[i], record)
	}
	cache := window.NewCache(make([]byte, s.memoryMiB<<20))

	defer runtime.SetDefaultGOMAXPROCS()
	best, sent := [...]time.Duration{math.MaxInt64, math.MaxInt64}, [2]atomic.Int64{}
	for range 4 {
		for i := range best {
			runtime.GC() // so that the harness's own heap is not marked meanwhile
			runtime.GOMAXPROCS(i + 1)
			began := time.Now()
			var all errgroup.Group
			for _, records := range logs {
				all.Go(func() error {
					spans, err := replay(window.New(window.Config{Rules: rules, Partitions: len(logs), Cache: cache, Budget: math.MaxInt32}), records)
					sent[i].Add(int64(spans))
					return err
				})
			}
			if err := all.Wait(); err != nil {
				return err
			}
			best[i] = min(best[i], time.Since(began))
		}
	}
	if one, two := sent[0].Load(), sent[1].Load(); one != two || one == 0 {
		return fmt.Errorf("one core kept %d spans and two kept %d", one, two)
	}
	millions := float64(s.corpus.total()) / 1e6
	s.report.note(s.name, "%.2f million spans a second on one core, %.2f on two: %.2f times",
		millions/best[0].Seconds(), millions/best[1].Seconds(), best[0].Seconds()/best[1].Seconds())
	return nil
}

// replay does for a window what package consume does, with every answer instant. It returns the spans sent.
func replay(w *window.Window, records []*kgo.Record) (int, error) {
	const perBatch, batchesPerCommit = 256, 32
	defer w.Close()
	var scanner otlp.Scanner
	var batches, blocks int64
	for batch := range slices.Chunk(records, perBatch) {
		for i, record := range batch {
			pieces, err := scanner.Scan(record.Value)
			if err != nil {
				return 0, err
			}
			offset, timestamp := w.Position(), time.Duration(record.Timestamp.UnixNano())
			w.Observe(offset, timestamp, i == 0)
			w.Add(offset, timestamp, pieces)
		}
		for w.Advance(); w.Waiting(window.Cached) > 0; w.Advance() {
			job := w.Take(window.Cached, window.MaxCached)
			for i := range job.Traces {
				w.Ack(&job.Traces[i], 0)
			}
		}
		if batches++; batches%batchesPerCommit == 0 {
			checkpoint := w.Checkpoint()
			for range checkpoint.Blocks {
				w.Journalled(blocks)
				blocks++
			}
			w.Committed(checkpoint.Offset)
		}
	}
	tally := w.Drain()
	if tally.Misses > 0 {
		return 0, errors.New("the window does not fit the cache")
	}
	return tally.Sent, nil
}
