package service

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/testbed"
)

// A mirror gives the standby cluster the same records at other offsets, and a
// commit at or before the first record that the group had not committed.
func TestFailingOverToAMirrorLosesNothing(t *testing.T) {
	for name, mirror := range map[string]struct {
		keepsMetadata, copiesJournal bool
		behind                       int64 // how far the translated offset falls short
	}{
		"offsets alone":                     {},
		"offsets that are behind":           {behind: 40},
		"metadata that names other offsets": {keepsMetadata: true},
		"metadata and the journal":          {keepsMetadata: true, copiesJournal: true, behind: 7},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPipeline(t, 1)
			k := &p.cfg.Kafka
			records := func(traces []shop.Trace) []*kgo.Record { return fakes.Keyed(shop.Fragments(traces...)...) }
			// Retention took the oldest records before the mirror began, so the standby's offsets are lower. The
			// journal's verdicts then name offsets at which the standby has records that nobody has judged.
			expired := p.traces(30)
			mirrored := p.traces(60)
			p.write(records(expired)...)
			p.write(records(mirrored)...)
			first := p.start()
			p.expectClean()
			first.stop()
			commits, err := p.admin.FetchOffsets(t.Context(), k.GroupID)
			testbed.Check(t, err)
			commit, _ := commits.Lookup(topic, 0)
			journal := readAll(t, p, k.VerdictsTopic)

			p.broker = testbed.Broker(t, topic, 1)
			p.producer = testbed.Producer(t, p.broker.ListenAddrs(), topic)
			p.admin, k.Brokers = kadm.NewClient(p.producer.Client), p.broker.ListenAddrs()
			p.write(records(mirrored)...)
			p.send(60) // mirrored too, but not yet read on the first cluster
			if mirror.copiesJournal {
				testbed.Check(t, p.broker.CreateTopic(k.VerdictsTopic, 1, nil))
				testbed.Check(t, testbed.Producer(t, k.Brokers, k.VerdictsTopic).SendRecords(t.Context(), journal...))
			}
			translated := kadm.Offset{Topic: topic, At: int64(len(records(mirrored))) - mirror.behind, LeaderEpoch: -1}
			if mirror.keepsMetadata {
				translated.Metadata = commit.Metadata
			}
			var offsets kadm.Offsets
			offsets.Add(translated)
			testbed.Check(t, p.admin.CommitAllOffsets(t.Context(), k.GroupID, offsets))

			p.start()
			if audit := p.settle(); audit.Lost+audit.Stray > 0 || mirror.behind == 0 && !audit.Clean() {
				t.Error(audit)
			}
		})
	}
}

// readAll returns the keys and values in a topic of one partition.
func readAll(t *testing.T, p *pipeline, topic string) (records []*kgo.Record) {
	t.Helper()
	ends, err := p.admin.ListEndOffsets(t.Context(), topic)
	testbed.Check(t, err)
	reader, err := kgo.NewClient(kgo.SeedBrokers(p.broker.ListenAddrs()...), kgo.ConsumeTopics(topic))
	testbed.Check(t, err)
	defer reader.Close()
	ctx := testbed.Context(t)
	for int64(len(records)) < ends[topic][0].Offset {
		fetches := reader.PollFetches(ctx)
		testbed.Check(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { records = append(records, &kgo.Record{Key: r.Key, Value: r.Value}) })
	}
	return records
}
