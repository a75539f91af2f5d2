package rulesource

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/platform/metric"
)

// maxFollowers bounds the tenants that a replica looks at, with valid rules or without.
const maxFollowers = 2000

// maxTenants is how many tenants may have rules under a memory limit. Zero stands for none.
func maxTenants(memoryMiB int) int {
	const least, most, mibEach = 64, 1000, 2
	if memoryMiB <= 0 {
		return most
	}
	return min(max(memoryMiB/mibEach, least), most)
}

func (s *Source) followerOf(tenant string) *follower {
	if s.tenants[tenant] == nil {
		f := newFollower(tenant, nil, s.memoryMiB, s.log.With("tenant", tenant))
		if f.main = s.rules; s.store != nil {
			f.store = s.store.Tenant(tenant)
		}
		s.tenants[tenant] = f
	}
	return s.tenants[tenant]
}

func (s *Source) tenantsInOrder() []*follower {
	return slices.SortedFunc(maps.Values(s.tenants), func(a, b *follower) int { return strings.Compare(a.tenant, b.tenant) })
}

// pollTenants follows the rules of each tenant that the record, the directory or Redis knows of.
func (s *Source) pollTenants(ctx context.Context, unreachable error) {
	s.findTenants(ctx, unreachable == nil)
	// The tenants that the group has a record of come first, so that a replica that starts gives its places to the same ones.
	var recorded, others []*follower
	room := maxTenants(s.memoryMiB)
	for _, f := range s.tenantsInOrder() {
		if s.recordOf(tenantRecord+f.tenant) != nil {
			recorded = append(recorded, f)
		} else {
			others = append(others, f)
		}
		if f.rules != nil {
			room--
		}
	}
	const perRoundTrip = 32 // bounds the documents that are in memory at once
	for some := range slices.Chunk(slices.Concat(recorded, others), perRoundTrip) {
		for i, a := range s.askRedisFor(ctx, some, &unreachable) {
			f := some[i]
			had := f.rules != nil
			if _, live := a.live(); !had && room <= 0 && (live || f.file != "" || a.err != nil) {
				s.noteProblem(f, fmt.Sprintf("%d tenants have rules already, which is the limit for this much memory", maxTenants(s.memoryMiB)))
				continue
			}
			s.updateTenant(f, a, unreachable != nil)
			if !had && f.rules != nil {
				room--
			}
		}
	}
}

// updateTenant logs a problem when it is new, and leaves an outage of Redis to the main rules' follower to report.
func (s *Source) updateTenant(f *follower, a answer, outage bool) {
	before := f.state.Problem
	problem := f.update(a, func() error { return s.recallTenant(f) })
	if outage && f.rules == nil && f.file == "" && f.known.record != nil {
		problem, f.state.Problem = nil, "" // the tenant is known to have no rules
	}
	if problem != nil && f.state.Problem != before && !outage {
		f.log.Warn("keeping the tenant's last good rules, if it has any", "version", f.state.Version, "reason", problem)
	}
	// A record in Kafka may hold a temporary change that has been rolled back, so even having no rules must replace it.
	nothingToRecord := s.recordOf(tenantRecord+f.tenant) == nil && (f.known.record == nil || f.known.Lasting == nil && f.known.UseFile == "")
	if f.rules == nil && problem == nil {
		s.metrics.tenantStale.DeleteLabelValues(f.tenant)
		if f.file == "" && nothingToRecord {
			delete(s.tenants, f.tenant)
		}
		return
	}
	s.metrics.tenantStale.WithLabelValues(f.tenant).Set(metric.OneIf(problem != nil))
}

func (s *Source) noteProblem(f *follower, problem string) {
	if f.state.Problem != problem {
		f.log.Warn("the tenant's rules do not apply", "reason", problem)
	}
	f.state.Problem = problem
	s.metrics.tenantStale.WithLabelValues(f.tenant).Set(1)
}

// askRedisFor reads some tenants' keys in one round trip, unless Redis is known to be unreachable. It notes if it becomes so.
func (s *Source) askRedisFor(ctx context.Context, followers []*follower, unreachable *error) []answer {
	answers := make([]answer, len(followers))
	if s.store == nil || *unreachable != nil {
		for i := range answers {
			answers[i].err = *unreachable
		}
		return answers
	}
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	pipe, readings := s.store.client.Pipeline(), make([]reading, len(followers))
	for i, f := range followers {
		readings[i] = f.store.startRead(ctx, pipe)
	}
	_, _ = pipe.Exec(ctx) // each command has its own error
	for i, f := range followers {
		answers[i].snapshot, answers[i].err = f.store.finishRead(readings[i])
		if outOfReach(answers[i].err) {
			*unreachable = answers[i].err
		}
	}
	return answers
}

// findTenants gives a follower to each tenant that may have rules, and tells each follower of its file.
func (s *Source) findTenants(ctx context.Context, askRedis bool) {
	var names []string
	if found := s.recalled.Load(); found != nil {
		for name := range *found {
			if tenant, ok := strings.CutPrefix(name, tenantRecord); ok {
				names = append(names, tenant)
			}
		}
	}
	names = slices.AppendSeq(names, maps.Keys(s.tenantFiles))
	if s.store != nil && askRedis {
		names = append(names, s.searchRedis(ctx)...)
	}
	for _, name := range names {
		if err := api.CheckRuledTenant(name); err != nil {
			s.log.Warn("ignoring a tenant's rules", "tenant", fmt.Sprintf("%.200q", name), "reason", err)
		} else if len(s.tenants) < maxFollowers {
			s.followerOf(name)
		}
	}
	for name, f := range s.tenants {
		f.file = s.tenantFiles[name]
	}
}

// listTenantFiles keeps the last list after an error.
func (s *Source) listTenantFiles() error {
	files, err := tenantFilesIn(s.tenantDir)
	if err != nil {
		return fmt.Errorf("tenant_rules_dir: %w", err)
	}
	s.tenantFiles = files
	return nil
}

// tenantFilesIn returns the path of each tenant's file. It passes over hidden entries, which Kubernetes and editors make.
func tenantFilesIn(dir string) (map[string]string, error) {
	if dir == "" {
		return nil, nil
	}
	entries, err := os.ReadDir(dir)
	files := map[string]string{}
	for _, entry := range entries {
		name, extension := entry.Name(), filepath.Ext(entry.Name())
		if !strings.HasPrefix(name, ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(extension)) {
			files[strings.TrimSuffix(name, extension)] = filepath.Join(dir, name)
		}
	}
	return files, err
}

// searchRedis returns the tenants that `rules push` has listed, and some of those that have a key.
//
// Only a scan finds the key of a plain SET. Redis may hold millions of other keys, so each poll takes
// the scan one step on. The first takes it as far as it can. A search that fails is tried again at the next poll.
func (s *Source) searchRedis(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	names := s.store.client.SRandMemberN(ctx, s.store.tenantsKey, maxFollowers).Val()
	for {
		more, next, err := s.store.scanTenants(ctx, s.cursor)
		if err != nil {
			break
		}
		names, s.cursor = append(names, more...), next
		if next == 0 || s.searched {
			break
		}
	}
	s.searched = true
	return names
}

var globEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "]", `\]`)

func (s *Store) scanTenants(ctx context.Context, cursor uint64) (tenants []string, next uint64, err error) {
	const step = 2500
	var server redis.Cmdable = s.client
	if cluster, ok := s.client.(*redis.ClusterClient); ok {
		if server, err = cluster.MasterForKey(ctx, s.tenantsKey); err != nil {
			return nil, 0, err
		}
	}
	keys, next, err := server.Scan(ctx, cursor, globEscaper.Replace(s.tenantPrefix)+"*", step).Result()
	for _, key := range keys {
		tenant, _, _ := strings.Cut(strings.TrimPrefix(key, s.tenantPrefix), ":")
		tenants = append(tenants, tenant)
	}
	return tenants, next, err
}

func (s *Source) tenantStatus() (all []api.TenantRulesStatus) {
	for _, f := range s.tenantsInOrder() {
		if t := f.state; f.rules != nil || t.Problem != "" {
			all = append(all, api.TenantRulesStatus{
				Tenant: f.tenant, Origin: t.Origin, Version: t.Version, Since: t.Since, Problem: t.Problem, LastRefusal: t.LastRefusal,
			})
		}
	}
	return all
}
