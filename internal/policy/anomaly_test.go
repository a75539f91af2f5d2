package policy_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/policy/anomaly"
)

const anomalyPolicy = "{name: anomaly, type: anomaly}"

// A step is a span of generated traffic. Its duration is its own time and that of its children, which come after it.
type step struct {
	service, name string
	parent        int // an index, or -1
	own           time.Duration
}

// A visit is a generated trace.
type visit struct {
	at      time.Duration
	steps   []step
	hit     bool // by a fault
	summary policy.Summary
	policy.Verdict
}

// A fault changes the traces that it hits, and reports which those are.
type fault func(*visit) bool

func (v *visit) index(name string) int {
	return slices.IndexFunc(v.steps, func(s step) bool { return s.name == name })
}

func delaying(name string, by time.Duration) fault {
	return func(v *visit) bool {
		i := v.index(name)
		if i >= 0 {
			v.steps[i].own += by
		}
		return i >= 0
	}
}

func repeating(name string, times int) fault {
	return func(v *visit) bool {
		i := v.index(name)
		for n := 0; i >= 0 && n < times; n++ {
			v.steps = append(v.steps, step{v.steps[i].service, name, v.steps[i].parent, 0})
		}
		return i >= 0
	}
}

// skipScreen is a fault that leaves out an operation that is the last of its traces.
func skipScreen(v *visit) bool {
	i := v.index("screen")
	if i >= 0 {
		v.steps = v.steps[:i]
	}
	return i >= 0
}

func (f fault) during(from, length time.Duration) fault {
	return func(v *visit) bool { return v.at >= from && v.at < from+length && f(v) }
}

// bank is a replica that judges the traffic of an imaginary bank. Every root has one name, as behind a gateway.
type bank struct {
	t        *testing.T
	rules    *policy.Rules
	learning *policy.Learning
	judges   []*policy.Judge
	random   *rand.Rand
	scanner  otlp.Scanner

	now, gap time.Duration // gap is between traces
	backlog  bool          // each partition is read to its end in turn, before any verdict
	header   []byte
}

func newBank(t *testing.T, rules *policy.Rules, partitions int) *bank {
	b := &bank{t: t, rules: rules, random: rand.New(rand.NewPCG(1, 2)), gap: time.Second, judges: make([]*policy.Judge, partitions)}
	b.restart()
	return b
}

func usualBank(t *testing.T) *bank { return newBank(t, load(t, only(anomalyPolicy)), 4) }

// restart makes a replica that knows nothing.
func (b *bank) restart() {
	b.learning = new(policy.Learning)
	for i := range b.judges {
		b.judges[i] = b.learning.NewJudge(b.rules, len(b.judges))
	}
}

// about is a log-normal duration, and once in 300 times ten times that.
func (b *bank) about(ms float64) time.Duration {
	if b.random.IntN(300) == 0 {
		ms *= 10
	}
	return time.Duration(ms * math.Exp(0.3*b.random.NormFloat64()) * float64(time.Millisecond))
}

func (b *bank) next() *visit {
	steps := []step{{"gateway", "/*", -1, b.about(2)}}
	switch n := b.random.IntN(20); {
	case n < 2:
		steps = append(steps, step{"payments", "transfer", 0, b.about(15)}, step{"payments", "INSERT ledger", 1, b.about(8)}, step{"fraud", "screen", 1, b.about(30)})
	case n < 4: // a report is slow by nature, and reads many rows
		steps = append(steps, step{"reports", "statement", 0, b.about(5)})
		for range 10 + b.random.IntN(30) {
			steps = append(steps, step{"reports", "SELECT entries", 1, b.about(80)})
		}
	case n < 8: // three in ten miss the cache
		steps = append(steps, step{"rates", "quote", 0, b.about([]float64{3, 150}[b.random.IntN(10)/7])})
	default:
		steps = append(steps, step{"accounts", "balance", 0, b.about(4)}, step{"accounts", "SELECT accounts", 1, b.about(3)})
	}
	b.now += b.gap
	return &visit{at: b.now, steps: steps}
}

func field(dst []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(dst, number, protowire.BytesType), value)
}

// records encodes a trace as a request for each run of at most so many spans of one service.
func (v *visit) records(most int) (records [][]byte) {
	took := make([]time.Duration, len(v.steps))
	for i, s := range slices.Backward(v.steps) {
		took[i] += s.own
		if s.parent >= 0 {
			took[s.parent] += took[i]
		}
	}
	var spans []byte
	count := 0
	for i, s := range v.steps {
		span := field(field(nil, 1, someID[:]), 2, binary.BigEndian.AppendUint64(nil, uint64(i+1)))
		span = field(field(span, 4, binary.BigEndian.AppendUint64(nil, uint64(s.parent+1))), 5, []byte(s.name))
		span = protowire.AppendFixed64(protowire.AppendTag(span, 7, protowire.Fixed64Type), epoch+uint64(v.at))
		span = protowire.AppendFixed64(protowire.AppendTag(span, 8, protowire.Fixed64Type), epoch+uint64(v.at+took[i]))
		spans, count = field(spans, 2, span), count+1
		if count == most || i+1 == len(v.steps) || v.steps[i+1].service != s.service {
			resource := field(nil, 1, field(field(nil, 1, []byte("service.name")), 2, field(nil, 1, []byte(s.service))))
			records, spans, count = append(records, field(nil, 1, field(field(nil, 1, resource), 2, spans))), nil, 0
		}
	}
	return records
}

func (v *visit) request() []byte { return bytes.Join(v.records(math.MaxInt), nil) }

func (b *bank) fold(j *policy.Judge, v *visit, spansPerRecord int) {
	j.SetPace(v.at)
	v.summary = make(policy.Summary, b.rules.Width())
	for _, record := range v.records(spansPerRecord) {
		fragments, err := b.scanner.Scan(record)
		if err != nil {
			b.t.Fatal(err)
		}
		v.summary = j.Fold(v.summary, &fragments[0], b.header)
	}
}

// run judges traffic for a while, each trace ten seconds after it began.
func (b *bank) run(length time.Duration, faults ...fault) (all visits) {
	for end := b.now + length; b.now < end; {
		v := b.next()
		for _, f := range faults {
			v.hit = f(v) || v.hit
		}
		all = append(all, v)
	}
	order := make([]int, len(all))
	for i := range order {
		order[i] = i
	}
	if b.backlog {
		slices.SortStableFunc(order, func(i, k int) int { return i%len(b.judges) - k%len(b.judges) })
	}
	open := order
	closeUntil := func(at time.Duration) {
		for ; len(open) > 0 && all[open[0]].at <= at; open = open[1:] {
			v := all[open[0]]
			v.Verdict = b.judges[open[0]%len(b.judges)].Decide(someID, v.summary, v.at)
		}
	}
	for _, i := range order {
		b.fold(b.judges[i%len(b.judges)], all[i], math.MaxInt)
		if !b.backlog {
			closeUntil(all[i].at - 10*time.Second)
		}
	}
	closeUntil(b.now)
	return all
}

// reconsider judges a trace again, as if late spans had made it what it now is.
func (b *bank) reconsider(v *visit) policy.Verdict {
	fragments, _ := b.scanner.Scan(v.request())
	whole := b.judges[0].NewFolder().Fold(make(policy.Summary, b.rules.Width()), &fragments[0], nil)
	return b.judges[0].Reconsider(someID, whole, v.Verdict, b.now)
}

type visits []*visit

func (all visits) hit() visits {
	return slices.DeleteFunc(slices.Clone(all), func(v *visit) bool { return !v.hit })
}

func (all visits) kept() visits {
	return slices.DeleteFunc(slices.Clone(all), func(v *visit) bool { return !v.Sends() })
}

func (all visits) wantKept(t *testing.T, what string, least, most float64) {
	t.Helper()
	if got := 100 * float64(len(all.kept())) / float64(len(all)); !(got >= least && got <= most) {
		t.Errorf("%s: kept %.2f%% of %d traces, want from %g to %g", what, got, len(all), least, most)
	}
}

func TestAnomalyKeepsLittleOnAQuietDay(t *testing.T) {
	t.Parallel()
	for gap, length := range map[time.Duration]time.Duration{10 * time.Second: 24 * time.Hour, time.Second: 3 * time.Hour, 10 * time.Millisecond: 5 * time.Minute} {
		b := usualBank(t)
		b.gap = gap
		b.run(length).wantKept(t, fmt.Sprint("a trace every ", gap), 0, 0.7)
	}
}

func TestAnomalyCatchesFaultsAndNamesThem(t *testing.T) {
	t.Parallel()
	for words, f := range map[string]fault{
		`"INSERT ledger" in "payments" took about`:             delaying("INSERT ledger", 60*time.Millisecond),
		`"statement" in "reports" spent about`:                 delaying("statement", 100*time.Millisecond), // lost in its total
		`"INSERT ledger" in "payments" was called 26 times or`: repeating("INSERT ledger", 25),
		`"SELECT entries" in "reports" was called`:             repeating("SELECT entries", 200),
		"its set of operations is":                             skipScreen,
	} {
		for _, c := range []struct {
			partitions int
			backlog    bool
		}{{4, false}, {256, false}, {4, true}, {256, true}} {
			b := newBank(t, load(t, only(anomalyPolicy)), c.partitions)
			b.backlog = c.backlog
			day := b.run(90*time.Minute, f.during(time.Hour, 4*time.Minute))
			what := fmt.Sprintf("%s, %+v", words, c)
			day.hit().wantKept(t, what, 75, 100)
			day.wantKept(t, what, 0, 1.5)
			if !slices.ContainsFunc(day.hit(), func(v *visit) bool { return strings.Contains(v.Finding.Describe(v.request()), words) }) {
				t.Errorf("%s: no finding says so", what)
			}
		}
	}
}

func TestAnomalyLearnsFromAllPartitionsTogether(t *testing.T) {
	for _, partitions := range []int{1, 4, 256} {
		b := newBank(t, load(t, only(anomalyPolicy)), partitions)
		b.run(12 * time.Minute) // three traces each for 256
		b.run(time.Minute, delaying("screen", time.Second)).hit().wantKept(t, fmt.Sprint(partitions, " partitions"), 75, 100)
	}
}

func TestALastingFaultCountsForMoreThanAnOutlier(t *testing.T) {
	b := usualBank(t)
	b.run(time.Hour)
	once := func(f fault) *visit {
		done := false
		return b.run(5*time.Minute, func(v *visit) bool {
			hit := !done && f(v)
			done = done || hit
			return hit
		}).hit()[0]
	}
	slight := delaying("screen", 60*time.Millisecond)
	if once(slight).Sends() {
		t.Error("one slightly slow call was kept")
	}
	if v := once(delaying("screen", 3*time.Second)); !v.Sends() || v.Finding.Lasting {
		t.Errorf("one very slow call: %+v", v.Verdict)
	}
	if v := once(skipScreen); v.Finding.Describe(nil) != "its set of operations is new" {
		t.Errorf("one new set: %+v", v.Verdict)
	}
	b.run(3*time.Minute, slight).hit().wantKept(t, "slightly slow for minutes", 75, 100)
}

func TestAFaultStaysUnusualForMinutesAndADeployIsLearnt(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]fault{"slower": delaying("screen", 300*time.Millisecond), "skipped": skipScreen, "repeated": repeating("screen", 30)} {
		b := newBank(t, load(t, only(of("anomaly", "max_percentage: 10"))), 4)
		b.run(3 * time.Hour)
		b.run(15*time.Minute, change)
		b.run(5*time.Minute, change).hit().wantKept(t, name+" for 15 minutes", 75, 100)
		b.run(40*time.Minute, change)
		b.run(30*time.Minute, change).hit().wantKept(t, name+" for an hour", 0, 5)
	}
}

func TestABusyServicesFaultIsNotLearntByItsVolume(t *testing.T) {
	t.Parallel()
	b := usualBank(t)
	b.run(time.Hour)
	b.gap = 20 * time.Millisecond
	slow := delaying("SELECT accounts", 200*time.Millisecond)
	b.run(8*time.Minute, slow)
	b.run(2*time.Minute, slow).wantKept(t, "after 15,000 slow calls", 2, 3)
}

func TestTheCeilingSavesUpAndLeavesRoomForAQuietFault(t *testing.T) {
	t.Parallel()
	b, loud := usualBank(t), delaying("SELECT accounts", time.Second)
	all := b.run(4 * time.Hour)
	burst := b.run(3*time.Minute, loud)
	burst.hit().wantKept(t, "from four hours' savings", 95, 100)
	storm := b.run(20*time.Minute, loud)
	slices.Concat(all, burst, storm).wantKept(t, "in all", 2, 2.6)
	if len(b.judges[0].Refusals())+len(b.judges[1].Refusals())+len(b.judges[2].Refusals())+len(b.judges[3].Refusals()) == 0 {
		t.Error("no refusal is reported")
	}

	b = usualBank(t)
	b.run(time.Hour)
	b.gap = 20 * time.Millisecond
	seldom := 0
	quiet := func(v *visit) bool {
		loud(v)
		seldom++
		return seldom%5 == 0 && repeating("screen", 40)(v)
	}
	b.run(3*time.Minute, quiet).hit().wantKept(t, "beside a fault with thirty times the traces", 25, 100)
}

func TestNamesWithIDsTakeNoMemoryAndHideNoFault(t *testing.T) {
	t.Parallel()
	b, user := usualBank(t), 0
	b.gap = 100 * time.Millisecond
	unbounded := func(v *visit) bool {
		for range 10 {
			user++
			v.steps = append(v.steps, step{"users", fmt.Sprint("GET /users/", user), 0, 0})
		}
		return false
	}
	b.run(time.Minute, unbounded)
	before := b.learning.Footprint()
	b.run(20*time.Minute, unbounded).wantKept(t, "120,000 names", 0, 0.7)
	if after := b.learning.Footprint(); before < 1<<20 || after > before+4<<10 {
		t.Errorf("the footprint went from %d to %d", before, after)
	}
	if size := len(b.judges[0].Snapshot()); size > 1<<10 {
		t.Errorf("the snapshot has %d bytes", size)
	}
	b.run(time.Minute, unbounded, delaying("screen", time.Second)).hit().wantKept(t, "a fault among them", 75, 100)

	b.learning.Retain(load(t, only(errorsPolicy)))
	if size := b.learning.Footprint(); size != 0 {
		t.Errorf("%d bytes outlive the policy", size)
	}
}

func TestWhatAnomalyHasLearntMovesWithAnyOnePartition(t *testing.T) {
	for name, f := range map[string]fault{"slow": delaying("screen", 300*time.Millisecond), "skipped": skipScreen} {
		b := newBank(t, load(t, only(anomalyPolicy)), 256)
		b.run(2 * time.Hour)
		snapshot := b.judges[7].Snapshot()
		b.restart()
		if err := b.judges[7].Restore(snapshot); err != nil {
			t.Fatal(err)
		}
		after := b.run(5*time.Minute, f) // more traces than a new ceiling has room for
		after.hit().wantKept(t, name, 90, 100)
		if others := len(after.kept()) - len(after.hit().kept()); others > 3 {
			t.Errorf("%s: kept %d sound traces", name, others)
		}
	}
}

func TestWhatAnomalyHasLearntOutlivesNewRules(t *testing.T) {
	b := usualBank(t)
	b.run(time.Hour)
	b.rules = load(t, only(errorsPolicy, "{name: renamed, type: anomaly, anomaly: {max_percentage: 5}}"))
	for i, j := range b.judges {
		b.judges[i] = b.rules.NewJudge(8, j)
	}
	b.learning.Retain(b.rules)
	b.run(time.Minute, delaying("screen", time.Second)).hit().wantKept(t, "under another name, with new savings", 50, 100)
}

func TestAnomalyWithinOtherPolicies(t *testing.T) {
	ofPayments := of("string_attribute", "key: service.name, values: [payments]")
	for _, outer := range []string{
		combine("and", ofPayments, anomalyPolicy),
		of("composite", "max_total_spans_per_second: 1000, composite_sub_policy: "+list(errorsPolicy, anomalyPolicy)),
	} {
		b := newBank(t, load(t, only(outer)), 4)
		b.run(time.Hour)
		hit := b.run(time.Minute, delaying("screen", time.Second)).hit()
		hit.wantKept(t, outer, 75, 100)
		if slices.ContainsFunc(hit.kept(), func(v *visit) bool { return v.Finding.Kind == 0 }) {
			t.Errorf("%s: a verdict lacks its finding", outer)
		}
	}
}

func TestATenantsAnomalyPolicyLearnsFromItsOwnSpans(t *testing.T) {
	bankRules, err := compileTenant("bank", only(anomalyPolicy), load(t, nothing))
	if err != nil {
		t.Fatal(err)
	}
	fraudRules, _ := compileTenant("fraud", only(anomalyPolicy), load(t, nothing))
	for _, c := range []struct {
		tenancy      api.Tenant
		header, want string
	}{{api.Tenant{Header: "team"}, "bank", "bank/anomaly"}, {api.Tenant{Attribute: "service.name"}, "", "fraud/anomaly"}} {
		b := newBank(t, load(t, nothing).With(policy.Additions{Tenancy: c.tenancy, Tenants: []*policy.Rules{bankRules, fraudRules}}), 4)
		b.header = []byte(c.header)
		b.run(3 * time.Hour)
		hit := b.run(time.Minute, delaying("screen", time.Second)).hit()
		hit.wantKept(t, c.want, 75, 100)
		if v := hit.kept()[0]; v.Policy != c.want || v.Finding.Kind == 0 {
			t.Errorf("got %+v, want %s", v.Verdict, c.want)
		}
		if c.header == "" {
			b.run(time.Minute, delaying("INSERT ledger", time.Second)).hit().wantKept(t, "another tenant's fault", 0, 0)
		}
	}
}

func TestAnomalyCountsCallsAcrossRecordsAndTellsTheCache(t *testing.T) {
	b := usualBank(t)
	b.run(time.Hour)
	j := b.judges[0]
	v := b.next()
	for v.index("screen") < 0 {
		v = b.next()
	}
	if b.fold(j, v, 1); j.Leans(someID, v.summary) {
		t.Error("a usual trace looks like being kept")
	}
	repeating("screen", 100)(v)
	b.fold(j, v, 1)
	if !j.Leans(someID, v.summary) || j.Decide(someID, v.summary, v.at).Finding.Kind != anomaly.Repeated {
		t.Error("a hundred calls, each in a record of its own, went unnoticed")
	}
}

func TestASetThatLateSpansCompleteBecomesUsual(t *testing.T) {
	b := usualBank(t)
	b.run(time.Hour)
	var rescued []time.Duration
	for b.now < 3*time.Hour {
		v := b.run(time.Second)[0]
		if v.Sends() || v.index("screen") < 0 {
			continue
		}
		v.steps = append(v.steps, step{"mail", "receipt", 1, time.Millisecond})
		if b.reconsider(v).Finding.Kind == anomaly.RareSet {
			rescued = append(rescued, b.now)
		}
	}
	if len(rescued) == 0 || slices.Max(rescued) > 2*time.Hour {
		t.Errorf("traces were rescued for their set at %v, want some and only in the set's first hour", rescued)
	}
}

func TestAnomalyMatchesNoSetThatItNeverJudges(t *testing.T) {
	b := newBank(t, load(t, only(anomalyPolicy, combine("drop", of("string_attribute", "key: service.name, values: [rates]")))), 1)
	matcher, matched, dropped := b.learning.NewMatcher(b.rules, 1), 0, 0
	for _, v := range b.run(time.Hour) {
		if v.Outcome != policy.Vetoed {
			continue
		}
		dropped++
		if matcher.Matches(nil, someID, v.summary, v.at, false)[slices.Index(b.rules.Names(), "anomaly")] {
			matched++
		}
	}
	if dropped == 0 || matched > dropped/20 {
		t.Errorf("%d of %d ordinary traces match", matched, dropped)
	}
}

func TestALateSlowSpanRescuesItsTrace(t *testing.T) {
	b := usualBank(t)
	day := b.run(time.Hour)
	v := day[slices.IndexFunc(day, func(v *visit) bool { return v.at > 50*time.Minute && v.index("screen") >= 0 && !v.Sends() })]
	delaying("screen", 10*time.Second)(v)
	if got := b.reconsider(v); got.Finding.Kind == 0 {
		t.Errorf("got %+v", got)
	}
}

func TestAFindingQuotesOnlyTheSpansAtHand(t *testing.T) {
	const name = "screen\n\x1b[2J\"\xff"
	b := newBank(t, load(t, only(anomalyPolicy)+"record_policy: true"), 4)
	rename := func(v *visit) bool {
		if i := v.index("screen"); i >= 0 {
			v.steps[i].name = name
		}
		return false
	}
	b.run(time.Hour, rename)
	hit := b.run(time.Minute, rename, delaying(name, time.Second)).hit()
	v := hit[slices.IndexFunc(hit, func(v *visit) bool { return v.Finding.Kind == anomaly.Slow })]
	finding := b.rules.MarkedFinding(v.Verdict)
	if marked := policy.MarkFinding(v.request(), finding); !bytes.Contains(marked, []byte(`"screen\n\x1b[2J\"\xff" in "fraud" took about 1`)) {
		t.Errorf("marked as %q", marked)
	}
	if marked := policy.MarkFinding(v.records(1)[0], finding); !bytes.Contains(marked, []byte("an operation took about")) {
		t.Errorf("the gateway's span alone is marked as %q", marked)
	}
	if load(t, only(anomalyPolicy)).MarkedFinding(v.Verdict).Kind != 0 {
		t.Error("a finding is marked without record_policy")
	}
	if votes := b.rules.Explain(someID, v.request()); votes[0].Stance != policy.Depends {
		t.Errorf("got %+v", votes)
	}
}

// Run with -race.
func TestPartitionsUseOneModelAtOnce(t *testing.T) {
	rules, learning := load(t, only(anomalyPolicy)), new(policy.Learning)
	var partitions sync.WaitGroup
	for range 4 {
		partitions.Go(func() {
			b := newBank(t, rules, 1)
			b.judges[0] = learning.NewJudge(rules, 4)
			b.run(10*time.Minute, delaying("screen", time.Second).during(9*time.Minute, time.Minute))
			if err := learning.NewJudge(rules, 4).Restore(b.judges[0].Snapshot()); err != nil || learning.Footprint() == 0 {
				t.Errorf("restored with %v", err)
			}
		})
	}
	partitions.Wait()
}
