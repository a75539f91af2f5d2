// Package rulesource keeps the sampling rules in Redis, and brings each valid change, from there or
// from a file, to the running service. It records the rules in force in Kafka, for replicas that start without Redis.
//
// The rules in force are the main document, a document for each tenant that has one, and the overrides.
// Each document has a follower, a key and a record of its own, so that a fault in one touches no other.
package rulesource

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/platform/metric"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

const (
	// Polling sees a plain SET with no keyspace notifications, and misses nothing in a reconnect.
	pollEvery    = 500 * time.Millisecond
	redisTimeout = 2 * time.Second
	maxWarnings  = 20 // logged for one document; `rules validate` prints all
)

// Source follows the configured rules and holds the last good ones.
type Source struct {
	*follower           // of the main rules
	recorder  *recorder // nil without Redis, or without Options.UseKafka
	tenancy   api.Tenant
	tenantDir string // empty without files for tenants
	metrics   *metrics

	current  atomic.Pointer[policy.Rules]
	status   atomic.Pointer[api.RulesStatus]
	toRecord atomic.Pointer[map[string]*known] // by the name of the record
	recalled atomic.Pointer[records]           // nil until Kafka has been read
	loaded   chan struct{}                     // closed once there are rules

	// Only Run's goroutine uses the rest.
	tenants        map[string]*follower
	tenantFiles    map[string]string // paths, by tenant
	cursor         uint64            // of the search for tenants' keys
	searched       bool              // that search has begun
	overrides      []storedOverride
	knownOverrides *known
	combined       combination             // what current was made from
	kept           []api.Override          // those of combined that are in force
	incomplete     error                   // why the first rules are held back
	skipped        []api.TenantRulesStatus // some of the tenants that got no follower at the last poll
	nextRecall     time.Time
	recallErr      error
}

// combination is the parts of the rules in force.
type combination struct {
	main      *policy.Rules
	tenants   []*policy.Rules
	overrides []api.Override
}

func (c combination) same(other combination) bool {
	sameID := func(a, b api.Override) bool { return a.ID == b.ID }
	return c.main == other.main && slices.Equal(c.tenants, other.tenants) && slices.EqualFunc(c.overrides, other.overrides, sameID)
}

func (c combination) rules(tenancy api.Tenant) (*policy.Rules, error) {
	overrides, err := policy.CompileOverrides(c.overrides, c.main)
	return c.main.With(policy.Additions{Tenancy: tenancy, Tenants: c.tenants, Overrides: overrides}), err
}

// Options are what a Source needs beside the config.
type Options struct {
	// MemoryMiB is the memory limit, from which the limits on a document follow. Zero stands for none.
	MemoryMiB int
	// UseKafka has the source record its rules in Kafka, and take them from there when Redis has none to give.
	UseKafka bool
	// The simulation sets these. Storage stands in for Kafka, and RedisHook answers for Redis.
	Storage   Storage
	RedisHook redis.Hook
}

// NewSource returns a source that has no rules until Run finds some.
func NewSource(cfg api.Config, options Options, log *slog.Logger, reg prometheus.Registerer) (*Source, error) {
	err := cfg.CheckRules()
	s := &Source{
		follower: newFollower("", nil, options.MemoryMiB, log), tenancy: cfg.Tenant, tenantDir: cfg.TenantRulesDir,
		loaded: make(chan struct{}), tenants: map[string]*follower{},
	}
	s.file = cfg.RulesFile
	if err == nil && cfg.Redis.Enabled() {
		s.store, err = OpenStore(cfg, log)
	}
	if err == nil && s.store != nil && options.UseKafka {
		options.Storage, err = openTopics(cfg.Kafka, log)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	if options.Storage != nil {
		s.recorder = &recorder{options.Storage}
	}
	if options.RedisHook != nil {
		s.store.client.AddHook(options.RedisHook)
	}
	s.metrics = newMetrics(reg, s.store != nil)
	s.status.Store(&api.RulesStatus{})
	s.toRecord.Store(new(map[string]*known))
	return s, nil
}

func (s *Source) close() {
	if s.store != nil {
		s.store.Close()
	}
	if s.recorder != nil {
		s.recorder.Close()
	}
}

// Current returns the rules in force, or nil before there are any.
// The pointer changes only when a document or the overrides do.
func (s *Source) Current() *policy.Rules { return s.current.Load() }

// Status describes the rules in force.
func (s *Source) Status() api.RulesStatus { return *s.status.Load() }

// Wait returns once there are rules. Meanwhile Run logs why there are none.
func (s *Source) Wait(ctx context.Context) error {
	select {
	case <-s.loaded:
		return nil
	case <-ctx.Done():
		if problem := s.Status().Problem; problem != "" {
			return fmt.Errorf("no valid rules (%s): %w", problem, ctx.Err())
		}
		return ctx.Err()
	}
}

// Run follows the rules, and keeps this replica registered in Redis and the rules recorded in Kafka, until ctx ends.
func (s *Source) Run(ctx context.Context) {
	defer s.close()
	var wg sync.WaitGroup
	toRegister, toRecord := loop.NewSignal(), loop.NewSignal()
	if s.store != nil {
		wg.Go(func() { s.register(ctx, toRegister) })
	}
	if s.recorder != nil {
		wg.Go(func() { s.keepRecord(ctx, toRecord) })
	}
	defer wg.Wait()
	for more := true; more; more = loop.Tick(ctx, pollEvery) {
		s.poll(ctx)
		toRegister.Notify()
		toRecord.Notify()
	}
}

// Current reads the rules that a replica starting now would apply, and writes nothing.
func Current(ctx context.Context, cfg api.Config, log *slog.Logger) (*policy.Rules, api.RulesStatus, error) {
	s, err := readOnce(ctx, cfg, log)
	if s == nil {
		return nil, api.RulesStatus{}, err
	}
	return s.Current(), s.Status(), err
}

// CurrentWith is Current with a file in place of one tenant's rules or, for an empty tenant, of the main rules.
func CurrentWith(ctx context.Context, cfg api.Config, log *slog.Logger, tenant, path string) (*policy.Rules, error) {
	text, err := yamldoc.ReadFile(path)
	if err != nil {
		return nil, err
	}
	s, err := readOnce(ctx, cfg, log)
	if err != nil {
		return nil, err
	}
	f := s.follower
	if tenant != "" {
		f = s.followerOf(tenant)
	}
	f.file = path
	if err := f.apply(document{origin: api.OriginFile, text: text}); err != nil {
		return nil, err
	}
	return s.combination().rules(s.tenancy)
}

// readOnce returns a source that has polled once and is closed. It fails if that found no main rules.
func readOnce(ctx context.Context, cfg api.Config, log *slog.Logger) (*Source, error) {
	s, err := NewSource(cfg, Options{MemoryMiB: configuredMemory(cfg), UseKafka: true}, log, prometheus.NewRegistry())
	if err != nil {
		return nil, err
	}
	defer s.close()
	s.log = slog.New(slog.DiscardHandler) // the caller gets the problem as an error
	return s, s.pollOnce(ctx)
}

// pollOnce is poll for a tool, which cannot wait for the group's record. The status names the tenants whose rules depend on it.
func (s *Source) pollOnce(ctx context.Context) error {
	if s.poll(ctx); s.incomplete != nil {
		s.incomplete = nil
		s.publish()
	}
	if s.Current() == nil {
		return errors.Join(errors.New(s.Status().Problem), ctx.Err())
	}
	return nil
}

func (s *Source) poll(ctx context.Context) {
	before, refusal := s.rules, s.state.LastRefusal
	answer, unlisted := s.askRedis(ctx), s.listTenantFiles()
	var problem error
	if unlisted == nil || s.rules != nil { // starting without the tenants' files would drop what only they keep
		problem = s.update(answer, func() error { return s.recall(ctx) })
	}
	if unlisted != nil {
		problem = errors.Join(problem, unlisted)
		s.state.Problem = problem.Error()
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return
	}
	s.metrics.stale.Set(metric.OneIf(problem != nil))
	if s.rules != before {
		s.metrics.applied(s.state)
	}
	if s.state.LastRefusal != refusal {
		s.metrics.refusals.Inc()
	}
	switch {
	case problem == nil:
	case s.rules == nil:
		s.log.Error("consuming nothing until there are valid rules", "reason", problem)
	default:
		s.log.Warn("keeping the last good rules", "version", s.state.Version, "reason", problem)
	}
	if s.rules != nil {
		if s.incomplete = s.pollAdded(ctx, answer.err); s.incomplete != nil {
			s.metrics.stale.Set(1)
			s.log.Error("consuming nothing until the tenants' rules are known", "reason", s.incomplete)
		}
	}
	s.publish()
}

// pollAdded follows the tenants' rules and the overrides. After a failure to reach Redis, it does not wait for Redis again.
// It returns why the first rules must wait, if they must: none apply while the unread record may decide a tenant's.
func (s *Source) pollAdded(ctx context.Context, unreachable error) error {
	if !outOfReach(unreachable) {
		unreachable = nil
	}
	var unread error
	if s.Current() == nil {
		unread = s.recallAdded(ctx)
	}
	s.pollOverrides(ctx, unreachable)
	s.pollTenants(ctx, unreachable)
	if unread == nil {
		return nil
	}
	for _, f := range s.tenantsInOrder() {
		if f.rules == nil {
			return fmt.Errorf("the rules of the tenant %s depend on the group's record in Kafka: %w", f.tenant, unread)
		}
	}
	return nil
}

func (s *Source) askRedis(ctx context.Context) (a answer) {
	if s.store == nil {
		return a
	}
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	a.snapshot, a.err = s.store.read(ctx, s.store.client)
	s.metrics.redisUp.Set(metric.OneIf(a.err == nil))
	return a
}

// publish shows the other goroutines what the poll has found. The first rules come with their tenants and overrides.
func (s *Source) publish() {
	status, ready := s.state, s.rules != nil && s.incomplete == nil
	first := ready && s.Current() == nil
	if s.incomplete != nil {
		status = api.RulesStatus{Problem: s.incomplete.Error(), LastRefusal: status.LastRefusal}
	}
	if ready {
		if c := s.combination(); !c.same(s.combined) {
			rules, err := c.rules(s.tenancy)
			kept := c.overrides
			if err != nil {
				s.log.Error("the overrides cannot be applied", "error", err)
				kept = nil
			}
			s.logOverrides(s.kept, kept)
			s.combined, s.kept = c, kept
			s.current.Store(rules)
		}
		status.Tenants, status.Overrides = s.tenantStatus(), s.kept
		s.metrics.overrides.Set(float64(len(status.Overrides)))
		s.metrics.loaded.Set(1)
	}
	s.status.Store(&status)
	s.offerRecords()
	if first {
		close(s.loaded)
	}
}

// combination gathers the parts in force now. It compiles the tenants' rules again if the main rules have changed.
func (s *Source) combination() combination {
	c := combination{main: s.rules, overrides: inForce(s.overrides, time.Now())}
	for _, f := range s.tenantsInOrder() {
		if f.placeBeside(s.rules); f.rules != nil {
			c.tenants = append(c.tenants, f.rules)
		}
	}
	return c
}
