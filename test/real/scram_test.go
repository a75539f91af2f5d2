//go:build real

package real_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

func TestGroupsWorkWithSCRAMOverTLS(t *testing.T) {
	broker := sharedKafka(t)
	for mechanism, protocol := range map[string]string{api.SASLScramSHA256: api.GroupProtocolClassic, api.SASLScramSHA512: api.GroupProtocolConsumer} {
		t.Run(mechanism+" "+protocol, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
			defer cancel()
			topic := newTopic(t, broker, 1)
			connect := func(password string) *kgo.Client {
				cfg, err := api.ParseConfig(fmt.Appendf(nil, `
kafka:
  brokers: [%q]
  group_id: %s
  group_protocol: %s
  group_instance_id: pod-0
  tls: {ca_file: %q}
  auth: {sasl: {mechanism: %s, username: %s, password: %s}}
`, broker.SecureAddr, topic, protocol, broker.CAFile, mechanism, servers.KafkaUser, password), "")
				testbed.Check(t, err)
				opts, err := kafka.Options(cfg.Kafka, slog.New(slog.DiscardHandler))
				testbed.Check(t, err)
				client, err := kgo.NewClient(append(append(opts, kafka.GroupOptions(cfg.Kafka)...), kgo.ConsumeTopics(topic))...)
				testbed.Check(t, err)
				t.Cleanup(client.Close)
				return client
			}
			if err := connect("wrong").Ping(ctx); !errors.Is(err, kerr.SaslAuthenticationFailed) {
				t.Errorf("with a wrong password: %v", err)
			}
			client := connect(servers.KafkaPassword)
			testbed.Check(t, client.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: []byte("span")}).FirstErr())
			fetches := client.PollFetches(ctx)
			testbed.Check(t, fetches.Err())
			if records := fetches.Records(); len(records) != 1 || string(records[0].Value) != "span" {
				t.Errorf("read %v", records)
			}
			testbed.Check(t, client.CommitUncommittedOffsets(ctx))
		})
	}
}
