package rulesource

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/testbed"
)

func TestRemovedTenantsLeaveTheirPlaces(t *testing.T) {
	w, storage := newWorld(t, ""), &memoryStorage{values: map[string]Saved{}}
	removed, err := (&record{Format: storedFormat, UseFile: "WORD"}).marshal()
	testbed.Check(t, err)
	old := time.Now().Add(-2 * refreshAfter)
	for i := range maxFollowers {
		storage.values[fmt.Sprint(tenantRecord, "gone", i)] = Saved{removed, old}
		w.setFor(fmt.Sprint("gone", i, ":use-file"), "WORD")
	}
	w.set(named("main"))
	w.pushFor("new", "1", Edit{})
	w.restartOn(storage)
	w.expectAll("main new/1")
	w.record()
	if !storage.values[tenantRecord+"gone0"].Time.Equal(old) {
		t.Error("the record of a removed tenant is refreshed, so it never leaves the records that replicas read")
	}
	w.remove("new")
	w.expectAll("main")
	w.record()
	w.expectAll("main")
	if n := len(w.source.tenants); n != 0 {
		t.Errorf("%d tenants are still followed", n)
	}
}

func TestATenantWithoutAPlaceIsReported(t *testing.T) {
	w := newWorld(t, "")
	w.set(named("main"))
	for i := range maxFollowers {
		w.setFor(fmt.Sprint("broken", i), broken)
	}
	w.source.poll(t.Context())
	w.pushFor("new", "1", Edit{})
	w.source.poll(t.Context())
	reported := func(s api.TenantRulesStatus) bool { return s.Tenant == "new" && s.Problem != "" }
	if !slices.ContainsFunc(w.source.Status().Tenants, reported) || len(w.source.tenants) > maxFollowers {
		t.Errorf("the tenant is not reported, or %d followers are too many", len(w.source.tenants))
	}
	w.redis.Del(tenantKey + "broken0")
	w.source.poll(t.Context())
	if w.source.Current().Tenant("new") == nil || slices.ContainsFunc(w.source.Status().Tenants, reported) {
		t.Error("the tenant did not get the place that became free")
	}
}

func TestRemovingATenantReplacesItsDamagedRecord(t *testing.T) {
	w, storage := newWorld(t, ""), &memoryStorage{values: map[string]Saved{tenantRecord + "a": {[]byte("damaged"), time.Now()}}}
	w.set(named("main"))
	w.pushFor("a", "1", Edit{})
	w.remove("a")
	w.restartOn(storage)
	w.expectAll("main")
	w.record()
	found, err := w.source.readRecords(t.Context(), kafkaTimeout)
	if stored := found[tenantRecord+"a"]; err != nil || stored.err != nil || stored.holdsRules() {
		t.Errorf("the record is %+v, with the error %v", stored, err)
	}
}
