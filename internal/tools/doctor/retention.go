package doctor

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tailrace/tailrace/internal/tools/console"
	"github.com/tailrace/tailrace/internal/tools/replay"
)

// retention checks that a topic keeps its records for as long as the sampler may need them.
func (e *kafkaExam) retention(ctx context.Context, topic string) {
	const name, forOutages = "retention", time.Hour
	resources, err := e.admin.DescribeTopicConfigs(ctx, topic)
	var resource kadm.ResourceConfig
	if err == nil {
		resource, err = resources.On(topic, func(r *kadm.ResourceConfig) error { return r.Err })
	}
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		e.warn(name, "not checked for "+topic, "Allow DescribeConfigs on the topic. Without it, no alert can warn that retention is about to delete spans.")
		return
	} else if err != nil {
		e.warn(name, fmt.Sprintf("not checked for %s: %v", topic, err), "Check by other means that it is well above remember_for.")
		return
	}
	settings := map[string]string{}
	for _, c := range resource.Configs {
		settings[c.Key] = c.MaybeValue()
	}
	alter := "kafka-configs.sh --bootstrap-server BROKER --alter --topic " + topic + " --add-config "
	if strings.Contains(settings["cleanup.policy"], "compact") {
		e.fail(name, topic+" is compacted, which deletes records that share a key", alter+"cleanup.policy=delete")
	}
	millis, err := strconv.ParseInt(settings["retention.ms"], 10, 64)
	if err != nil {
		e.warn(name, "the broker does not tell the retention.ms of "+topic, "Check by other means that it is well above remember_for.")
		return
	}
	var limit string
	if size, err := strconv.ParseInt(settings["retention.bytes"], 10, 64); err == nil && size >= 0 {
		limit = fmt.Sprintf(", or less if a partition passes %s", console.Bytes(size))
	}
	if millis < 0 || millis > (100*365*24*time.Hour).Milliseconds() {
		e.ok(name, "%s keeps records for ever%s", topic, limit)
		return
	}
	kept := time.Duration(millis) * time.Millisecond
	finding := fmt.Sprintf("%s keeps records for %v%s", topic, kept, limit)
	var needed time.Duration
	if e.rules != nil {
		needed = replay.Lookback(e.rules)
	}
	raise := fmt.Sprintf("%sretention.ms=%d", alter, max(24*time.Hour, 2*needed).Milliseconds())
	switch {
	case kept < needed:
		e.fail(name, fmt.Sprintf("%s, but decision_wait and remember_for need them for %v", finding, needed), raise)
	case kept < needed+forOutages && topic != e.Config.DeadLetterTopic:
		e.warn(name, finding+", so a longer outage loses traces", raise)
	default:
		e.ok(name, "%s", finding)
	}
}
