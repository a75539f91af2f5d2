package doctor

import (
	"context"
	"log/slog"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/tools/console"
	"github.com/tailrace/tailrace/internal/tools/topicscan"
)

// kafkaExam is the checks that need a connection.
type kafkaExam struct {
	*Report
	*topicscan.Cluster
	admin *kadm.Client
	rules *policy.Rules // nil if there are none

	inputReplicas int // the most of any input topic checked so far
}

func (r *Report) kafka(ctx context.Context, cfg api.Kafka, usesRedis bool, rules *policy.Rules, log *slog.Logger, progress *console.Progress) {
	ctx, cancel := context.WithTimeout(ctx, 6*patience)
	defer cancel()
	cluster, err := topicscan.Connect(ctx, cfg, log, progress)
	if err != nil {
		r.fail("kafka", err.Error(), "Check kafka.brokers, kafka.tls and kafka.auth, and the addresses that the brokers advertise.")
		return
	}
	defer cluster.Close()
	r.ok("kafka", "reachable at %s", strings.Join(cfg.Brokers, ", "))
	e := &kafkaExam{Report: r, Cluster: cluster, admin: kadm.NewClient(cluster.Client), rules: rules}

	topics, err := e.Log.Topics(ctx, cfg.Topics...)
	readable, repartitions := err == nil, cfg.AlwaysRepartitions(len(topics))
	if !readable {
		e.fail("topics", err.Error(), "Correct kafka.topics, or allow Read on the topics that it should match.")
	}
	for _, topic := range topics {
		readable = e.inputTopic(ctx, topic) && readable
	}
	if readable {
		repartitions = e.traffic(ctx) || repartitions
		e.history(ctx)
	}
	e.group(ctx, cfg.GroupID)
	e.ownTopic(ctx, cfg.VerdictsTopic)
	e.ownTopic(ctx, cfg.DeadLetterTopic)
	if usesRedis {
		e.optional("the record of the rules in Kafka may expire or be missing", func() { e.ownTopic(ctx, cfg.RulesTopic()) })
	}

	byTrace := func() {
		e.ownTopic(ctx, cfg.ByTraceTopic)
		e.group(ctx, cfg.ByTraceGroup())
	}
	hasCopied, _ := e.Log.Exists(ctx, cfg.ByTraceTopic) // the other checks report a failure
	switch {
	case repartitions || hasCopied:
		byTrace()
	case cfg.Repartition != api.RepartitionNever:
		e.optional("traces are judged in parts after a misplaced span or an added partition", byTrace)
	}
}
