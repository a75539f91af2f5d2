package rulesource

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"time"

	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/platform/metric"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

const (
	kafkaTimeout = time.Minute     // a busy verdicts topic has much to read
	startTimeout = 5 * time.Second // how long the first rules wait for the records of tenants and overrides
	kafkaPause   = 2 * time.Second // after a failure, or after finding no record
)

// known is what a replica takes to be one of the group's records. It is not changed once it is made.
type known struct {
	*record
	confirmed bool // Redis said so at the last poll
}

// learn notes the rules that Redis has just confirmed. If the key was lost, the lasting rules stay as they were.
func (f *follower) learn(snap snapshot, keyLost bool) {
	before := f.known
	if before.confirmed && snap.same(f.learnt) {
		return
	}
	f.learnt = snap
	r := &record{Format: storedFormat, UseFile: snap.useFile}
	if before.record != nil {
		r.UseFile = cmp.Or(snap.useFile, before.UseFile)
	}
	switch {
	case snap.exists:
		r.Lasting = f.recorded(snap.document, time.Time{})
	case keyLost:
		r.Lasting = before.Lasting
	}
	if snap.temporary != nil {
		r.Temporary = f.recorded(snap.temporary.Document, snap.until)
	}
	f.known = &known{r, true}
}

// recorded leaves out what surrounds the rules in a collector's config, since that may hold secrets.
func (f *follower) recorded(text string, until time.Time) *recordedRules {
	shown := f.shown
	if text != f.applied.text {
		shown = rulesOnly(text)
	}
	return &recordedRules{Version: Version(text), Document: yamldoc.Text(shown), Until: until}
}

// forgetTemporary notes that a temporary change has expired or been rolled back.
func (f *follower) forgetTemporary() {
	if f.known.record != nil && f.known.Temporary != nil {
		lasting := *f.known.record
		lasting.Temporary = nil
		f.known = &known{record: &lasting}
	}
}

// doubt notes that Redis no longer confirms what is known.
func (f *follower) doubt() {
	if f.known.confirmed {
		f.known = &known{record: f.known.record}
	}
}

// recall reads the group's record if the replica knows of no main rules yet. Without an error, it then knows all there is.
func (s *Source) recall(ctx context.Context) error {
	if s.recorder == nil || s.known.record != nil {
		return nil
	}
	if time.Now().After(s.nextRecall) {
		found, err := s.readRecords(ctx, kafkaTimeout)
		s.known, s.recallErr = &known{record: found[mainRecord].record}, cmp.Or(err, found[mainRecord].err)
		s.nextRecall = time.Now().Add(kafkaPause)
	}
	return s.recallErr
}

// recallAdded reads the records before the first rules apply, since Redis may have the main rules and yet have lost others.
// If it fails, keepRecord reads them once it can, and allows more time. A group with no right to records has none.
func (s *Source) recallAdded(ctx context.Context) error {
	if s.recorder == nil || s.recalled.Load() != nil {
		return nil
	}
	_, err := s.readRecords(ctx, startTimeout)
	if notOurs(err) {
		s.recalled.CompareAndSwap(nil, &records{})
		return nil
	}
	return err
}

func (s *Source) readRecords(ctx context.Context, timeout time.Duration) (records, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	found, err := s.recorder.read(ctx)
	if err == nil {
		s.recalled.Store(&found)
	}
	return found, err
}

// recordOf returns one of the records as they were last read, or the zero value.
func (s *Source) recordOf(name string) foundRecord {
	if found := s.recalled.Load(); found != nil {
		return (*found)[name]
	}
	return foundRecord{}
}

// recallTenant is recall for a tenant. It uses what was last read, so that no tenant makes a poll wait for Kafka.
func (s *Source) recallTenant(f *follower) error {
	if s.recorder == nil || f.known.record != nil {
		return nil
	}
	found := s.recalled.Load()
	if found == nil {
		return errors.New("the group's record in Kafka has not been read")
	}
	stored := (*found)[tenantRecord+f.tenant]
	f.known = &known{record: stored.record}
	return stored.err
}

// offerRecords hands keepRecord what the replica knows, if that has changed.
func (s *Source) offerRecords() {
	mine := map[string]*known{mainRecord: s.known, overridesRecord: s.knownOverrides}
	for name, f := range s.tenants {
		mine[tenantRecord+name] = f.known
	}
	maps.DeleteFunc(mine, func(_ string, k *known) bool { return k == nil || k.record == nil })
	if !maps.Equal(mine, *s.toRecord.Load()) {
		s.toRecord.Store(&mine)
	}
}

func (s *Source) writeRecords(ctx context.Context, mine map[string]*known) error {
	found, err := s.readRecords(ctx, kafkaTimeout)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	updates := found.updates(mine)
	if err := s.recorder.write(ctx, updates); err != nil {
		return err
	}
	// Whether a tenant still needs its follower depends on what Kafka holds now.
	found = maps.Clone(found)
	for name, r := range updates {
		found[name] = foundRecord{record: r, written: time.Now()}
	}
	s.recalled.Store(&found)
	return nil
}

// keepRecord has a goroutine of its own, since a slow Kafka must not delay a reload.
// It looks at the records whenever the replica learns something, and otherwise every few minutes.
func (s *Source) keepRecord(ctx context.Context, polled loop.Signal) {
	var last *map[string]*known
	var due time.Time
	for polled.Wait(ctx) {
		mine := s.toRecord.Load()
		if len(*mine) == 0 || mine == last && time.Now().Before(due) {
			continue
		}
		err := s.writeRecords(ctx, *mine)
		s.metrics.recorded.Set(metric.OneIf(err == nil))
		if err == nil {
			last, due = mine, time.Now().Add(refreshAfter+rand.N(refreshAfter/2))
		} else if ctx.Err() == nil {
			s.log.Warn("cannot record the rules in Kafka, so a replica that starts will depend on Redis", "error", err)
			loop.Sleep(ctx, kafkaPause)
		}
	}
}
