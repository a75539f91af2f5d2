package rulesource

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/testbed"
)

// withKafka gives the world a broker, and a source that uses it. settings are further keys under kafka.
func (w *world) withKafka(settings string, options ...kfake.Opt) *world {
	w.broker = testbed.Broker(w, "spans", 2, options...)
	cfg, err := api.ParseConfig([]byte("kafka: {brokers: ['"+w.broker.ListenAddrs()[0]+"'], topics: [spans], "+settings+"}"), "")
	testbed.Check(w, err)
	w.cfg.Kafka = cfg.Kafka
	w.restart()
	return w
}

// withOnlyTheJournal is withKafka for a user who may use the input and the verdicts topic, and no other.
func (w *world) withOnlyTheJournal() *world {
	allow := func(topic string, operation kmsg.ACLOperation) kfake.ACL {
		return kfake.ACL{Resource: kmsg.ACLResourceTypeTopic, Name: topic, Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: operation, Allow: true}
	}
	const verdicts = "tail-sampler.verdicts"
	return w.withKafka("auth: {sasl: {mechanism: PLAIN, username: u, password: p}}", kfake.EnableSASL(), kfake.EnableACLs(),
		kfake.User("PLAIN", "u", "p", allow("spans", kmsg.ACLOperationRead),
			allow(verdicts, kmsg.ACLOperationCreate), allow(verdicts, kmsg.ACLOperationWrite), allow(verdicts, kmsg.ACLOperationRead)))
}

func (w *world) restart() { w.source = w.newSource() }

// record does what the source's second goroutine would.
func (w *world) record() {
	w.Helper()
	testbed.Check(w, w.source.writeRecords(w.Context(), *w.source.toRecord.Load()))
}

// adopt has a replica apply and record rules.
func (w *world) adopt(name string) {
	w.Helper()
	w.push(name, Edit{})
	w.expect(name, "")
	w.record()
}

func (w *world) useFile() {
	w.Helper()
	_, err := w.store.UseFile(w.Context(), Edit{})
	testbed.Check(w, err)
}

func (w *world) produce(topic, key string, value []byte, at time.Time) {
	w.Helper()
	testbed.Check(w, w.topics().producer.Write(w.Context(), &kgo.Record{Topic: topic, Key: []byte(key), Value: value, Timestamp: at}))
}

func TestANewReplicaTakesTheRecordedRules(t *testing.T) {
	for name, test := range map[string]struct {
		trouble func(*world)
		problem string
	}{
		"emptied": {func(w *world) { w.redis.FlushAll() }, "has gone"},
		"down":    {func(w *world) { w.redis.SetError("ERR away") }, "away"},
		"invalid": {func(w *world) { w.set(broken) }, "refused"},
	} {
		for place, connect := range map[string]func(*world) *world{
			"its own topic": func(w *world) *world { return w.withKafka("") },
			"the journal":   (*world).withOnlyTheJournal,
			"the journal, for a group whose name suits no topic": func(w *world) *world {
				return w.withKafka("group_id: 'a b', verdicts_topic: v, dead_letter_topic: d, by_trace_topic: b")
			},
		} {
			t.Run(name+", in "+place, func(t *testing.T) {
				w := connect(newWorld(t, named("file")))
				w.adopt("old")
				w.adopt("live")
				test.trouble(w)
				w.restart()
				w.expect("live", test.problem)
				status := w.source.Status()
				if status.Origin != api.OriginKafka || status.Version != Version(named("live")) || testutil.ToFloat64(w.source.metrics.stale) != 1 {
					t.Errorf("not stale, or wrong in %+v", status)
				}
				if _, tool, err := Current(t.Context(), w.cfg, quiet); err != nil || tool.Version != status.Version {
					t.Errorf("a tool finds %+v, %v", tool, err)
				}
				w.redis.SetError("")
				w.set(named("mended"))
				w.expect("mended", "")
			})
		}
	}
}

func TestTheRecordHasACompactedTopic(t *testing.T) {
	w := newWorld(t, "").withKafka("")
	w.adopt("a")
	client, err := kgo.NewClient(kgo.SeedBrokers(w.broker.ListenAddrs()...))
	testbed.Check(t, err)
	defer client.Close()
	described, err := kadm.NewClient(client).DescribeTopicConfigs(t.Context(), "tail-sampler.rules")
	testbed.Check(t, err)
	for _, c := range described[0].Configs {
		if c.Key == "cleanup.policy" && c.MaybeValue() == "compact" {
			return
		}
	}
	t.Errorf("got %+v", described)
}

func TestARecordInTheJournalIsKeptFresh(t *testing.T) {
	w := newWorld(t, "").withOnlyTheJournal()
	r := w.topics()
	_, err := r.ensureTopic(t.Context())
	testbed.Check(t, err)
	packed, err := (&record{Format: storedFormat, Lasting: &recordedRules{Version: "v", Document: named("old")}}).marshal()
	testbed.Check(t, err)
	// A group that has been stopped for a day still finds its record.
	yesterday := time.Now().Add(-24 * time.Hour)
	w.produce(r.verdicts, r.keyPrefix+"0", packed, yesterday)
	w.produce(r.verdicts, "spans/0", []byte("a block"), yesterday.Add(searchBack/2))
	w.expect("old", "does not exist")
	w.record()
	w.produce(r.verdicts, "spans/0", []byte("a block"), time.Now())
	w.restart()
	w.expect("old", "does not exist")
}

func TestOnlyACommandGoesBackToTheFile(t *testing.T) {
	w := newWorld(t, named("file")).withKafka("")
	w.expect("file", "")
	w.record()
	onFile := w.source
	w.redis.SetError("ERR away")
	w.restart()
	w.expect("file", "away")
	w.redis.SetError("")

	w.adopt("pushed")
	onRedis := w.source
	w.redis.FlushAll()
	w.source = onFile // which never saw the push, and must not undo its record
	w.expect("file", "")
	w.record()
	w.restart()
	w.expect("pushed", "use-file")

	w.useFile()
	w.expect("file", "")
	w.record()
	w.redis.FlushAll()
	w.source = onRedis // which never saw the command
	w.expect("pushed", "has gone")
	w.record()
	w.restart()
	w.expect("file", "")

	// The command is used up by the next rules, even those of a plain SET.
	w.useFile()
	w.set(named("plain"))
	w.expect("plain", "")
	w.record()
	w.redis.Del(key)
	w.restart()
	w.expect("plain", "has gone")
}

func TestUseFileCanBeRolledBack(t *testing.T) {
	w := newWorld(t, named("file"))
	w.set(named("plain"))
	w.useFile()
	w.expect("file", "")
	w.rollback("")
	w.expect("plain", "")
	w.rollback("")
	w.expect("file", "")
}

func TestAStaleReplicaLeavesANewerRecord(t *testing.T) {
	w := newWorld(t, "").withKafka("")
	w.adopt("old")
	stale := w.source
	w.restart()
	w.adopt("new")
	w.redis.FlushAll()
	w.source = stale
	w.expect("old", "does not exist")
	w.record()
	w.restart()
	w.expect("new", "does not exist")
}

func TestARecordedTemporaryChangeEndsOnTime(t *testing.T) {
	w := newWorld(t, named("file")).withKafka("")
	w.adopt("base")
	w.redis.FlushAll() // the change then covers a lost key, and must not lead back to the file
	w.push("incident", halfHour)
	w.expect("incident", "")
	w.record()
	w.redis.SetError("ERR away")
	w.restart()
	w.expect("incident", "away")
	w.source.known.Temporary.Until = time.Now()
	w.expect("base", "away")
}

func TestATemporaryChangeWithNoKeyEndsByRollbackAndNotByAnEmptyRedis(t *testing.T) {
	w := newWorld(t, named("file"))
	rollBack := func() {
		_, err := w.store.Rollback(t.Context(), "", Edit{})
		testbed.Check(t, err)
	}
	w.push("brief", halfHour)
	w.expect("brief", "")
	rollBack()
	w.expect("file", "")
	w.push("brief", halfHour)
	w.expect("brief", "")
	w.redis.FlushAll()
	w.expect("brief", ":temporary has gone")
	w.useFile()
	w.expect("file", "")

	w.push("lasting", Edit{})
	w.expect("lasting", "")
	w.redis.FlushAll()
	w.push("brief", halfHour)
	w.expect("brief", "")
	rollBack()
	w.expect("lasting", "has gone")
}

func TestWithoutTheRecordAMissingKeyMeansNothing(t *testing.T) {
	w := newWorld(t, named("file")).withKafka("")
	w.adopt("pushed")
	w.redis.FlushAll()
	w.produce(w.topics().own, w.topics().keyPrefix+"0", []byte("damaged"), time.Now())
	w.restart()
	w.expect("", "cannot be used")
	w.useFile()
	w.expect("file", "")
	w.record()

	w.redis.FlushAll()
	w.broker.Close()
	w.restart()
	w.expect("", "not known whether the group has had rules")
}

func TestALargeRecordIsWrittenInParts(t *testing.T) {
	w := newWorld(t, "").withKafka("")
	noise := make([]byte, 2<<20)
	rand.Read(noise)
	w.set(named("large") + "# " + base64.StdEncoding.EncodeToString(noise))
	for _, name := range []string{"large", "small"} {
		w.expect(name, "")
		w.record()
		w.redis.FlushAll()
		w.restart()
		w.expect(name, "does not exist")
		w.set(named("small"))
	}
}

func TestTheRecordHoldsOnlyRules(t *testing.T) {
	t.Setenv("SECRET", "hunter2")
	const collector = "exporters: {otlp: {headers: {key: hunter2}}}\nprocessors:\n  tail_sampling:\n    "
	w := newWorld(t, named("hunter2")).withKafka("")
	for _, name := range []string{"hunter2", "${env:SECRET}"} {
		w.expect(name, "")
		w.record()
		all, err := w.source.recorder.read(t.Context())
		testbed.Check(t, err)
		found := all[mainRecord]
		if found.Lasting != nil && strings.Contains(found.Lasting.Document, "hunter2") {
			t.Errorf("recorded %s", found.Lasting.Document)
		}
		w.set(collector + named("${env:SECRET}"))
	}
	w.redis.FlushAll()
	w.restart()
	w.expect("${env:SECRET}", "has gone")
	if got := w.source.Status().Version; got != Version(collector+named("${env:SECRET}")) {
		t.Errorf("the version changed to %s", got)
	}
}

func TestARunningSourceRecordsEachChange(t *testing.T) {
	w := newWorld(t, "").withKafka("")
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() { w.newSource().Run(ctx); close(done) }()
	defer func() { stop(); <-done }()
	for _, name := range []string{"a", "b"} {
		w.set(named(name))
		testbed.Eventually(t, "the record of "+name, func() bool {
			all, _ := w.source.recorder.read(ctx)
			found := all[mainRecord].record
			return found != nil && found.Lasting.Document == named(name)
		})
	}
}

// record1 is what the first release with a record stores. Every later one must open it.
const record1 = "H4sIAAAAAAACA1XMuwrCQBQE0N7PmHoDN9soW9sLIghpZJPcyIV9yD4ECfl3N2VgimE4zIolJm8LTK/gbC4S3jArvpyyxAADC4U5TtVzaAqjzYxNobD/xGTT76jHo5YwybxXhRqKuDZp0ueO+o70gy6GqGXYD2vm1yKOG3ne7ldspz/8T7vhnAAAAA=="

func TestRecordFormat1StillOpens(t *testing.T) {
	packed, _ := base64.StdEncoding.DecodeString(record1)
	r, err := unmarshalRecord(packed)
	testbed.Check(t, err)
	until := time.Date(2027, 1, 2, 8, 0, 0, 0, time.UTC)
	if *r.Lasting != (recordedRules{Version: "a", Document: "base"}) || *r.Temporary != (recordedRules{"b", "incident", until}) || r.UseFile != "WORD" {
		t.Errorf("got %+v", r)
	}
}

func FuzzUnmarshalRecord(f *testing.F) {
	packed, _ := base64.StdEncoding.DecodeString(record1)
	f.Add(packed)
	f.Add(packed[:len(packed)-1])
	f.Fuzz(func(t *testing.T, packed []byte) {
		r, err := unmarshalRecord(packed)
		if err != nil {
			if !errors.Is(err, errDamaged) {
				t.Error(err)
			}
			return
		}
		first, err := r.marshal()
		testbed.Check(t, err)
		r, err = unmarshalRecord(first)
		testbed.Check(t, err)
		if second, _ := r.marshal(); !bytes.Equal(first, second) {
			t.Errorf("%+v changes when it is written again", r)
		}
	})
}

func (w *world) topics() *topics { return w.source.recorder.Storage.(*topics) }
