//go:build real

package real_test

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

func TestKafkaKeepsASecureTransactionThroughARestart(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	kafka := startKafka(t)
	topic := newTopic(t, kafka, 1)

	producer := testbed.Producer(t, []string{kafka.SecureAddr}, topic, kgo.TransactionalID(topic),
		kgo.DialTLSConfig(trusting(t, kafka.CAFile)),
		kgo.SASL(scram.Auth{User: servers.KafkaUser, Pass: servers.KafkaPassword}.AsSha512Mechanism()))
	write := func(value string, end kgo.TransactionEndTry) {
		testbed.Check(t, producer.BeginTransaction())
		testbed.Check(t, producer.SendRecords(ctx, kgo.StringRecord(value)))
		testbed.Check(t, producer.EndTransaction(ctx, end))
	}
	write("aborted", kgo.TryAbort)
	write("committed", kgo.TryCommit)

	testbed.Check(t, kafka.Restart(ctx))

	consumer, err := kgo.NewClient(kgo.SeedBrokers(kafka.Addr), kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	testbed.Check(t, err)
	defer consumer.Close()
	fetches := consumer.PollFetches(ctx)
	testbed.Check(t, fetches.Err())
	if records := fetches.Records(); len(records) != 1 || string(records[0].Value) != "committed" {
		t.Errorf("read %v, want only the committed record", records)
	}
}
