package rulesource

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

var halfHour = Edit{For: new(30 * time.Minute)}

func (w *world) push(name string, edit Edit) Change {
	w.Helper()
	change, err := w.store.Push(w.Context(), named(name), edit)
	testbed.Check(w, err)
	return change
}

func (w *world) rollback(target string) {
	w.Helper()
	_, err := w.store.Rollback(w.Context(), target, Edit{})
	testbed.Check(w, err)
}

func TestRollback(t *testing.T) {
	w := newWorld(t, "")
	w.set(named("plain"))
	w.push("a", Edit{})
	w.rollback("")
	w.expect("plain", "")

	w.set(broken)
	w.push("b", Edit{})
	w.rollback("") // not to the broken one
	w.expect("plain", "")
	w.rollback("2")
	w.expect("a", "")
	w.rollback(Version(named("b")))
	w.expect("b", "")
	for target, want := range map[string]string{"99": "no revision", Version(broken): "latncy"} {
		if _, err := w.store.Rollback(t.Context(), target, Edit{}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("to %s: %v", target, err)
		}
	}
}

func TestConcurrentPushesAreEachRecordedOrRefused(t *testing.T) {
	w := newWorld(t, "")
	base := w.push("base", Edit{})
	errs := make([]error, 16)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { _, errs[i] = w.store.Push(t.Context(), named(fmt.Sprint(i)), Edit{}) })
	}
	wg.Wait()
	history, err := w.store.History(t.Context())
	testbed.Check(t, err)
	changes := history.Changes
	for i, err := range errs {
		recorded := slices.ContainsFunc(changes, func(c Change) bool { return c.Document == named(fmt.Sprint(i)) })
		if recorded != (err == nil) || err != nil && !errors.Is(err, ErrConflict) {
			t.Errorf("push %d: recorded %v, error %v", i, recorded, err)
		}
	}
	for i, c := range changes[:len(changes)-1] {
		if before := changes[i+1]; c.Replaced != before.Version || c.Revision != before.Revision+1 {
			t.Errorf("%+v does not follow %+v", c, before)
		}
	}
	if _, err := w.store.Push(t.Context(), named("late"), Edit{IfVersion: base.Version}); !errors.Is(err, ErrConflict) {
		t.Errorf("a push against an old version: %v", err)
	}
	w.push("current", Edit{IfVersion: history.Live})
}

func TestAPlainSetDuringAPushWins(t *testing.T) {
	w := newWorld(t, "")
	_, err := w.store.write(t.Context(), Edit{}, func(snapshot, []Change) (Change, error) {
		w.set(named("plain"))
		return Change{Document: named("pushed")}, nil
	})
	if !errors.Is(err, ErrConflict) {
		t.Error(err)
	}
	w.expect("plain", "")
}

func TestATemporaryChangeEnds(t *testing.T) {
	// outlast checks that the change survives an event, then moves the replica's clock to its end.
	outlast := func(event func(*world), problem string) func(*world) {
		return func(w *world) {
			seen := w.source.known.Temporary
			event(w)
			w.expect("incident", problem)
			seen.Until = time.Now()
		}
	}
	for name, test := range map[string]struct {
		end           func(*world)
		want, problem string
	}{
		"by itself":           {func(w *world) { w.redis.FastForward(30 * time.Minute) }, "base", ""},
		"plain SET":           {func(w *world) { w.set(named("new")) }, "new", ""},
		"a push":              {func(w *world) { w.push("base", Edit{}) }, "base", ""},
		"a rollback":          {func(w *world) { w.rollback("") }, "base", ""},
		"with Redis down":     {outlast(func(w *world) { w.redis.Close() }, "read the Redis key"), "base", "read the Redis key"},
		"with Redis emptied":  {outlast(func(w *world) { w.redis.FlushAll() }, "does not exist"), "base", "does not exist"},
		"with the key broken": {outlast(func(w *world) { w.set(broken) }, "refused"), "base", "refused"},
		"made lasting":        {outlast(func(w *world) { w.push("incident", Edit{}) }, ""), "incident", ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "")
			w.push("base", Edit{})
			w.push("first try", halfHour)
			w.push("incident", halfHour)
			w.redis.FastForward(29 * time.Minute)
			w.expect("incident", "")
			test.end(w)
			w.expect(test.want, test.problem)
		})
	}
}

func TestATemporaryChangeNeedsSomethingToRevertTo(t *testing.T) {
	w := newWorld(t, "")
	if _, err := w.store.Push(t.Context(), named("incident"), halfHour); !strings.Contains(fmt.Sprint(err), "revert to") {
		t.Error(err)
	}
	w = newWorld(t, named("file"))
	for _, end := range []func(){func() { w.redis.FastForward(time.Hour) }, func() { w.rollback("") }} {
		w.push("incident", halfHour)
		w.expect("incident", "")
		end()
		w.expect("file", "")
	}
}

func TestHistoryIsBounded(t *testing.T) {
	w := newWorld(t, "")
	for i := range historyLength + 2 {
		w.push(fmt.Sprint(i), Edit{})
	}
	entries, err := w.redis.List("{sampler:rules}:history")
	if err != nil || len(entries) != historyLength || !strings.Contains(entries[0], `"revision":102`) {
		t.Errorf("%d entries, %v", len(entries), err)
	}
}

func TestAPlainSetOfUTF16CanBeRolledBackTo(t *testing.T) {
	w := newWorld(t, "")
	saved, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(named("plain"))
	testbed.Check(t, err)
	w.set(saved)
	w.expect("plain", "")
	w.push("a", Edit{})
	w.rollback("")
	w.expect("plain", "")
}

func TestPrepare(t *testing.T) {
	t.Setenv("NAME", "a: b")
	const block = "policies:\n  - name: %s\n    type: always_sample\n"
	for _, test := range []struct {
		text    string
		dollars Dollars
		want    string
	}{
		{"# why\n" + named("a"), Dollars{Expand: true}, "# why\n" + named("a")},
		{named("${env:NAME}"), Dollars{}, "line 1: ${...} and $$ are expanded in files but not in Redis"},
		{named("a$$"), Dollars{Literal: true}, named("a$$")},
		{named("${env:NAME}"), Dollars{Expand: true}, fmt.Sprintf(block, "'a: b'")},
		{"exporters: {key: '${env:KEY}'}\nprocessors:\n  tail_sampling:\n    " + named("null"), Dollars{}, fmt.Sprintf(block, `"null"`)},
	} {
		got, _, err := Prepare("", test.text, test.dollars)
		if err != nil {
			got, _, _ = strings.Cut(err.Error(), ";")
		}
		if got != test.want {
			t.Errorf("%q: got %q, want %q", test.text, got, test.want)
		}
	}
}

func TestATemporaryChangeNamesEverySettingThatItTakesAway(t *testing.T) {
	t.Setenv("ENFORCED", "0")
	w := newWorld(t, named("a")+"enforce_percentage: ${env:ENFORCED}\nrecord_policy: true\nfollow_links: false\nnum_traces: 5")
	before := w.store.Baseline(t.Context())
	if got := fmt.Sprint(before.Effects(w.push("a", halfHour))); !strings.Contains(got, "changes: record_policy, enforce_percentage.") {
		t.Error(got)
	}
}

func TestTheHistoryClaimsNoTimeForAPlainSet(t *testing.T) {
	w := newWorld(t, "")
	w.set(named("a"))
	w.push("b", Edit{})
	history, err := w.store.History(t.Context())
	testbed.Check(t, err)
	var text strings.Builder
	testbed.Check(t, history.WriteText(&text))
	if lines := strings.Split(text.String(), "\n"); strings.Contains(lines[1], "before") || !strings.Contains(lines[2], "before") {
		t.Error(text.String())
	}
}

func TestAListInAVariableIsStoredAsAList(t *testing.T) {
	const rules = "policies: [{name: p, type: string_attribute, string_attribute: {key: k, values: '${env:KEEP}'}}]"
	for variable, want := range map[string][]string{`["a"]`: {"a"}, `["a", "b,c"]`: {"a", "b,c"}, "a,b": {"a", "b"}, "- a\n- b": {"a", "b"}, "a": {"a"}} {
		t.Setenv("KEEP", variable)
		stored, _, err := Prepare("", rules, Dollars{Expand: true})
		testbed.Check(t, err)
		root, err := api.ParseRules(stored, yamldoc.Widest)
		testbed.Check(t, err)
		got, err := api.DecodeRules(root)
		if err != nil || !slices.Equal(got.Policies[0].StringAttribute.Values, want) {
			t.Errorf("%q was stored as %q: %v", variable, stored, err)
		}
	}
}

func TestPushRefusesWhatTheSmallestReplicaWould(t *testing.T) {
	w := newWorld(t, "")
	large := named("large") + strings.Repeat("#", 2<<20)
	for memory, want := range map[int]string{1024: "<nil>", 128: "limit of 1 MiB under a memory limit of 128 MiB"} {
		testbed.Check(t, w.store.announce(t.Context(), Replica{Name: "unknown"}))
		testbed.Check(t, w.store.announce(t.Context(), Replica{Name: "large", MemoryLimitMiB: 4096}))
		testbed.Check(t, w.store.announce(t.Context(), Replica{Name: "small", MemoryLimitMiB: memory}))
		if _, err := w.store.Push(t.Context(), large, Edit{}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	w.source.memoryMiB = 128
	w.expect("", "under a memory limit of 128 MiB")
}
