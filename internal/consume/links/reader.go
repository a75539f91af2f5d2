package links

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/tailrace/tailrace/internal/consume/journalstore"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/window/journal"
)

// Log is what a Reader needs of kafka.Log.
type Log interface {
	journalstore.Log
	Since(context.Context, []kafka.Partition, time.Time) (map[kafka.Partition]int64, error)
}

// Reader reads a group's wishes. It is not safe for concurrent use.
type Reader struct {
	log    Log
	key    []byte
	cursor kafka.Cursor
}

// NewReader takes the journal's topic.
func NewReader(log Log, topic, group string) *Reader {
	partition := kafka.Partition{Topic: topic, Index: journal.WishesPartition}
	return &Reader{log: log, key: journal.WishesKey(group), cursor: kafka.Cursor{Partition: partition}}
}

// Start returns where a partition begins that has committed no progress. Other replicas may have had the
// rules sooner, and their clocks may differ, so that is well before now. The whole journal might take long to read.
func (r *Reader) Start(ctx context.Context) (int64, error) {
	const lookBack = 15 * time.Minute
	only := []kafka.Partition{r.cursor.Partition}
	ends, err := r.log.Written(ctx, only)
	if kafka.IsMissingTopic(err) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	recent, err := r.log.Since(ctx, only, time.Now().Add(-lookBack))
	if offset, ok := recent[only[0]]; ok && offset >= 0 {
		return offset, err
	}
	return ends[only[0]], err
}

// Wish is an entry that has a wish, and the journal offset of its record.
type Wish struct {
	journal.Entry
	At int64
}

// Batch is the wishes between two offsets.
type Batch struct {
	Wishes []Wish
	// Next lies before From if the log has been truncated.
	From, Next int64
	// More says that the log goes on.
	More bool
	// Loss says why some wishes could not be read. Reading again would not help.
	Loss error
}

// Read fetches once.
func (r *Reader) Read(ctx context.Context, from int64) (Batch, error) {
	const enough = 4096
	b := Batch{From: from, Next: from}
	r.cursor.Offset = from
	extent, err := r.log.Read(ctx, &r.cursor, math.MaxInt, func(record *kafka.Record) bool {
		if !bytes.Equal(record.Key, r.key) {
			return true
		}
		entries, err := journal.UnmarshalWishes(record.Value)
		if err != nil {
			b.Loss = err
		}
		for _, e := range entries {
			b.Wishes = append(b.Wishes, Wish{e, record.Offset})
		}
		return len(b.Wishes) < enough
	})
	_, isGap := errors.AsType[*kafka.GapError](err)
	switch {
	case isGap:
		b.Next, b.More, b.Loss = r.cursor.Offset, true, err
	case kafka.IsMissingTopic(err): // nothing has been settled yet
	case err != nil:
		return b, err
	default:
		b.Next, b.More = r.cursor.Offset, from < r.cursor.Offset && r.cursor.Offset < extent.End
	}
	return b, nil
}

// searchBytes bounds a search to the verdicts of some ten million traces. A link to a trace that never came would otherwise read the whole journal.
const searchBytes = 256 << 20

// Chain is a partition's blocks of verdicts, as a journalstore.Reader has them.
type Chain interface {
	Walk(ctx context.Context, first, last int64, visit func(journalstore.Block) bool) (missing int64, err error)
}

// Search gives each wish the latest verdict and records of its trace, if a chain has them in the block at last or not far before it.
func Search(ctx context.Context, chain Chain, last int64, wishes []Wish) error {
	left := searchBytes
	found := make(map[otlp.TraceID]*journal.Entry, len(wishes))
	wanted := make(map[otlp.TraceID]bool, len(wishes))
	for i := range wishes {
		wanted[wishes[i].ID] = true
	}
	_, err := chain.Walk(ctx, 0, last, func(b journalstore.Block) bool {
		// Blocks come newest first, but the entries within one come oldest first.
		var met []otlp.TraceID
		for _, e := range journal.Entries(b.Entries) {
			if wanted[e.ID] && !e.OnlyWish() {
				own := *e
				own.Offsets, own.OriginOffsets = slices.Clone(e.Offsets), slices.Clone(e.OriginOffsets)
				found[e.ID], met = &own, append(met, e.ID)
			}
		}
		for _, id := range met {
			delete(wanted, id)
		}
		left -= len(b.Entries)
		return len(wanted) > 0 && left > 0
	})
	if err != nil && !errors.Is(err, journalstore.ErrGone) { // retention ends every long chain
		return err
	}
	for i := range wishes {
		if e := found[wishes[i].ID]; e != nil {
			wishes[i].Verdict, wishes[i].Copied, wishes[i].Records = e.Verdict, e.Copied, e.Records
		}
	}
	return nil
}
