package policy_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
)

// A stream is traces of one shape, arriving at random across the fleet.
type stream struct {
	perSecond float64
	spans     []span

	seen, kept float64
	counted    float64 // what a backend rebuilds from the thresholds
}

func (s *stream) keptSpans() float64 { return s.kept * float64(len(s.spans)) }

// fleet is every partition's judge. Replicas do not appear, because a judge is the same wherever it runs.
type fleet struct {
	rules  *policy.Rules
	judges []*policy.Judge
	random *rand.Rand
	now    float64 // log time, in seconds
}

func newFleet(t *testing.T, document string, partitions int) *fleet {
	t.Helper()
	f := &fleet{rules: load(t, document), random: rand.New(rand.NewPCG(7, uint64(partitions))), now: 1e6}
	for range partitions {
		f.judges = append(f.judges, f.rules.NewJudge(partitions, nil))
	}
	return f
}

func (f *fleet) decide(s policy.Summary) policy.Verdict {
	jitter := f.random.Float64() / 50 // so log time steps back at times
	return f.judges[f.random.IntN(len(f.judges))].Decide(randomID(f.random), s, time.Duration((f.now+jitter)*1e9))
}

func (f *fleet) run(t *testing.T, seconds float64, streams ...*stream) {
	t.Helper()
	var total float64
	var summaries []policy.Summary
	for _, s := range streams {
		total += s.perSecond
		summaries = append(summaries, summarize(t, f.rules, s.spans...))
	}
	for end := f.now + seconds; f.now < end; f.now += f.random.ExpFloat64() / total {
		i := 0
		for pick := f.random.Float64() * total; i < len(streams)-1 && pick >= streams[i].perSecond; i++ {
			pick -= streams[i].perSecond
		}
		streams[i].seen++
		if v := f.decide(summaries[i]); v.Sends() {
			streams[i].kept++
			streams[i].counted += 1 / (1 - float64(v.Threshold)/(1<<56))
		}
	}
}

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if math.Abs(got-want) > tolerance*want {
		t.Errorf("%s: %.0f, want %.0f within %g%%", what, got, want, 100*tolerance)
	}
}

// inFleets runs a test with few and many partitions, with and without thresholds.
func inFleets(t *testing.T, document string, test func(*testing.T, *fleet)) {
	t.Helper()
	for _, partitions := range []int{1, 4, 256} {
		for _, tracestate := range []bool{false, true} {
			t.Run(fmt.Sprintf("partitions=%d,tracestate=%t", partitions, tracestate), func(t *testing.T) {
				test(t, newFleet(t, fmt.Sprintf("%suse_tracestate: %t", document, tracestate), partitions))
			})
		}
	}
}

func TestRateLimitingHoldsAcrossTheFleet(t *testing.T) {
	for _, overload := range []float64{1.5, 20} {
		inFleets(t, only(of("rate_limiting", "spans_per_second: 1000")), func(t *testing.T, f *fleet) {
			small, large := &stream{perSecond: 50 * overload, spans: make([]span, 10)}, &stream{perSecond: 10 * overload, spans: make([]span, 50)}
			f.run(t, 300, small, large)
			near(t, "spans a second", (small.keptSpans()+large.keptSpans())/300, 1000, 0.1)
			if len(f.judges) == 256 && large.kept/large.seen < small.kept/small.seen/2 {
				t.Errorf("kept %.0f of %.0f traces larger than a partition's share", large.kept, large.seen)
			}
		})
	}
}

func TestRateLimitingLetsLightTrafficThrough(t *testing.T) {
	inFleets(t, only(of("rate_limiting", "spans_per_second: 1000")), func(t *testing.T, f *fleet) {
		light := &stream{perSecond: 10, spans: make([]span, 20)}
		f.run(t, 1200, light)
		near(t, "traces", light.kept, light.seen, 0.03)
	})
}

func TestOnePartitionIsAPlainTokenBucket(t *testing.T) {
	document := only(of("rate_limiting", "spans_per_second: 3"))
	rules := load(t, document)
	judge := rules.NewJudge(1, nil)
	for i, step := range []struct {
		spans int
		at    time.Duration
		keep  bool
	}{{7, 0, false}, {4, 0, true}, {3, 0, false}, {2, 0, true}, {3, 900 * ms, false}, {3, 1001 * ms, true}, {6, time.Hour, true}, {1, time.Hour, false}} {
		if got := judge.Decide(someID, summarize(t, rules, make([]span, step.spans)...), step.at).Sends(); got != step.keep {
			t.Errorf("step %d: kept = %t", i, got)
		}
	}

	for next, keep := range map[string]bool{
		only(errorsPolicy, of("rate_limiting", "spans_per_second: 3")): false, // still spent
		only(of("rate_limiting", "spans_per_second: 4")):               true,
	} {
		rules := load(t, next)
		if got := rules.NewJudge(1, judge).Decide(someID, summarize(t, rules, span{}), time.Hour).Sends(); got != keep {
			t.Errorf("kept = %t after a change to %s", got, next)
		}
	}
}

func TestBytesLimitingHoldsAcrossTheFleet(t *testing.T) {
	inFleets(t, only(of("bytes_limiting", "bytes_per_second: 50_000")), func(t *testing.T, f *fleet) {
		s := &stream{perSecond: 300, spans: make([]span, 10)}
		f.run(t, 200, s)
		near(t, "bytes a second", s.kept*float64(len(request(t, s.spans...)))/200, 50_000, 0.1)
	})
}

func tenSpans(first span) []span { return append([]span{first}, make([]span, 9)...) }

func TestCompositeHoldsItsTotalAndItsAllocations(t *testing.T) {
	document := only(of("composite", "max_total_spans_per_second: 1000, rate_allocation: [{policy: status_code, percent: 80}], "+
		"composite_sub_policy: "+list(errorsPolicy, everything)))
	inFleets(t, document, func(t *testing.T, f *fleet) {
		errs, rest := &stream{perSecond: 200, spans: tenSpans(span{status: failed})}, &stream{perSecond: 300, spans: tenSpans(span{})}
		f.run(t, 300, errs, rest)
		near(t, "errors", errs.keptSpans()/300, 800, 0.1)
		near(t, "the total", (errs.keptSpans()+rest.keptSpans())/300, 1000, 0.1)
	})
}

func TestCeilingShedsChanceFirstAndErrorsLast(t *testing.T) {
	document := only(percent(50), slowPolicy, errorsPolicy) + "max_spans_per_second: 1000\n"
	for _, c := range []struct{ errs, slow, wantErrs, wantSlow float64 }{{10, 10, 10, 10}, {20, 200, 20, 80}, {300, 100, 100, 0}} {
		inFleets(t, document, func(t *testing.T, f *fleet) {
			errs := &stream{perSecond: c.errs, spans: tenSpans(span{status: failed})}
			slow := &stream{perSecond: c.slow, spans: tenSpans(span{end: time.Second})}
			rest := &stream{perSecond: 300, spans: tenSpans(span{})}
			f.run(t, 400, errs, slow, rest)
			near(t, "the total", (errs.kept+slow.kept+rest.kept)/400, 100, 0.1)
			near(t, "errors", errs.kept/400, c.wantErrs, 0.05)
			if got := slow.kept / 400; math.Abs(got-c.wantSlow) > 8 {
				t.Errorf("%.0f slow traces a second, want %.0f", got, c.wantSlow)
			}
		})
	}
}

func route(name string) []span { return []span{{name: name, resource: []any{"service.name", "shop"}}} }

func TestCeilingShedsWhatACatchAllSubPolicyKeepsFirst(t *testing.T) {
	inFleets(t, only(combine("or", slowPolicy, "{name: rest, type: always_sample}"))+"max_spans_per_second: 1000\n", func(t *testing.T, f *fleet) {
		slow := &stream{perSecond: 20, spans: tenSpans(span{end: time.Second})}
		f.run(t, 400, slow, &stream{perSecond: 300, spans: tenSpans(span{})})
		near(t, "slow traces", slow.kept/400, 20, 0.05)
	})
}

func TestAdaptiveMeetsItsGoalAndKeepsQuietKeysVisible(t *testing.T) {
	inFleets(t, only(of("adaptive", "traces_per_second: 50")), func(t *testing.T, f *fleet) {
		streams := []*stream{{perSecond: 1000, spans: route("loud")}, {perSecond: 100, spans: route("busy")}}
		for i := range 10 {
			streams = append(streams, &stream{perSecond: 1, spans: route(fmt.Sprint("quiet", i))})
		}
		f.run(t, 300, streams...)
		var kept float64
		for _, s := range streams {
			kept += s.kept
		}
		near(t, "traces a second", kept/300, 50, 0.1)
		near(t, "the loud key against the busy one", streams[0].kept, streams[1].kept, 0.35)
		for _, s := range streams[2:] {
			near(t, s.spans[0].name, s.kept, s.seen, 0.15)
		}
	})
}

func TestAdaptiveHoldsWithMoreKeysThanItTracks(t *testing.T) {
	inFleets(t, only(of("adaptive", "traces_per_second: 50, max_keys: 20")), func(t *testing.T, f *fleet) {
		var streams []*stream
		for i := range 200 {
			streams = append(streams, &stream{perSecond: 1, spans: route(fmt.Sprint(i))})
		}
		f.run(t, 300, streams...)
		var kept float64
		for _, s := range streams {
			kept += s.kept
		}
		near(t, "traces a second", kept/300, 50, 0.1)
	})
}

func TestThresholdsRebuildTheCounts(t *testing.T) {
	adaptive, limit := of("adaptive", "traces_per_second: 100"), of("rate_limiting", "spans_per_second: 100")
	for name, document := range map[string]string{
		"probabilistic":          only(errorsPolicy, percent(10)),
		"adaptive":               only(errorsPolicy, adaptive),
		"side by side":           only(percent(10), adaptive),
		"a limiter after chance": only(combine("and", percent(30), limit)),
		"a ceiling":              only(errorsPolicy, percent(50)) + "max_spans_per_second: 200\n",
		"a roll-out":             only(percent(10)) + "enforce_percentage: 50\n",
	} {
		for _, partitions := range []int{1, 64} {
			loud, quiet := &stream{perSecond: 1000, spans: route("loud")}, &stream{perSecond: 100, spans: []span{{status: failed}}}
			f := newFleet(t, document+"use_tracestate: true", partitions)
			f.run(t, 400, loud, quiet)
			near(t, name+", loud", loud.counted, loud.seen, 0.05)
			near(t, name+", quiet", quiet.counted, quiet.seen, 0.05)
		}
	}
}

func TestRareKeepsTheFirstOfEachGroupInEachPeriod(t *testing.T) {
	rules := load(t, only(of("rare", "keys: [service.name, code], traces: 2, period: 1m, max_keys: 3")))
	judge := rules.NewJudge(1, nil)
	root := func(service string) span { return span{resource: []any{"service.name", service}} }
	child := func(service string, code int) span {
		return span{child: true, resource: []any{"service.name", service}, attrs: []any{"code", code}}
	}
	for i, step := range []struct {
		spans []span
		at    time.Duration
		keep  bool
	}{
		{[]span{root("a"), child("x", 1)}, 0, true},
		{[]span{child("y", 1), root("a")}, 0, true},
		{[]span{root("a"), child("z", 1)}, 0, false}, // the root's service counts, and the child's code
		{[]span{root("a"), child("x", 2)}, 0, true},
		{[]span{root("b")}, 0, true},
		{[]span{root("c")}, 0, true}, // from here on the table is full
		{[]span{root("d")}, 0, true},
		{[]span{root("e")}, 0, false},
		{[]span{root("a"), child("x", 1)}, time.Minute, true},
	} {
		if got := judge.Decide(someID, summarize(t, rules, step.spans...), step.at).Sends(); got != step.keep {
			t.Errorf("step %d: kept = %t", i, got)
		}
	}
}

func TestLatencyPercentileJudgesEachGroupByItself(t *testing.T) {
	f := newFleet(t, only(of("latency_percentile", "percentile: 99")), 4)
	run := func(name string, typical time.Duration, traces int) (kept, keptFast float64) {
		for range traces {
			factor := math.Exp(f.random.NormFloat64() / 2)
			if f.decide(summarize(t, f.rules, span{name: name, end: time.Duration(factor * float64(typical))})).Sends() {
				kept++
				if factor < 2 { // about p92
					keptFast++
				}
			}
		}
		return kept, keptFast
	}
	for name, typical := range map[string]time.Duration{"cache": ms, "report": time.Minute} {
		kept, keptFast := run(name, typical, 30_000)
		near(t, name, kept, 300, 0.25)
		if keptFast > 5 {
			t.Errorf("%s: %.0f of the kept traces were not slow", name, keptFast)
		}
	}
	if kept, _ := run("cache", time.Second, 3000); kept > 600 {
		t.Errorf("kept %.0f of 3000 after everything slowed down", kept)
	}
	if !f.judges[0].Reconsider(otlp.TraceID{1}, summarize(t, f.rules, span{name: "report", end: time.Hour}), policy.Verdict{}, 0).Sends() {
		t.Error("a late, slow root does not rescue its trace")
	}
}
