package rulesource

import (
	"cmp"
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

const (
	// maxFollowers bounds the tenants that have a document, valid or not. Those in the group's record are never turned away.
	maxFollowers = 2000
	// maxSkipped bounds how many of the tenants beyond that are named.
	maxSkipped = 20
)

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

// takesPlace reports whether a tenant counts towards maxFollowers.
func (f *follower) takesPlace() bool { return f.rules != nil || f.state.Problem != "" }

// pollTenants follows the rules of each tenant that the record, the directory or Redis knows of.
// A name keeps its follower only while it has rules, a problem, or a record to replace.
func (s *Source) pollTenants(ctx context.Context, unreachable error) {
	room, places := maxTenants(s.memoryMiB), maxFollowers
	for _, f := range s.tenants {
		if f.rules != nil {
			room--
		}
		if f.takesPlace() {
			places--
		}
	}
	var skipped []string
	const perRoundTrip = 32 // bounds the documents that are in memory at once
	for names := range slices.Chunk(s.findTenants(ctx, unreachable == nil), perRoundTrip) {
		var some []*follower
		for _, name := range names {
			f := s.followerOf(name)
			f.file, some = s.tenantFiles[name], append(some, f)
		}
		for i, a := range s.askRedisFor(ctx, some, &unreachable) {
			f := some[i]
			had, hadPlace := f.rules != nil, f.takesPlace()
			_, live := a.live()
			switch wants := live || f.file != "" || a.err != nil; {
			case wants && !hadPlace && places <= 0 && s.recordOf(tenantRecord+f.tenant).record == nil:
				delete(s.tenants, f.tenant)
				skipped = append(skipped, f.tenant)
			case wants && !had && room <= 0:
				s.noteProblem(f, fmt.Sprintf("%d tenants have rules already, which is the limit for this much memory", maxTenants(s.memoryMiB)))
			default:
				s.updateTenant(f, a, unreachable != nil)
			}
			if !had && f.rules != nil {
				room--
			}
			if has := f.takesPlace(); has && !hadPlace {
				places--
			} else if hadPlace && !has {
				places++
			}
		}
	}
	s.noteSkipped(skipped)
}

// noteSkipped reports the tenants that got no place.
func (s *Source) noteSkipped(names []string) {
	s.skipped = nil
	if len(names) == 0 {
		return
	}
	problem := fmt.Sprintf("%d tenants have valid or refused rules already, which is the limit; tenants ignored: %d", maxFollowers, len(names))
	names = names[:min(len(names), maxSkipped)]
	for _, name := range names {
		s.skipped = append(s.skipped, api.TenantRulesStatus{Tenant: name, Problem: problem})
	}
	s.log.Warn("ignoring some tenants' rules", "tenants", strings.Join(names, " "), "reason", problem)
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
	if f.rules == nil && problem == nil {
		s.metrics.tenantStale.DeleteLabelValues(f.tenant)
		// Rules that were removed or rolled back must be replaced in the record first, or they could return.
		if f.file == "" && !s.recordOf(tenantRecord+f.tenant).mayHoldRules() {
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

// findTenants returns each tenant that may have rules, in the order in which they get places.
func (s *Source) findTenants(ctx context.Context, askRedis bool) []string {
	names := slices.Collect(maps.Keys(s.tenants))
	if found := s.recalled.Load(); found != nil {
		for name, stored := range *found {
			if tenant, ok := strings.CutPrefix(name, tenantRecord); ok && stored.mayHoldRules() {
				names = append(names, tenant)
			}
		}
	}
	names = slices.AppendSeq(names, maps.Keys(s.tenantFiles))
	if s.store != nil && askRedis {
		names = append(names, s.searchRedis(ctx)...)
	}
	ranks := map[string]int{}
	for _, name := range names {
		switch err := api.CheckRuledTenant(name); {
		case err != nil:
			s.log.Warn("ignoring a tenant's rules", "tenant", fmt.Sprintf("%.200q", name), "reason", err)
		case s.recordOf(tenantRecord+name).record != nil: // so that a replica that starts gives its places to the same tenants
			ranks[name] = 0
		case s.tenants[name] != nil: // so that the places that these give up are free for the rest
			ranks[name] = 1
		case s.tenantFiles[name] != "": // a name in Redis may be only that of a removed tenant
			ranks[name] = 2
		default:
			ranks[name] = 3
		}
	}
	return slices.SortedFunc(maps.Keys(ranks), func(a, b string) int { return cmp.Or(cmp.Compare(ranks[a], ranks[b]), strings.Compare(a, b)) })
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
	all = append(all, s.skipped...)
	slices.SortFunc(all, func(a, b api.TenantRulesStatus) int { return strings.Compare(a.Tenant, b.Tenant) })
	return all
}
