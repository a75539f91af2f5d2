package rulesource

import (
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/tailrace/tailrace/api"
)

func TestOnlyOverridesInForceAreReported(t *testing.T) {
	w := newWorld(t, "")
	w.set(named("main"))
	w.expectAll("main")
	w.source.overrides = []storedOverride{{Override: api.Override{ID: "invalid", Expires: time.Now().Add(time.Hour)}}}
	for range 2 { // the second time, nothing is compiled
		w.source.publish()
		if got := w.source.Status().Overrides; len(got) != 0 || testutil.ToFloat64(w.source.metrics.overrides) != 0 {
			t.Errorf("reported %+v", got)
		}
	}
}
