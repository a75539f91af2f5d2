package rulesource

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2/server"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/testbed"
)

const tenantKey = "{sampler:rules}:tenant:"

// expectAll polls everything once, and checks the policies in force and the tenants that have a problem.
func (w *world) expectAll(policies string, troubled ...string) {
	w.Helper()
	w.source.poll(w.Context())
	var problems []string
	for _, t := range w.source.Status().Tenants {
		if t.Problem != "" {
			problems = append(problems, t.Tenant)
		}
	}
	if got := strings.Join(w.source.Current().Names(), " "); got != policies || fmt.Sprint(problems) != fmt.Sprint(troubled) {
		w.Fatalf("policies %q, want %q with problems for %v; status %+v", got, policies, troubled, w.source.Status())
	}
}

func (w *world) setFor(tenant, text string) { testbed.Check(w, w.redis.Set(tenantKey+tenant, text)) }

func (w *world) pushFor(tenant, name string, edit Edit) {
	w.Helper()
	_, err := w.store.Tenant(tenant).Push(w.Context(), named(name), edit)
	testbed.Check(w, err)
}

func (w *world) remove(tenant string) {
	w.Helper()
	_, err := w.store.Tenant(tenant).UseFile(w.Context(), Edit{})
	testbed.Check(w, err)
}

func TestOneTenantsDocumentHarmsNoOther(t *testing.T) {
	w := newWorld(t, "")
	w.set(named("main"))
	w.setFor("a", named("1"))
	w.pushFor("b", "1", Edit{})
	w.setFor("not a name", named("1"))
	w.expectAll("main a/1 b/1")
	first := w.source.Current()

	w.setFor("a", broken)
	w.setFor("huge", named("1")+strings.Repeat("#", 1<<20))
	w.redis.HSet(tenantKey+"hash", "a", "b")
	w.expectAll("main a/1 b/1", "a", "hash", "huge")
	if w.source.Current() != first || w.source.Status().Problem != "" {
		t.Error("a refused document changed the rules, or made them stale")
	}
	w.pushFor("b", "2", Edit{})
	w.redis.Del(tenantKey + "a")
	w.redis.Del(tenantKey + "hash")
	w.redis.Del(tenantKey + "huge")
	w.expectAll("main a/1 b/2", "a")
	w.remove("a")
	w.expectAll("main b/2")

	w.set(named("main") + "tenant_ceilings: [{max_spans_per_second: 1}]")
	w.expectAll("main b/2 b/tenant_ceilings.max_spans_per_second")
}

func TestAPushIsFoundWithoutAScan(t *testing.T) {
	w := newWorld(t, "")
	intercept(w.redis, "SCAN", func(client *server.Peer) { client.WriteError("NOPERM no scan") })
	w.set(named("main"))
	w.pushFor("a", "1", halfHour)
	w.expectAll("main a/1")

	testbed.Check(t, w.store.announce(t.Context(), w.source.replica("pod-1")))
	if _, err := w.store.Tenant("a").WaitApplied(t.Context(), Version(named("1"))); err != nil {
		t.Error(err)
	}
	w.redis.FastForward(time.Hour)
	w.expectAll("main")
}

func TestTenantsFollowTheirFiles(t *testing.T) {
	t.Setenv("SECRET", "hunter2")
	w := newWorld(t, named("main"))
	w.cfg.TenantRulesDir = t.TempDir()
	write := func(file, name string) string {
		path := filepath.Join(w.cfg.TenantRulesDir, file)
		testbed.Check(t, os.WriteFile(path, []byte(named(name)), 0o600))
		return path
	}
	write("a.yaml", "${env:SECRET}")
	write(".a.yaml", "hidden")
	b := write("b.yml", "1")
	w.restart()
	before := w.source.store.Tenant("b").Baseline(t.Context())
	change, err := w.store.Tenant("b").Push(t.Context(), named("pushed"), halfHour)
	if testbed.Check(t, err); !strings.Contains(fmt.Sprint(before.Effects(change)), "takes away or changes: 1.") {
		t.Errorf("over a file, the effects are %q", before.Effects(change))
	}
	w.expectAll("main a/${env:SECRET} b/pushed")
	w.remove("b")
	w.expectAll("main a/${env:SECRET} b/1")

	w.cfg.Redis.URL = ""
	w.restart()
	w.expectAll("main a/${env:SECRET} b/1")
	for tenant, want := range map[string]string{"a": "[main a/new b/1]", "c": "[main a/${env:SECRET} b/1 c/new]", "": "[new a/${env:SECRET} b/1]"} {
		rules, err := CurrentWith(t.Context(), w.cfg, quiet, tenant, write("new.txt", "new"))
		if testbed.Check(t, err); fmt.Sprint(rules.Names()) != want {
			t.Errorf("in place of %q: %v", tenant, rules.Names())
		}
	}

	// An editor replaces the file, and is seen both without it and with half of it.
	testbed.Check(t, os.Remove(b))
	w.expectAll("main a/${env:SECRET} b/1")
	write("b.yml", "half")
	w.expectAll("main a/${env:SECRET} b/1")
	testbed.Check(t, os.Remove(b))
	w.expectAll("main a/${env:SECRET} b/1")
	w.expectAll("main a/${env:SECRET}")
}

func TestNoRulesApplyUntilTheTenantsFilesAreFound(t *testing.T) {
	w := newWorld(t, named("main"))
	w.cfg.TenantRulesDir = filepath.Join(t.TempDir(), "teams")
	w.restart()
	w.expect("", "tenant_rules_dir")
	testbed.Check(t, os.Mkdir(w.cfg.TenantRulesDir, 0o700))
	testbed.Check(t, os.WriteFile(filepath.Join(w.cfg.TenantRulesDir, "a.YAML"), []byte(named("1")), 0o600))
	w.expectAll("main a/1")
	testbed.Check(t, os.RemoveAll(w.cfg.TenantRulesDir))
	w.expect("main", "tenant_rules_dir")
	w.expectAll("main a/1", "a")
}

func TestATenantsNewFileAppliesWhileRedisIsDown(t *testing.T) {
	w := newWorld(t, "")
	w.cfg.TenantRulesDir = t.TempDir()
	w.withKafka("").adopt("main")
	w.redis.Close()
	testbed.Check(t, os.WriteFile(filepath.Join(w.cfg.TenantRulesDir, "a.yaml"), []byte(named("1")), 0o600))
	w.expectAll("main a/1", "a")
}

func TestATenantsChangeThatWasRolledBackDoesNotReturn(t *testing.T) {
	w := newWorld(t, "").withKafka("")
	w.set(named("main"))
	w.pushFor("a", "all", halfHour)
	w.expectAll("main a/all")
	w.record()
	_, err := w.store.Tenant("a").Rollback(t.Context(), "", Edit{})
	testbed.Check(t, err)
	for range 2 { // the first look at Kafka finds the record, and the second replaces it
		w.expectAll("main")
		w.record()
	}
	w.redis.Close()
	w.restart()
	w.expectAll("main")
}

func TestRecordsAreFoundWhileAReplicaRefreshesThemAfterALongStop(t *testing.T) {
	w := newWorld(t, "").withKafka("")
	topic, err := w.topics().ensureTopic(t.Context())
	testbed.Check(t, err)
	packed, err := (&record{Format: storedFormat, Lasting: &recordedRules{Version: "v", Document: named("1")}}).marshal()
	testbed.Check(t, err)
	w.produce(topic, string(w.topics().key(tenantRecord+"a", 0)), packed, time.Now().Add(-24*time.Hour))
	w.produce(topic, string(w.topics().key(mainRecord, 0)), packed, time.Now())
	w.redis.Close()
	w.expectAll("1 a/1", "a")
}

func TestOverridesAreListedWithoutValidRules(t *testing.T) {
	w := newWorld(t, "").withKafka("")
	o := w.keep("a=1")
	listed, err := Overrides(t.Context(), w.cfg, quiet)
	if testbed.Check(t, err); len(listed) != 1 || listed[0].ID != o.ID {
		t.Errorf("listed %+v, want %+v", listed, o)
	}
}

func TestTheNumberOfTenantsFollowsFromMemory(t *testing.T) {
	w := newWorld(t, "").withKafka("")
	w.source.memoryMiB = 128
	w.set(named("main"))
	names := []string{"main"}
	for i := range 64 {
		w.setFor(fmt.Sprint("t", 10+i), named("1"))
		names = append(names, fmt.Sprintf("t%d/1", 10+i))
	}
	want := strings.Join(names, " ")
	w.expectAll(want)
	w.record()
	w.setFor("a", named("1"))
	w.expectAll(want, "a")
	w.restart()
	w.source.memoryMiB = 128
	w.expectAll(want, "a")
}

func (w *world) keep(condition string) api.Override {
	w.Helper()
	o, err := w.store.AddOverride(w.Context(), api.Override{Where: []string{condition}, MaxSpansPerSecond: 10}, time.Hour)
	testbed.Check(w, err)
	return o
}

func TestTenantsAndOverridesOutliveRedis(t *testing.T) {
	for name, withKafka := range map[string]func(*world) *world{
		"own topic": func(w *world) *world { return w.withKafka("") }, "journal": (*world).withOnlyTheJournal,
	} {
		t.Run(name, func(t *testing.T) {
			w := withKafka(newWorld(t, ""))
			w.set(named("main"))
			w.setFor("a", named("1"))
			w.pushFor("gone", "1", Edit{})
			w.redis.SetTime(time.Now().Add(-time.Minute))
			first := w.keep("customer.id=1")
			w.redis.SetTime(time.Now())
			second := w.keep("customer.id=2")
			both := first.Policy() + " " + second.Policy()
			w.expectAll("main " + both + " a/1 gone/1")
			w.record()
			w.remove("gone")
			w.push("pushed", Edit{})
			w.expectAll("pushed " + both + " a/1")
			w.record()

			// Only the main rules come back, as they would from CI.
			w.redis.FlushAll()
			w.set(named("main"))
			w.restart()
			w.expectAll("main "+both+" a/1", "a")
			testbed.Check(t, w.store.CancelOverride(t.Context(), first))
			w.expectAll("main "+second.Policy()+" a/1", "a")
			w.record()

			w.redis.Close()
			w.restart()
			w.expectAll("main "+second.Policy()+" a/1", "a")
			for i := range w.source.overrides {
				w.source.overrides[i].Expires = time.Now()
			}
			w.source.publish()
			if got := fmt.Sprint(w.source.Current().Names(), w.source.Status().Overrides); got != "[main a/1] []" {
				t.Errorf("after their end: %s", got)
			}
		})
	}
}

func TestOverridesHaveLimits(t *testing.T) {
	w := newWorld(t, "")
	for condition, want := range map[string]string{"customer.id": "key=value", "=1": "key=value", "a=\x1b": "printable"} {
		_, err := w.store.AddOverride(t.Context(), api.Override{Where: []string{condition}, MaxSpansPerSecond: 1}, time.Hour)
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: %v", condition, err)
		}
	}
	for range maxOverrides {
		w.keep("a=1")
	}
	if _, err := w.store.AddOverride(t.Context(), api.Override{Where: []string{"a=1"}, MaxSpansPerSecond: 1}, time.Hour); err == nil {
		t.Error("one override too many")
	}
	w.redis.SetTime(time.Now().Add(2 * time.Hour))
	last := w.keep("a=1")
	w.redis.HSet(w.store.overridesKey, "junk", "{", "empty", "{}")
	w.set(named("main"))
	w.expectAll("main " + last.Policy())
}

// Replicas write these, so every later release must open them.
func TestAStoredOverrideStillOpens(t *testing.T) {
	w := newWorld(t, "")
	w.set(named("main"))
	w.redis.HSet("{sampler:rules}:overrides", "abc",
		`{"format":1,"id":"abc","where":["a=1"],"max_spans_per_second":5,"created":"2200-01-01T00:00:00Z","expires":"2200-01-01T01:00:00Z"}`)
	w.expectAll("main keep:abc")
}
