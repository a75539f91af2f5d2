package replay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/rulesource"
)

// Candidate is rules to apply to past traffic, and what a report calls them.
type Candidate struct {
	Name  string
	Rules *policy.Rules
	// Tenant is the tenant whose document is being tried. If it is empty, the main document is.
	Tenant string
}

// Tries reports whether a policy belongs to the document that is being tried.
func (c Candidate) Tries(name string) bool {
	if c.Tenant == "" {
		return c.InMain(name)
	}
	return strings.HasPrefix(name, c.Tenant+"/")
}

// IsOverride reports whether a policy stands for an override.
func (c Candidate) IsOverride(name string) bool {
	return strings.HasPrefix(name, api.OverridePrefix) && !c.InMain(name)
}

// InMain reports whether a policy is in the main rules, where a name may look like a tenant's or an override's.
func (c Candidate) InMain(name string) bool { return slices.Contains(c.Rules.Main().Names(), name) }

// LoadCandidate reads a rules file. Without a name it returns nil.
func LoadCandidate(file string) (*Candidate, error) {
	if file == "" {
		return nil, nil
	}
	loaded, err := rulesource.LoadFile(file)
	if err != nil {
		return nil, err
	}
	return &Candidate{Name: file, Rules: loaded}, nil
}

const liveTimeout = 10 * time.Second

// LiveRules reads the rules that a replica would apply now.
type LiveRules func(context.Context) (*Candidate, error)

// LiveRulesOf returns the reader for a config.
func LiveRulesOf(cfg api.Config, log *slog.Logger) LiveRules {
	return func(ctx context.Context) (*Candidate, error) {
		if !cfg.Redis.Enabled() && cfg.RulesFile == "" {
			return nil, errors.New("the config names no rules")
		}
		ctx, cancel := context.WithTimeout(ctx, liveTimeout)
		defer cancel()
		live, status, err := rulesource.Current(ctx, cfg, log)
		if err == nil && status.Problem != "" && status.Origin != api.OriginKafka { // the replicas may well have others
			err = errors.New(status.Problem)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read the live rules: %w", err)
		}
		if status.Origin == api.OriginKafka {
			log.Warn("using the rules that the group recorded in Kafka", "reason", status.Problem)
		}
		for _, t := range status.Tenants {
			if t.Problem != "" && status.Problem == "" {
				log.With("tenant", t.Tenant).Warn("the replicas may have other rules for this tenant", "reason", t.Problem)
			}
		}
		return &Candidate{Name: "the live rules (" + status.Version + ")", Rules: live}, nil
	}
}

// BesideLive returns the live rules with a file in place of one tenant's or, for an empty tenant, of the main ones.
func BesideLive(ctx context.Context, cfg api.Config, log *slog.Logger, tenant, file string) (*Candidate, error) {
	ctx, cancel := context.WithTimeout(ctx, liveTimeout)
	defer cancel()
	rules, err := rulesource.CurrentWith(ctx, cfg, log, tenant, file)
	if err != nil {
		return nil, err
	}
	return &Candidate{Name: file, Rules: rules, Tenant: tenant}, nil
}

// Lookback is how long after a trace's first record the rules may want it again.
func Lookback(r *policy.Rules) time.Duration {
	return 2*r.DecisionWait + r.RememberFor // a rescue has a window of its own
}
