package rulesource

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tailrace/tailrace/internal/testbed"
)

// memoryStorage is a Storage that fails to load while err is set.
type memoryStorage struct {
	values map[string]Saved
	err    error
}

func (m *memoryStorage) Load(context.Context) (map[string]Saved, error) {
	return maps.Clone(m.values), m.err
}

func (m *memoryStorage) Save(_ context.Context, name string, value []byte) error {
	m.values[name] = Saved{value, time.Now()}
	return nil
}

func (*memoryStorage) Close() {}

func (w *world) restartOn(storage *memoryStorage) {
	w.restart()
	w.source.recorder = &recorder{storage}
}

func (w *world) writeFor(tenant, text string) {
	if w.cfg.TenantRulesDir == "" {
		w.cfg.TenantRulesDir = w.TempDir()
	}
	testbed.Check(w, os.WriteFile(filepath.Join(w.cfg.TenantRulesDir, tenant+".yaml"), []byte(text), 0o600))
}

func TestNothingIsJudgedUntilTheTenantsRulesAreKnown(t *testing.T) {
	for name, give := range map[string]func(*world){
		"a file":     func(w *world) { w.writeFor("a", named("1")) },
		"a lost key": func(w *world) { w.pushFor("a", "1", Edit{}) },
	} {
		t.Run(name, func(t *testing.T) {
			w, storage := newWorld(t, ""), &memoryStorage{values: map[string]Saved{}}
			w.set(named("main"))
			give(w)
			w.restartOn(storage)
			w.expectAll("main a/1")
			w.record()
			lost := w.redis.Del(tenantKey + "a")

			storage.err = context.DeadlineExceeded
			w.restartOn(storage)
			w.expect("", "deadline exceeded")
			select {
			case <-w.source.loaded:
				t.Error("the replica may start")
			default:
			}
			if status := w.source.Status(); status.Version != "" || testutil.ToFloat64(w.source.metrics.loaded) != 0 {
				t.Errorf("rules are reported as in force: %+v", status)
			}
			if storage.err = nil; lost {
				w.expectAll("main a/1", "a")
			} else {
				w.expectAll("main a/1")
			}
			testbed.Check(t, w.source.Wait(t.Context()))
		})
	}
}

func TestAReplicaWaitsForNoRecordThatCannotHelp(t *testing.T) {
	w := newWorld(t, "")
	w.set(named("main"))
	w.restartOn(&memoryStorage{err: context.DeadlineExceeded})
	w.expectAll("main")
	w.setFor("a", named("1"))
	w.restartOn(&memoryStorage{err: context.DeadlineExceeded})
	w.expectAll("main a/1")

	w.writeFor("b", named("1"))
	w.restartOn(&memoryStorage{err: fmt.Errorf("reading: %w", kerr.TopicAuthorizationFailed)})
	w.expectAll("main a/1 b/1")
	w.restartOn(&memoryStorage{values: map[string]Saved{tenantRecord + "b": {Value: []byte("damaged")}}})
	w.expectAll("main a/1 b/1", "b")
}

// A tool judges nothing for the group, so it names the tenants in doubt where a replica would wait.
func TestAToolGetsTheRulesThatAreKnownWithoutTheRecord(t *testing.T) {
	w := newWorld(t, "")
	w.set(named("main"))
	w.writeFor("a", named("1"))
	w.restartOn(&memoryStorage{err: context.DeadlineExceeded})
	testbed.Check(t, w.source.pollOnce(t.Context()))
	if status := w.source.Status(); status.Problem != "" || len(status.Tenants) != 1 || status.Tenants[0].Problem == "" {
		t.Errorf("got %+v", status)
	}
}
