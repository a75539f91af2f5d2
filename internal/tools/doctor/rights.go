package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/tools/console"
)

// allow is the command that grants some rights.
func allow(resource string, operations ...kadm.ACLOperation) string {
	return "kafka-acls.sh --add --allow-principal User:NAME " + resource + " --operation " + join(operations, " --operation ")
}

// join spells Read and Write as Kafka's tools do.
func join(operations []kadm.ACLOperation, separator string) string {
	var names []string
	for _, op := range operations {
		names = append(names, op.String()[:1]+strings.ToLower(op.String()[1:]))
	}
	return strings.Join(names, separator)
}

// lacks reports the needed operations that are not granted. A broker that lists none does not tell.
func (e *kafkaExam) lacks(name, resource string, granted []kadm.ACLOperation, needed ...kadm.ACLOperation) bool {
	missing := slices.DeleteFunc(needed, func(op kadm.ACLOperation) bool { return len(granted) == 0 || slices.Contains(granted, op) })
	if len(missing) > 0 {
		e.fail(name, "no right to "+join(missing, " or "), allow(resource, missing...))
	}
	return len(missing) > 0
}

// topic checks a topic that exists, and reports whether it is fit for use. One that does not is the caller's to report.
func (e *kafkaExam) topic(ctx context.Context, topic string, needed ...kadm.ACLOperation) (fit, absent bool) {
	name := "topic " + topic
	metadata, err := e.admin.Metadata(kadm.WithAuthorizedOps(ctx), topic)
	detail := metadata.Topics[topic]
	if err == nil {
		err = detail.Err
	}
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return false, true
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		e.fail(name, "no right to Describe", allow("--topic "+topic, needed...))
		return false, false
	case err != nil:
		e.fail(name, err.Error(), "Check the brokers' health.")
		return false, false
	case e.lacks(name, "--topic "+topic, detail.AuthorizedOperations, needed...):
		return false, false
	}
	for _, p := range detail.Partitions.Sorted() {
		if p.Leader < 0 {
			e.fail(name, fmt.Sprintf("partition %d has no leader", p.Partition), "Bring its brokers back.")
			return false, false
		}
	}
	rights := "the rights suffice"
	if len(detail.AuthorizedOperations) == 0 {
		rights = "the broker does not tell the rights"
	}
	e.ok(name, "%s, %s each; %s", console.Count(len(detail.Partitions), "partition"), console.Count(detail.Partitions.NumReplicas(), "replica"), rights)
	e.replicas(topic, detail.Partitions.NumReplicas())
	if !e.compacted(topic) {
		e.retention(ctx, topic)
	}
	return true, false
}

// compacted reports whether a topic is meant to keep the last record of each key, and so has no retention to check.
func (e *kafkaExam) compacted(topic string) bool { return topic == e.Config.RulesTopic() }

// replicas warns of a topic that one broker's loss would lose, or that is less safe than the input.
func (e *kafkaExam) replicas(topic string, replicas int) {
	const name, mend = "replicas", "Add replicas with kafka-reassign-partitions.sh, unless the service replicates its storage by itself."
	input := e.Config.Reads()(topic)
	if input {
		e.inputReplicas = max(e.inputReplicas, replicas)
	}
	switch {
	case replicas == 1:
		e.warn(name, topic+" has 1 replica, so its records are lost with one disk", mend)
	case !input && replicas < e.inputReplicas:
		e.warn(name, fmt.Sprintf("%s has %d replicas, and the input %d", topic, replicas, e.inputReplicas), mend)
	}
}

func (e *kafkaExam) inputTopic(ctx context.Context, topic string) bool {
	fit, absent := e.topic(ctx, topic, kadm.OpRead)
	if absent {
		e.fail("topic "+topic, "does not exist", "Correct kafka.topics, or create it: kafka-topics.sh --bootstrap-server BROKER --create --topic "+topic+" --partitions 12")
	}
	return fit
}

func (e *kafkaExam) ownTopic(ctx context.Context, topic string) {
	if _, absent := e.topic(ctx, topic, kadm.OpRead, kadm.OpWrite); !absent {
		return
	}
	const brokersDefault = -1
	responses, err := e.admin.ValidateCreateTopics(ctx, 1, brokersDefault, nil, topic)
	if err == nil {
		err = responses[topic].Err
	}
	if err == nil || errors.Is(err, kerr.TopicAlreadyExists) {
		e.ok("topic "+topic, "does not exist yet; the sampler may create it")
		return
	}
	cleanup := "delete"
	if e.compacted(topic) {
		cleanup = "compact"
	}
	e.fail("topic "+topic, fmt.Sprintf("does not exist, and cannot be created: %v", err),
		"Allow Create on it, or: kafka-topics.sh --bootstrap-server BROKER --create --topic "+topic+" --config cleanup.policy="+cleanup)
}

func (e *kafkaExam) group(ctx context.Context, group string) {
	name := "group " + group
	described, err := e.admin.DescribeGroups(ctx, group)
	g := described[group]
	if err == nil {
		err = g.Err
	}
	switch {
	case errors.Is(err, kerr.GroupAuthorizationFailed):
		e.fail(name, "no right to Describe or Read", allow("--group "+group, kadm.OpRead))
	case err != nil && !errors.Is(err, kerr.GroupIDNotFound):
		e.fail(name, err.Error(), "Check the brokers' health.")
	case e.lacks(name, "--group "+group, g.AuthorizedOperations, kadm.OpRead):
	case len(g.Members) == 0 && e.Config.GroupProtocol != api.GroupProtocolClassic:
		e.ok(name, "may be described") // this request does not list the members of such a group
	default:
		if i := slices.IndexFunc(g.Members, func(m kadm.DescribedGroupMember) bool { return m.ClientID != e.Config.ClientID }); i >= 0 {
			e.warn(name, fmt.Sprintf("has a member with the client ID %q, not %q", g.Members[i].ClientID, e.Config.ClientID),
				"If that is another application, it takes partitions from the sampler: give each a group_id of its own.")
		} else {
			e.ok(name, "%s", console.Count(len(g.Members), "member"))
		}
	}
}
