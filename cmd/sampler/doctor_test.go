package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/tools/console"
)

func TestDoctorReportsARedisThatIsDownOnce(t *testing.T) {
	s := newSite(t, "")
	gone := testbed.Backend(t, fakes.BackendOptions{})
	gone.Close()
	s.file("sampler.yaml", fmt.Sprintf("{kafka: {brokers: [%q], topics: [spans]}, redis: {url: %q}, backends: [{endpoint: %q}]}",
		s.broker.ListenAddrs()[0], "redis://"+gone.Addr, "http://"+s.backend.Addr))
	s.expect("doctor", "for want of Redis", "error: 1 check failed")
}

func TestDoctorNamesAWrongProtocolAndAWrongStatement(t *testing.T) {
	s := newSite(t, "")
	config := func(backend string) {
		s.file("sampler.yaml", fmt.Sprintf("{kafka: {brokers: [%q], topics: [spans]}, rules_file: live.yaml, backends: [{endpoint: 'http://%s', %s}]}",
			s.broker.ListenAddrs()[0], s.backend.Addr, backend))
	}
	config("protocol: http/protobuf")
	s.expect("doctor", "set protocol: grpc", "error: 1 check failed")
	config("trace_statements: ['drop(span.name)']")
	s.expect("doctor", "error:", "backends[0].trace_statements[0]", `undefined function "drop"`)
	config(`trace_statements: ['replace_pattern(span.name, "${env:NO_SUCH_SECRET:-hunter2(}", "")']`)
	s.expect("doctor", "error:", "'[hidden]' is not a valid pattern", "missing closing ): [hidden]")
}

func TestDoctorJudgesWhereSpansLieAndNotTheirKeys(t *testing.T) {
	s := newSite(t, "")
	s.write(fakes.Keyed(shop.Fragments(s.traces[:20]...)...)...)
	s.expect("doctor", "lies in its trace's partition")
	murmur2 := testbed.Producer(t, s.broker.ListenAddrs(), "spans", kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)))
	testbed.Check(t, murmur2.Send(t.Context(), s.traces[:20]...))
	s.expect("doctor", "no one partitioner explains", "tail-sampler.by-trace")
}

func TestDoctorAsksForNoKeysWhereAllIsRepartitioned(t *testing.T) {
	s := newSite(t, "repartition: always")
	s.scatter()
	s.expect("doctor", "repartitions them in any case")
}

func TestDoctorAsksForKeysWhereAPatternMatchesOneTopic(t *testing.T) {
	s := newSite(t, "")
	s.amend("topics: [spans]", "topics: ['^span.*']")
	s.scatter()
	s.expect("doctor", "no one partitioner explains")
}

func TestDoctorChecksRightsAndRetention(t *testing.T) {
	read := func(kind kmsg.ACLResourceType, name string) kfake.ACL {
		return kfake.ACL{Resource: kind, Name: name, Pattern: kmsg.ACLResourcePatternTypePrefixed, Operation: kmsg.ACLOperationRead, Allow: true}
	}
	configs := read(kmsg.ACLResourceTypeTopic, "spans")
	configs.Operation = kmsg.ACLOperationDescribeConfigs
	s := newSite(t, "auth: {sasl: {mechanism: PLAIN, username: u, password: p}}", kfake.EnableSASL(), kfake.EnableACLs(),
		kfake.SeedTopics(1, "tail-sampler.verdicts"),
		kfake.User("PLAIN", "u", "p", configs, read(kmsg.ACLResourceTypeTopic, "spans"), read(kmsg.ACLResourceTypeTopic, "tail-sampler.")))
	s.file("live.yaml", errorRules+"\nremember_for: 200h")
	s.expect("doctor", "the input is empty", "--group tail-sampler --operation Read", "--topic tail-sampler.verdicts --operation Write",
		"cannot be created", "but decision_wait and remember_for need", "error: 4 checks failed")
}

func TestDoctorWarnsOfRightsThatAreNotNeededYet(t *testing.T) {
	var acls []kfake.ACL
	for name, kind := range map[string]kmsg.ACLResourceType{
		"spans": kmsg.ACLResourceTypeTopic, "tail-sampler.verdicts": kmsg.ACLResourceTypeTopic, "tail-sampler.dead-letter": kmsg.ACLResourceTypeTopic,
		"tail-sampler": kmsg.ACLResourceTypeGroup,
	} {
		acls = append(acls, kfake.ACL{Resource: kind, Name: name, Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: kmsg.ACLOperationAll, Allow: true})
	}
	s := newSite(t, "repartition: auto, auth: {sasl: {mechanism: PLAIN, username: u, password: p}}", kfake.EnableSASL(), kfake.EnableACLs(),
		kfake.SeedTopics(1, "tail-sampler.verdicts", "tail-sampler.dead-letter"), kfake.User("PLAIN", "u", "p", acls...))
	const topic, group, rules = "--topic tail-sampler.by-trace --operation", "--group tail-sampler.by-trace --operation", "--topic tail-sampler.rules --operation"
	if report := s.expect("doctor", topic, group, "judged in parts"); strings.Contains(report, rules) {
		t.Errorf("it asks for the rules topic without Redis:\n%s", report)
	}
	s.amend("auto", "always")
	s.expect("doctor", topic, group, "error: 2 checks failed")

	s.amend("always", "never")
	s.amend("rules_file:", "redis: {url: 'redis://"+testbed.Redis(t).Addr()+"'}\nrules_file:")
	if report := s.expect("doctor", rules, "the record of the rules"); strings.Contains(report, "by-trace") {
		t.Errorf("it asks for the by-trace topic under repartition: never:\n%s", report)
	}
}

func TestDoctorAcceptsACompactedRulesTopic(t *testing.T) {
	s := newSite(t, "")
	s.amend("rules_file:", "redis: {url: 'redis://"+testbed.Redis(t).Addr()+"'}\nrules_file:")
	_, err := kadm.NewClient(s.producer.Client).CreateTopic(t.Context(), 1, 1, map[string]*string{"cleanup.policy": new("compact")}, "tail-sampler.rules")
	testbed.Check(t, err)
	if report := s.expect("doctor", "topic tail-sampler.rules"); strings.Contains(report, "compacted") {
		t.Error(report)
	}
}

func TestDoctorWarnsOfOneReplicaAndOfAHistoryThatANewGroupWouldSend(t *testing.T) {
	s := newSite(t, "")
	records := fakes.Keyed(shop.Fragments(s.traces...)...)
	for _, r := range records {
		r.Timestamp = time.Now().Add(-time.Hour)
	}
	s.write(records...)
	s.expect("doctor", "spans has 1 replica", "whole history, with "+console.Count(len(records), "record"))
}

func TestDoctorNamesAForeignEncodingInATopicThatAPatternMatches(t *testing.T) {
	s := newSite(t, "")
	s.file("sampler.yaml", fmt.Sprintf("{kafka: {brokers: [%q], topics: [^spa]}, rules_file: %q, backends: [{endpoint: %q}]}",
		s.broker.ListenAddrs()[0], s.file("live.yaml", errorRules), "http://"+s.backend.Addr))
	s.write(&kgo.Record{Value: []byte(`[{"traceId":"5af7183fb1d4cf5f","id":"352bff9a74ca9ad2"}]`)})
	s.expect("doctor", "topic spans", "zipkin_json", "error: 1 check failed")
}
