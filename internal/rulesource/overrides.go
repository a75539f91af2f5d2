package rulesource

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/platform/redisclient"
)

const (
	maxOverrides = 100  // in force at once
	maxStored    = 1000 // cancelled ones included
)

// A storedOverride never changes, except that it may be cancelled. Either way it is stored until it ends.
// So the copies in Redis, in Kafka and in each replica can be merged in any order, and none needs to be the newest.
type storedOverride struct {
	Format int `json:"format"`
	api.Override
	Cancelled bool `json:"cancelled,omitempty"`
}

// merge returns the valid overrides that have not ended, oldest first. A cancellation wins.
func merge(now time.Time, lists ...[]storedOverride) []storedOverride {
	byID := map[string]storedOverride{}
	for _, o := range slices.Concat(lists...) {
		if _, seen := byID[o.ID]; (!seen || o.Cancelled) && o.Format == storedFormat && now.Before(o.Expires) && o.Check() == nil {
			byID[o.ID] = o
		}
	}
	all := slices.SortedFunc(maps.Values(byID), func(a, b storedOverride) int {
		return cmp.Or(a.Created.Compare(b.Created), strings.Compare(a.ID, b.ID))
	})
	return all[:min(len(all), maxStored)]
}

func sameOverrides(a, b []storedOverride) bool {
	return slices.EqualFunc(a, b, func(a, b storedOverride) bool { return a.ID == b.ID && a.Cancelled == b.Cancelled })
}

func inForce(stored []storedOverride, now time.Time) (overrides []api.Override) {
	for _, o := range stored {
		if !o.Cancelled && now.Before(o.Expires) && len(overrides) < maxOverrides {
			overrides = append(overrides, o.Override)
		}
	}
	return overrides
}

// pollOverrides merges what Redis and the record hold into what the replica knows.
func (s *Source) pollOverrides(ctx context.Context, unreachable error) {
	var stored []storedOverride
	if s.store != nil && unreachable == nil {
		ctx, cancel := context.WithTimeout(ctx, redisTimeout)
		defer cancel()
		var err error
		// An ACL may grant the rules key alone.
		if stored, _, err = s.store.overrides(ctx); err != nil && !redis.IsPermissionError(err) {
			s.log.Warn("cannot read the overrides, so the last ones stay until they end", "error", err)
		}
	}
	if all := merge(time.Now(), s.overrides, s.recordedOverrides(), stored); !sameOverrides(all, s.overrides) {
		s.overrides, s.knownOverrides = all, &known{record: &record{Format: storedFormat, Overrides: all}}
	}
}

func (s *Source) recordedOverrides() []storedOverride {
	if r := s.recordOf(overridesRecord).record; r != nil {
		return r.Overrides
	}
	return nil
}

// Overrides reads those in force, and needs no valid rules. It asks both Redis and the group's record, since
// replicas go on applying the overrides that Redis has lost. If one of them fails, it logs that the list may be short.
func Overrides(ctx context.Context, cfg api.Config, log *slog.Logger) ([]api.Override, error) {
	s, err := NewSource(cfg, Options{UseKafka: true}, log, prometheus.NewRegistry())
	if err != nil {
		return nil, err
	}
	defer s.close()
	stored, _, errRedis := s.store.overrides(ctx)
	_, errKafka := s.readRecords(ctx, startTimeout)
	if errRedis != nil && errKafka != nil {
		return nil, errors.Join(errRedis, errKafka)
	}
	if err := cmp.Or(errRedis, errKafka); err != nil {
		log.Warn("some overrides may be missing", "error", err)
	}
	return inForce(merge(time.Now(), s.recordedOverrides(), stored), time.Now()), nil
}

func (s *Source) logOverrides(before, after []api.Override) {
	logMissing := func(message string, these, from []api.Override) {
		for _, o := range these {
			if !slices.ContainsFunc(from, func(other api.Override) bool { return other.ID == o.ID }) {
				s.log.With("id", o.ID).Info(message, "where", strings.Join(o.Where, " "), "author", o.Author, "expires", o.Expires)
			}
		}
	}
	logMissing("override applied", after, before)
	logMissing("override ended", before, after)
}

// overrides returns the entries that can be read, and the names of the hash's fields.
func (s *Store) overrides(ctx context.Context) (stored []storedOverride, fields []string, err error) {
	entries, err := s.client.HGetAll(ctx, s.overridesKey).Result()
	if err != nil {
		return nil, nil, keyError("read", s.overridesKey, err)
	}
	for field, entry := range entries {
		var o storedOverride
		if json.Unmarshal([]byte(entry), &o) == nil {
			stored, fields = append(stored, o), append(fields, field)
		}
	}
	return stored, fields, nil
}

// AddOverride gives an override its ID and its times, and stores it. It also clears out those that have ended.
func (s *Store) AddOverride(ctx context.Context, o api.Override, lasts time.Duration) (api.Override, error) {
	now, err := redisclient.Time(ctx, s.client, s.overridesKey) // a laptop's clock may be far from the replicas'
	if err != nil {
		return o, fmt.Errorf("read Redis's clock: %w", redisclient.Diagnose(err))
	}
	o.ID, o.Created = strings.ToLower(rand.Text()[:8]), now.UTC().Truncate(time.Millisecond)
	o.Expires = o.Created.Add(lasts)
	if err := o.Check(); err != nil {
		return o, err
	}
	stored, fields, err := s.overrides(ctx)
	if err != nil {
		return o, err
	}
	switch current := merge(now, stored); {
	case len(inForce(current, now)) >= maxOverrides:
		return o, fmt.Errorf("%d overrides are in force, which is the limit; cancel one first", maxOverrides)
	case len(current) >= maxStored:
		return o, fmt.Errorf("%d overrides have yet to reach their end, cancelled ones included, which is the limit", maxStored)
	}
	var ended []string
	for i := range stored {
		if stored[i].Format == storedFormat && !now.Before(stored[i].Expires) {
			ended = append(ended, fields[i])
		}
	}
	if len(ended) > 0 {
		_ = s.client.HDel(ctx, s.overridesKey, ended...) // one that stays is ignored
	}
	return o, s.putOverride(ctx, storedOverride{Format: storedFormat, Override: o})
}

// CancelOverride ends an override, even one that Redis has lost.
func (s *Store) CancelOverride(ctx context.Context, o api.Override) error {
	return s.putOverride(ctx, storedOverride{Format: storedFormat, Override: o, Cancelled: true})
}

func (s *Store) putOverride(ctx context.Context, o storedOverride) error {
	entry, err := json.Marshal(o)
	if err != nil {
		return err
	}
	if err := s.client.HSet(ctx, s.overridesKey, o.ID, entry).Err(); err != nil {
		return keyError("write", s.overridesKey, err)
	}
	return nil
}

// WaitOverride waits until every live replica applies an override, or ctx ends. It returns how many do, of how many.
func (s *Store) WaitOverride(ctx context.Context, id string) (applied, live int) {
	for {
		if replicas, err := s.Replicas(ctx); err == nil {
			live = len(replicas)
			applied = len(slices.DeleteFunc(replicas, func(r Replica) bool { return !slices.Contains(r.Overrides, id) }))
		}
		if applied == live || !loop.Sleep(ctx, pollEvery) {
			return applied, live
		}
	}
}
