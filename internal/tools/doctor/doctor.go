// Package doctor checks what a sampler depends on, and says how to mend what is wrong. It changes nothing.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/export"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/rulesource"
	"github.com/tailrace/tailrace/internal/tools/console"
)

// patience is for Redis and for each backend. Kafka, with more to look at, gets a multiple.
const patience = 10 * time.Second

// Examine runs all checks.
func Examine(ctx context.Context, cfg api.Config, log *slog.Logger, progress *console.Progress) *Report {
	var all sync.WaitGroup
	backends := make([]Report, len(cfg.Backends))
	for i, backend := range cfg.Backends {
		all.Go(func() { backends[i].backend(ctx, backend, cfg.Tenant) })
	}
	var report, source Report
	report.kafka(ctx, cfg.Kafka, cfg.Redis.Enabled(), source.rules(ctx, cfg, log), log, progress)
	all.Wait()
	for _, part := range append([]Report{source}, backends...) {
		report.Checks = append(report.Checks, part.Checks...)
	}
	if err := cfg.CheckBackends(); err != nil {
		report.fail("backends", err.Error(), "Add one under backends.")
	}
	return &report
}

func (r *Report) backend(ctx context.Context, b api.Backend, tenant api.Tenant) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	name := "backend " + b.Name
	switch err := export.Probe(ctx, b); {
	case errors.Is(err, export.ErrNeedsTenant) && (tenant.Default != "" || len(b.Only.Tenants) > 0):
		r.ok(name, "%s accepts an empty request that names a tenant, as all of its requests will", b.Endpoint)
	case errors.Is(err, export.ErrNeedsTenant):
		r.warn(name, err.Error(), "Set tenant.default, or see that every span has a tenant. Spans without one would wait in Kafka.")
	case err != nil:
		r.fail(name, err.Error(), "Until it accepts requests, its traces wait in Kafka and hold back the committed offsets.")
	case b.Protocol == api.ProtocolKafka:
		r.ok(name, "topic %s exists, and takes writes as far as its ACLs show", b.Topic)
	default:
		r.ok(name, "%s accepts an empty request", b.Endpoint)
	}
}

// rules returns those that a replica would apply, or nil.
func (r *Report) rules(ctx context.Context, cfg api.Config, log *slog.Logger) *policy.Rules {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	redisFailed := cfg.Redis.Enabled() && !r.redis(ctx, cfg, log)
	if !cfg.Redis.Enabled() && cfg.RulesFile == "" {
		r.fail("rules", "the config names no source of rules", "Set redis.url, rules_file or both.")
		return nil
	}
	current, status, err := rulesource.Current(ctx, cfg, log)
	switch {
	case err != nil && redisFailed:
		r.warn("rules", "not checked, for want of Redis", "")
		return nil
	case err != nil:
		r.fail("rules", err.Error(), "Push valid rules, or mend rules_file. Until then, a replica that starts consumes nothing.")
		return nil
	case status.Problem != "":
		r.warn("rules", fmt.Sprintf("version %s from %s applies, but: %s", status.Version, status.Origin, status.Problem), "Mend that, or changes will not apply.")
	default:
		r.ok("rules", "version %s from %s, with a decision_wait of %v", status.Version, status.Origin, current.DecisionWait)
	}
	for _, t := range status.Tenants {
		if t.Problem != "" && !redisFailed {
			r.warn("rules", fmt.Sprintf("the latest rules of the tenant %s do not apply: %s", t.Tenant, t.Problem), "Mend that, or traces that only this tenant keeps may be dropped.")
		}
	}
	for _, note := range current.Notes {
		r.warn("rules", note.String(), "Edit the rules, and check them with `sampler rules validate`.")
	}
	return current
}

func (r *Report) redis(ctx context.Context, cfg api.Config, log *slog.Logger) (ok bool) {
	var replicas []rulesource.Replica
	store, err := rulesource.OpenStore(cfg, log)
	if err == nil {
		defer store.Close()
		replicas, err = store.Replicas(ctx)
	}
	if err != nil {
		r.fail("redis", err.Error(), "Check redis.url, the password and TLS, and that the user may read the sampler's keys.")
		return false
	}
	r.ok("redis", "reachable, with %s registered", console.Count(len(replicas), "replica"))
	if i := slices.IndexFunc(replicas, func(other rulesource.Replica) bool { return other.Version != replicas[0].Version }); i >= 0 {
		r.warn("redis", fmt.Sprintf("%s applies rules %q, but %s applies %q", replicas[0].Name, replicas[0].Version, replicas[i].Name, replicas[i].Version),
			"Unless the rules have just changed, look for a refusal in the replicas' logs.")
	}
	return true
}
