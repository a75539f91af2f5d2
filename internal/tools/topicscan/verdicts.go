package topicscan

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tailrace/tailrace/internal/consume/journalstore"
	"github.com/tailrace/tailrace/internal/consume/spanlog"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/repartition"
	"github.com/tailrace/tailrace/internal/window/journal"
)

// Outstanding reads enough to tell which traces since a time are sent, and which are pending. It leaves out the other verdicts.
func (c *Cluster) Outstanding(ctx context.Context, in Input, since time.Time) (*Verdicts, error) {
	return c.verdicts(ctx, in, since, nil)
}

// skew is the most that Kafka lets a producer's clock run ahead, by default.
const skew = time.Hour

// verdictReader fills a Verdicts.
type verdictReader struct {
	cluster *Cluster
	since   time.Time               // blocks that were written before it are left out
	named   map[otlp.TraceID]*Trace // nil for all that are sent or pending
	mayName func([]byte) bool       // false for a block that has no entry of theirs
	journal []kafka.Partition
	copies  []kafka.Partition // of the by-trace topic, in which they may have been judged
	copied  bool              // the input's commits tell of copying

	mu sync.Mutex // while partitions are read at the same time
	Verdicts
}

// readGroup starts a reader with the commits of both groups.
func (c *Cluster) readGroup(ctx context.Context, in Input, since time.Time, named map[otlp.TraceID]*Trace) (r *verdictReader, err error) {
	r = &verdictReader{cluster: c, since: Range{Since: since}.Widen(skew).Since, named: named, mayName: mayName(named)}
	r.commits, r.traces = map[kafka.Partition]journal.Metadata{}, map[otlp.TraceID]standing{}
	// The input's commits are read first. All that they count as copied is then in the by-trace topic when we look there.
	if err := r.readCommits(ctx, c.Config.GroupID, in.Partitions); err != nil {
		return nil, err
	}
	if r.copies, r.copied, err = r.byTracePartitions(ctx); err != nil {
		return nil, err
	}
	if err := r.readCommits(ctx, c.Config.ByTraceGroup(), r.copies); err != nil {
		return nil, err
	}
	r.journal, err = c.Log.Partitions(ctx, c.Config.VerdictsTopic)
	if err != nil && !kafka.IsMissingTopic(err) {
		return nil, err
	}
	return r, nil
}

func (c *Cluster) verdicts(ctx context.Context, in Input, since time.Time, named map[otlp.TraceID]*Trace) (*Verdicts, error) {
	r, err := c.readGroup(ctx, in, since, named)
	if err != nil {
		return nil, err
	}
	err = r.readJournals(ctx, slices.Concat(slices.DeleteFunc(slices.Clone(in.Partitions), r.holdsNone), r.copies))
	if err == nil && r.copied {
		err = r.readUnsettledCopies(ctx, r.copies)
	}
	return &r.Verdicts, err
}

func (r *verdictReader) readJournals(ctx context.Context, sources []kafka.Partition) error {
	r.cluster.Progress.Begin("Searching "+r.cluster.Config.VerdictsTopic, int64(len(sources)))
	return Each(ctx, sources, r.readJournal)
}

func (r *verdictReader) readCommits(ctx context.Context, group string, partitions []kafka.Partition) error {
	if len(partitions) == 0 {
		return nil
	}
	commits, err := r.cluster.Log.Committed(ctx, group, partitions, false)
	for p, commit := range commits {
		if commit.Offset >= 0 {
			r.commits[p] = journal.ParseMetadata(commit.Offset, commit.Metadata)
		}
	}
	return err
}

// holdsNone reports whether an input partition cannot have judged any named trace. One whose spans are gone may have been anywhere.
func (r *verdictReader) holdsNone(p kafka.Partition) bool {
	for _, t := range r.named {
		if len(t.Parts) == 0 || slices.ContainsFunc(t.Parts, func(part Part) bool { return part.Partition == p }) {
			return false
		}
	}
	return r.named != nil
}

// byTracePartitions lists those in which the wanted traces may have been judged, and reports whether the input's commits tell of copying.
func (r *verdictReader) byTracePartitions(ctx context.Context) (partitions []kafka.Partition, copied bool, err error) {
	widths := map[int]bool{}
	for _, commit := range r.commits {
		copied = copied || commit.Input.HasCopied()
		if commit.Input.Width > 0 {
			widths[int(commit.Input.Width)] = true
		}
	}
	partitions, err = r.cluster.Log.Partitions(ctx, r.cluster.Config.ByTraceTopic)
	if kafka.IsMissingTopic(err) || !copied && errors.Is(err, kerr.TopicAuthorizationFailed) {
		return nil, false, nil
	}
	if err != nil || r.named == nil {
		return partitions, copied, err
	}
	widths[len(partitions)] = true
	homes := map[int32]bool{}
	for id := range r.named {
		for width := range widths {
			homes[repartition.Home(id, width)] = true
		}
	}
	return slices.DeleteFunc(partitions, func(p kafka.Partition) bool { return !homes[p.Index] }), copied, nil
}

// update changes a trace's standing, if the trace is wanted.
func (r *verdictReader) update(id otlp.TraceID, change func(*standing)) {
	if r.named != nil && r.named[id] == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.traces[id]
	change(&s)
	r.traces[id] = s
}

// readJournal reads what a partition's commit names: its verdicts, and what it owes.
func (r *verdictReader) readJournal(ctx context.Context, source kafka.Partition) error {
	defer r.cluster.Progress.Add(1)
	r.mu.Lock()
	commit, isRead := r.commits[source]
	r.mu.Unlock()
	if !isRead || len(r.journal) == 0 {
		return nil
	}
	home := kafka.Partition{Topic: r.cluster.Config.VerdictsTopic, Index: commit.Partition}
	if commit.Chain == nil && commit.Owed == nil {
		home.Index = source.Index % int32(len(r.journal))
	}
	reader := journalstore.Reader{Log: journalLog{r.cluster}, Journal: home, Source: source}
	byTrace := source.Topic == r.cluster.Config.ByTraceTopic
	var oldest time.Time
	broken, err := r.walkChains(ctx, reader, commit.Chain, func(b journalstore.Block) {
		oldest = b.Written
		if !r.mayName(b.Entries) {
			return
		}
		for _, e := range journal.Entries(b.Entries) {
			if !e.Copied && !e.OnlyWish() && (r.named[e.ID] != nil || r.named == nil && (e.Verdict.Sends() || e.Through() >= commit.Resume)) {
				r.update(e.ID, func(s *standing) {
					s.add(judgementOf(e, source, byTrace, b))
					if r.named != nil {
						s.list(e, source, b)
					}
				})
			}
		}
	})
	if broken {
		for id := range r.named {
			r.update(id, func(s *standing) { s.chainEnds(source, oldest) })
		}
	}
	if err != nil || commit.Owed == nil {
		return err
	}
	err = r.readOwed(ctx, reader, *commit.Owed)
	if errors.Is(err, journalstore.ErrGone) { // the service will then start again at the committed offset
		r.mu.Lock()
		defer r.mu.Unlock()
		r.commits[source] = journal.Metadata{Offset: commit.Offset, Resume: commit.Offset}
		return nil
	}
	return err
}

// walkChains visits the blocks of the committed chain, newest first, and reports whether retention has taken its start.
// It goes on with the chains of version 1 before that, which no commit names any more.
func (r *verdictReader) walkChains(ctx context.Context, reader journalstore.Reader, committed *journal.Chain, visit func(journalstore.Block)) (broken bool, err error) {
	// walk returns the offset of the chain's first block, or zero if nothing older is wanted or left.
	walk := func(last int64) (first int64, err error) {
		_, err = reader.Walk(ctx, 0, last, func(b journalstore.Block) bool {
			visit(b)
			if b.Previous == journal.Nowhere {
				first = b.At
			}
			return b.Written.After(r.since)
		})
		if errors.Is(err, journalstore.ErrGone) {
			broken, err = true, nil
		}
		return first, err
	}
	first := int64(math.MaxInt64)
	if committed != nil {
		first, err = walk(committed.Last)
	}
	if err != nil || first == 0 {
		return broken, err
	}
	older, err := r.version1Blocks(ctx, reader, first)
	for _, at := range slices.Backward(older) {
		if err == nil && at < first {
			first, err = walk(at)
		}
	}
	return broken, err
}

// version1Blocks lists the offsets of a source's blocks of that version, up to an offset. They precede all other records.
func (r *verdictReader) version1Blocks(ctx context.Context, reader journalstore.Reader, before int64) (offsets []int64, err error) {
	sections, err := r.cluster.Sections(ctx, []kafka.Partition{reader.Journal}, Range{Since: r.since})
	if err != nil {
		return nil, err
	}
	s, key := sections[0], journal.Key(reader.Source)
	s.End = min(s.End, before)
	for more := true; more && err == nil && s.Offset < s.End; {
		err = r.cluster.Fetch(ctx, &s, fullFetch, func(record *kafka.Record) bool {
			more = journal.IsVersion1(record.Value)
			if more && bytes.Equal(record.Key, key) {
				offsets = append(offsets, record.Offset)
			}
			return more
		})
	}
	return offsets, err
}

func (r *verdictReader) readOwed(ctx context.Context, reader journalstore.Reader, at int64) error {
	state, err := reader.State(ctx, at)
	for _, segment := range state.Segments {
		for err == nil && segment.Next <= segment.Last {
			var items []journal.Owed
			left := 100_000 // traces at a time
			items, segment, err = reader.Owed(ctx, segment, func(*journal.Owed) bool {
				left--
				return left >= 0
			})
			for i := range items {
				r.update(items[i].ID, func(s *standing) { s.owed = true })
			}
		}
	}
	return err
}

// readUnsettledCopies finds the traces that have been copied and not yet judged. Their input has long been committed.
func (r *verdictReader) readUnsettledCopies(ctx context.Context, partitions []kafka.Partition) error {
	sections, err := r.cluster.Sections(ctx, partitions, Range{})
	if err != nil {
		return err
	}
	for i := range sections {
		sections[i].Offset = max(sections[i].Offset, r.commits[sections[i].Partition].Resume)
	}
	r.cluster.Progress.Begin("Searching "+r.cluster.Config.ByTraceTopic, Records(sections))
	return Each(ctx, sections, func(ctx context.Context, section Section) error {
		return r.cluster.walkSpans(ctx, section, nil, func(record *spanlog.Record) {
			for i := range record.Fragments {
				r.update(record.Fragments[i].ID, func(s *standing) {
					s.copyPending = s.copyPending || !s.covers(section.Partition, record.Raw.Offset)
				})
			}
		})
	})
}

// journalLog is the cluster as a journalstore.Log.
type journalLog struct{ *Cluster }

func (l journalLog) Written(ctx context.Context, partitions []kafka.Partition) (map[kafka.Partition]int64, error) {
	return l.Log.Written(ctx, partitions)
}
