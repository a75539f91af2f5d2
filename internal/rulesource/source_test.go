package rulesource

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

const (
	key    = "sampler:rules"
	broken = "policies: [{name: typo, type: latncy}]"
)

var quiet = slog.New(slog.DiscardHandler)

// named returns rules that can be told apart by their one policy's name.
func named(name string) string {
	return fmt.Sprintf("policies: [{name: '%s', type: always_sample}]\n", name)
}

// world is a Redis, a rules file and a source that the test polls by hand.
type world struct {
	*testing.T
	redis  *fakes.Redis
	broker *fakes.Broker // nil unless the test records rules
	cfg    api.Config
	source *Source
	store  *Store
}

// newWorld has a rules file unless file is empty.
func newWorld(t *testing.T, file string) *world {
	w := &world{T: t, redis: testbed.Redis(t), cfg: api.DefaultConfig()}
	w.cfg.Redis.URL = api.Secret(w.redis.URL)
	if file != "" {
		w.cfg.RulesFile = filepath.Join(t.TempDir(), "rules.yaml")
		w.write(file)
	}
	w.source = w.newSource()
	w.store = w.source.store
	return w
}

func (w *world) newSource() *Source {
	source, err := NewSource(w.cfg, Options{UseKafka: w.broker != nil}, quiet, prometheus.NewRegistry())
	testbed.Check(w, err)
	w.Cleanup(source.close)
	return source
}

func (w *world) set(text string) { testbed.Check(w, w.redis.Set(key, text)) }
func (w *world) write(text string) {
	testbed.Check(w, os.WriteFile(w.cfg.RulesFile, []byte(text), 0o600))
}

// expect polls once, and checks the policy in force and the problem reported. Empty means none.
func (w *world) expect(name, problem string) {
	w.Helper()
	w.source.poll(w.Context())
	got := ""
	if rules := w.source.Current(); rules != nil {
		got = rules.Names()[0]
	}
	reported := w.source.Status().Problem
	if got != name || !strings.Contains(reported, problem) || (reported == "") != (problem == "") {
		w.Fatalf("policy %q with problem %q, want %q with %q", got, reported, name, problem)
	}
}

func TestTheLastGoodRulesStay(t *testing.T) {
	w := newWorld(t, "")
	w.expect("", "does not exist")
	w.set(named("a"))
	w.expect("a", "")
	first := w.source.Current()

	w.set(broken)
	w.expect("a", "line 1")
	w.expect("a", "latency")
	w.set("")
	w.expect("a", "refused")
	w.set(named("huge") + strings.Repeat("#", yamldoc.MaxBytes))
	w.expect("a", "limit of 4 MiB")
	w.redis.Del(key)
	w.expect("a", "does not exist")
	w.redis.HSet(key, "a", "b")
	w.expect("a", "WRONGTYPE")
	w.redis.Del(key)
	w.set(named("a"))
	w.expect("a", "")
	w.redis.Close()
	w.expect("a", "read the Redis key")

	m := w.source.metrics
	got := fmt.Sprint(testutil.ToFloat64(m.reloads), testutil.ToFloat64(m.refusals), testutil.ToFloat64(m.redisUp), testutil.ToFloat64(m.stale))
	if got != "1 3 0 1" || w.source.Current() != first {
		t.Errorf("reloads, refusals, up, stale: %s; same pointer: %v", got, w.source.Current() == first)
	}
}

func TestTheFileStandsInOnlyForAKeyKnownNotToExist(t *testing.T) {
	w := newWorld(t, named("file"))
	w.redis.SetError("ERR away")
	w.expect("", "away")
	w.redis.SetError("")
	w.set(broken)
	w.expect("", "refused")
	w.redis.Del(key)
	w.expect("file", "")
	w.set(named("redis"))
	w.expect("redis", "")
	w.write(named("shadowed"))
	w.expect("redis", "")

	w.redis.FlushAll()
	w.expect("redis", "has gone")
	w.expect("redis", "has gone")
	w.write(named("edited"))
	w.expect("redis", "has gone")
	w.expect("redis", "has gone")
	w.useFile()
	w.expect("edited", "")
}

func TestAFileIsAppliedOnceItHoldsStill(t *testing.T) {
	w := newWorld(t, named("a"))
	w.cfg.Redis.URL = ""
	w.source = w.newSource()
	w.expect("a", "")
	w.write(named("half written"))
	w.expect("a", "")
	w.write(named("b"))
	w.expect("a", "")
	w.expect("b", "")
	testbed.Check(t, os.Remove(w.cfg.RulesFile))
	w.expect("b", "no such file")
}

func TestVariablesExpandInFilesOnlyAndAreNeverShown(t *testing.T) {
	t.Setenv("NAME", "expanded")
	t.Setenv("SECRET", "hunter2(")
	w := newWorld(t, "exporters: {otlp: {headers: {key: hunter2, other: '${env:UNSET}'}}}\nprocessors:\n  tail_sampling:\n    "+named("${env:NAME}"))
	w.expect("expanded", "")
	if shown := w.source.Status().Document; !strings.Contains(shown, "${env:NAME}") || strings.Contains(shown, "hunter2") {
		t.Errorf("shown: %s", shown)
	}
	w.write("policies: [{name: a, type: string_attribute, string_attribute: {key: k, enabled_regex_matching: true, values: ['${env:SECRET}']}}]")
	w.expect("expanded", "")
	w.expect("expanded", "refused")
	if status := w.source.Status(); strings.Contains(status.Problem+status.LastRefusal.Reason, "hunter2") {
		t.Errorf("shown: %s", status.Problem)
	}
	w.set(named("${env:NAME}"))
	w.expect("${env:NAME}", "")
}

func TestPushWaitsForRunningReplicas(t *testing.T) {
	w := newWorld(t, "")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	sources, done := []*Source{w.newSource(), w.newSource()}, make(chan struct{}, 2)
	for _, s := range sources {
		go func() { s.Run(ctx); done <- struct{}{} }()
	}
	registered := func() int {
		replicas, err := w.store.Replicas(t.Context())
		testbed.Check(t, err)
		return len(replicas)
	}
	testbed.Eventually(t, "both to register", func() bool { return registered() == 2 })
	replicas, err := w.store.WaitApplied(ctx, w.push("a", Edit{}).Version)
	testbed.Check(t, err)
	for _, s := range sources {
		if s.Current() == nil || s.Wait(ctx) != nil || len(replicas) != 2 {
			t.Errorf("the wait ended early, with %v", replicas)
		}
	}
	stop()
	<-done
	<-done
	if n := registered(); n != 0 {
		t.Errorf("%d replicas stayed registered", n)
	}
}

func TestWaitNamesWhatItLacks(t *testing.T) {
	w := newWorld(t, "")
	version := w.push("a", Edit{}).Version
	expect := func(want string) {
		t.Helper()
		// On a busy machine the time may run out before Redis has answered once.
		var err error
		for timeout := 100 * time.Millisecond; timeout < testbed.Patience; timeout *= 2 {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			_, err = w.store.WaitApplied(ctx, version)
			cancel()
			if !strings.Contains(fmt.Sprint(err), "no answer from Redis") {
				break
			}
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	expect("no replica is registered")
	testbed.Check(t, w.store.announce(t.Context(), Replica{Name: "old", LastRefusal: &api.RulesRefusal{Version: version, Reason: "too new"}}))
	expect("old refused it (too new)")
	w.redis.SetTime(time.Now().Add(replicaTimeout))
	testbed.Check(t, w.store.announce(t.Context(), Replica{Name: "new", Version: version}))
	expect("<nil>")
	w.push("b", Edit{})
	expect("has been replaced")
}
