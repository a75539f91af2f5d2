//go:build real

package real_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
	"github.com/tailrace/tailrace/internal/testbed/soak"
)

func TestTheDocumentedACLsSuffice(t *testing.T) {
	// The test itself uses the plain listener with no login, which Kafka treats as User:ANONYMOUS.
	kafka := startKafka(t, "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:ANONYMOUS")
	rights := func(when ...string) []right {
		return slices.DeleteFunc(documentedRights(t), func(r right) bool { return !slices.Contains(when, r.when) })
	}

	t.Run("keyed", func(t *testing.T) {
		t.Parallel()
		newGuarded(t, kafka, "auto", rights("Always")).sample(soak.Keyed)
	})
	t.Run("repartitioning", func(t *testing.T) {
		t.Parallel()
		newGuarded(t, kafka, "always", rights("Always", "Repartitioning")).sample(soak.Unkeyed)
	})
	t.Run("gateway", func(t *testing.T) {
		g := newGuarded(t, kafka, "auto", rights("`sampler gateway`, which needs nothing else"))
		gateway := startGatewayWith(t, g.config)
		request := shop.Encode(shop.Fragments(shop.New(shop.Typical(1)).Take(10, time.Now())...)...)
		testbed.Check(t, export(t, gateway.dial(t, "identity"), request))
	})
	t.Run("doctor names a missing right", func(t *testing.T) {
		lacks := func(repartition string, needed []right, missing right) {
			g := newGuarded(t, kafka, repartition, slices.DeleteFunc(needed, func(r right) bool { return r == missing }))
			report, err := g.tool("doctor")
			if name := regexp.QuoteMeta(g.names(missing)[0]); err == nil || !regexp.MustCompile(`FAIL.*\n.*→.* `+name+` `).MatchString(report) {
				t.Errorf("without %v, doctor says:\n%s", missing, report)
			}
		}
		for _, r := range rights("Always") {
			lacks("auto", rights("Always"), r)
		}
		for _, r := range rights("Repartitioning") {
			lacks("always", rights("Always", "Repartitioning"), r)
		}
	})
}

// A right is a row of the table in docs/security.md.
type right struct{ resource, operations, when string }

func documentedRights(t *testing.T) (rights []right) {
	t.Helper()
	_, table, _ := strings.Cut(readFile(t, checkout, "docs/security.md"), "| Resource | Operations | When |\n|---|---|---|\n")
	table, _, _ = strings.Cut(table, "\n\n")
	for row := range strings.Lines(table) {
		cells := strings.Split(strings.Trim(row, "| \n"), " | ")
		rights = append(rights, right{cells[0], cells[1], cells[2]})
	}
	return rights
}

// guarded is a drill whose replicas log in, and have no rights but those granted.
type guarded struct {
	*drill
	client *kgo.Client // may do anything
	config string
}

func newGuarded(t *testing.T, kafka *servers.Kafka, repartition string, rights []right) guarded {
	t.Helper()
	d := newDrill(t, kafka)
	g := guarded{d, testbed.Producer(t, []string{kafka.Addr}, d.topic).Client, d.configWith(fmt.Sprintf(
		"brokers: [%q], tls: {ca_file: %q}, auth: {sasl: {mechanism: SCRAM-SHA-512, username: %s, password: %s}}, repartition: %s",
		kafka.SecureAddr, kafka.CAFile, servers.KafkaUser, servers.KafkaPassword, repartition))}
	for _, r := range rights {
		g.grant(r)
	}
	return g
}

// names are those of a right's resources.
func (g guarded) names(r right) []string {
	quoted := strings.Join(regexp.MustCompile("`.+?`").FindAllString(r.resource, -1), " ")
	return strings.Fields(strings.NewReplacer("`", "", "<group_id>", g.topic, "kafka.topics", g.topic).Replace(quoted))
}

// grant returns once the broker has the ACLs.
func (g guarded) grant(r right) {
	g.t.Helper()
	admin, names := kadm.NewClient(g.client), g.names(r)
	acls := kadm.NewACLs().Allow("User:" + servers.KafkaUser).AllowHosts("*").ResourcePatternType(kadm.ACLPatternLiteral)
	if strings.HasPrefix(r.resource, "Group") {
		acls.Groups(names...)
	} else {
		acls.Topics(names...)
	}
	var operations []kadm.ACLOperation
	for name := range strings.SplitSeq(r.operations, ", ") {
		operation, err := kmsg.ParseACLOperation(name)
		testbed.Check(g.t, err)
		operations = append(operations, operation)
	}
	created, err := admin.CreateACLs(g.t.Context(), acls.Operations(operations...))
	testbed.Check(g.t, err)
	for _, acl := range created {
		testbed.Check(g.t, acl.Err)
	}
	testbed.Eventually(g.t, "the broker to have the rights to "+r.resource, func() bool {
		found, err := admin.DescribeACLs(g.t.Context(), acls)
		testbed.Check(g.t, err)
		return !slices.ContainsFunc(found, func(f kadm.DescribeACLsResult) bool { return len(f.Described) == 0 })
	})
}

func (g guarded) tool(args ...string) (string, error) {
	g.t.Helper()
	binary, err := servers.SamplerBinary()
	testbed.Check(g.t, err)
	config := writeFile(g.t, filepath.Join(g.t.TempDir(), "sampler.yaml"), g.config)
	return servers.Run(g.t.Context(), "", binary, append(args, "--config", config)...)
}

// sample goes through all that needs a right: creating topics, a dead letter, and a handover, which reads the journal.
func (g guarded) sample(placement soak.Placement) {
	t := g.t
	_, err := g.tool("doctor")
	testbed.Check(t, err)

	first := startSampler(t, g.config)
	traffic := g.startTraffic(placement)
	g.awaitProgress(traffic)
	testbed.Check(t, g.client.ProduceSync(t.Context(), &kgo.Record{Key: []byte("key"), Value: []byte("not OTLP")}).FirstErr())
	second := startSampler(t, g.config)
	testbed.Check(t, first.Stop(10*time.Second))
	g.awaitOwning(drillPartitions, second)
	g.finish(traffic)

	if letters, err := g.tool("dead-letters", "list"); err != nil || !strings.HasPrefix(letters, "1 dead letter in") {
		t.Errorf("want one dead letter: %v\n%s", err, letters)
	}
	_, err = g.tool("doctor")
	testbed.Check(t, err)
	if refusal := regexp.MustCompile(".*AUTHORIZATION_FAILED.*").FindString(first.Log() + second.Log()); refusal != "" {
		t.Errorf("a replica was refused: %s", refusal)
	}
}
