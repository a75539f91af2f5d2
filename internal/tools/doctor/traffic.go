package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/kafka/partitioner"
	"github.com/tailrace/tailrace/internal/tools/console"
	"github.com/tailrace/tailrace/internal/tools/topicscan"
)

// traffic looks at recent records, and reports whether they will be repartitioned.
func (e *kafkaExam) traffic(ctx context.Context) bool {
	const name = "records"
	in, err := e.Input(ctx)
	var sections []topicscan.Section
	for _, within := range []topicscan.Range{{Since: time.Now().Add(-time.Hour)}, {}} {
		if err == nil && topicscan.Records(sections) == 0 {
			sections, err = e.Sections(ctx, in.Partitions, within)
		}
	}
	if err != nil {
		e.fail(name, err.Error(), "Check that every partition has a leader.")
		return false
	}
	if topicscan.Records(sections) == 0 {
		e.warn(name, "the input is empty", "Check that the collectors export to these brokers and this topic.")
		return false
	}
	survey, err := e.Sample(ctx, in, sections)
	if err != nil {
		e.fail(name, err.Error(), "Check that every partition has a leader.")
		return false
	}
	good, bad := survey.Valid, survey.Unreadable
	switch finding := fmt.Sprintf("%d of %d sampled records cannot be read: %v", bad.Records, bad.Records+good, bad.Reason); {
	case bad.Records > good:
		e.fail(name, finding, "Have the producers write OTLP as kafka.encoding says, then use `sampler dead-letters replay`.")
	case bad.Records > 0:
		e.warn(name, finding, "Find their producer: `sampler dead-letters list` shows more.")
	case good == 0:
		e.fail(name, "no sampled record holds a valid span", "Check that the topic carries OTLP traces; `sampler dead-letters list` shows what it holds.")
	default:
		e.ok(name, "%s sampled, all %s", console.Count(good, "record"), e.Config.Encoding)
	}
	e.balance(in.Topics, sections)
	return good > 0 && e.placement(survey.Placement, in)
}

// placement reports whether spans that lie so will be repartitioned.
func (e *kafkaExam) placement(p partitioner.Placement, in topicscan.Input) bool {
	const (
		name      = "placement"
		misplaced = "no one partitioner explains where the sampled spans lie"
		keyThem   = "Have all producers key by trace ID with the same hash (partition_traces_by_id: true in the collector's Kafka exporter)"
	)
	switch {
	case len(in.Partitions) == 1:
		e.ok(name, "the input has one partition, so every trace is whole in it")
	case !p.Misplaced():
		e.ok(name, "every sampled span lies in its trace's partition")
	case e.Config.AlwaysRepartitions(len(in.Topics)):
		e.ok(name, "a trace may lie in several partitions, and this config repartitions them in any case")
	case len(in.Topics) > 1 && e.Config.Repartition == api.RepartitionNever:
		e.warn(name, "a trace with spans in several topics is judged in parts", "Unless no trace has, set kafka.repartition to auto.")
	case e.Config.Repartition == api.RepartitionNever:
		e.fail(name, misplaced+", so traces may be judged in parts", keyThem+", or set kafka.repartition to auto.")
	default:
		e.warn(name, misplaced+", so the sampler repartitions them", keyThem+" to save that second pass.")
		return true
	}
	return false
}

// balance compares each topic's partitions, since the busiest sets a replica's load.
func (e *kafkaExam) balance(topics []string, sections []topicscan.Section) {
	const enough = 100 // records a partition, for chance to even out
	for _, topic := range topics {
		var counts []int64
		var total int64
		for _, s := range sections {
			if s.Topic == topic {
				counts, total = append(counts, s.End-s.Offset), total+s.End-s.Offset
			}
		}
		if len(counts) == 0 {
			continue // it matched a pattern, and has just been deleted
		}
		mean, least, most := total/int64(len(counts)), slices.Min(counts), slices.Max(counts)
		finding := fmt.Sprintf("the partitions of %s have between %s and %s recent records", topic, console.Number(least), console.Number(most))
		switch {
		case len(counts) == 1:
		case mean >= enough && (most > 2*mean || least < mean/4):
			busiest := kafka.Partition{Topic: topic, Index: int32(slices.Index(counts, most))}
			e.warn("balance", finding, fmt.Sprintf("Unless partitions were just added, look in %s for a trace that never ends, or a producer with a fixed key.", busiest))
		default:
			e.ok("balance", "%s", finding)
		}
	}
}
