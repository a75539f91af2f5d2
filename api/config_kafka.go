package api

import (
	"regexp"
	"slices"
	"strings"
	"time"
)

// The choices of Kafka's settings.
const (
	OffsetEarliest = "earliest"
	OffsetLatest   = "latest"

	EncodingProto = "otlp_proto"
	EncodingJSON  = "otlp_json"

	RepartitionAuto   = "auto"
	RepartitionAlways = "always"
	RepartitionNever  = "never"

	GroupProtocolClassic  = "classic"
	GroupProtocolConsumer = "consumer"

	SASLPlain       = "PLAIN"
	SASLScramSHA256 = "SCRAM-SHA-256"
	SASLScramSHA512 = "SCRAM-SHA-512"
	SASLOAuthBearer = "OAUTHBEARER"
	SASLAWSMSKIAM   = "AWS_MSK_IAM_OAUTHBEARER"
)

// Kafka configures the connection, the group and the topics.
type Kafka struct {
	// Brokers to start from, as `host:port`.
	Brokers []string `yaml:"brokers"`
	// The topics that carry spans. One that starts with `^` is a regular expression, which also matches topics created later.
	Topics []string `yaml:"topics"`
	// The consumer group. Replicas that share it share the work.
	GroupID string `yaml:"group_id"`
	// Where a group that has never committed starts.
	InitialOffset string `yaml:"initial_offset" enum:"earliest,latest"`
	// How long a silent replica keeps its partitions.
	SessionTimeout Duration `yaml:"session_timeout" min:"100ms"`
	// How often a replica tells the group that it is alive.
	HeartbeatInterval Duration `yaml:"heartbeat_interval" min:"10ms"`
	// How the input records are encoded.
	Encoding string `yaml:"encoding" enum:"otlp_proto,otlp_json"`
	// When to copy the input to `by_trace_topic`, so that each trace lies in one partition. `auto` copies only while a trace may lie in several. It can be changed under load. See [repartitioning](tier-1.md#repartitioning).
	Repartition string `yaml:"repartition" enum:"auto,always,never"`
	// Where undecodable records and refused traces go. The default is `<group_id>.dead-letter`.
	DeadLetterTopic string `yaml:"dead_letter_topic"`
	// Where the sampler records its decisions, and the traces that backends have yet to take. The default is `<group_id>.verdicts`.
	VerdictsTopic string `yaml:"verdicts_topic"`
	// Where the input is copied while it is repartitioned. The default is `<group_id>.by-trace`.
	ByTraceTopic string `yaml:"by_trace_topic"`
	// This replica's rack or zone, to fetch from a broker in the same one.
	RackID string `yaml:"rack_id"`
	// Turns on static membership. It must differ between replicas and survive a restart, as a StatefulSet's pod name does.
	GroupInstanceID string `yaml:"group_instance_id"`
	// `consumer` is the protocol of KIP-848, in Kafka 4.0 and later, where the broker sets the session timeout and heartbeat.
	GroupProtocol string `yaml:"group_protocol" enum:"classic,consumer"`
	// The name that brokers see in logs and quotas.
	ClientID string `yaml:"client_id"`
	// Without this, the connection is plain text. `tls: {}` turns TLS on with the system's authorities.
	TLS *ClientTLS `yaml:"tls"`
	// How to log in.
	Auth KafkaAuth `yaml:"auth"`
}

// KafkaAuth configures authentication other than mutual TLS.
type KafkaAuth struct {
	// Without this, there is no SASL.
	SASL *SASL `yaml:"sasl"`
}

// SASL configures one SASL mechanism.
type SASL struct {
	// Required.
	Mechanism string `yaml:"mechanism" enum:"PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER,AWS_MSK_IAM_OAUTHBEARER"`
	// The user, for PLAIN and SCRAM.
	Username string `yaml:"username"`
	// The password, for PLAIN and SCRAM.
	Password Secret `yaml:"password"`
	// A file that holds the password.
	PasswordFile string `yaml:"password_file"`
	// Where OAUTHBEARER gets its token: a file, or the client credentials grant.
	OAuth OAuth `yaml:"oauthbearer"`
	// For AWS_MSK_IAM_OAUTHBEARER. Credentials come from the AWS SDK's default chain.
	AWSMSK AWSMSK `yaml:"aws_msk"`
}

// OAuth is the source of OAUTHBEARER tokens.
type OAuth struct {
	// A file that holds a token, which something else keeps fresh.
	TokenFile   string `yaml:"token_file"`
	OAuthClient `yaml:",inline"`
	// SASL extensions, such as Confluent Cloud's `logicalCluster` and `identityPoolId`.
	Extensions map[string]string `yaml:"extensions"`
}

// AWSMSK configures IAM authentication to Amazon MSK.
type AWSMSK struct {
	// The cluster's AWS region.
	Region string `yaml:"region"`
}

func defaultKafka() Kafka {
	k := Kafka{
		Brokers:           []string{"localhost:9092"},
		Topics:            []string{"otlp_spans"},
		InitialOffset:     OffsetEarliest,
		SessionTimeout:    Duration(10 * time.Second),
		HeartbeatInterval: Duration(3 * time.Second),
		Encoding:          EncodingProto,
		Repartition:       RepartitionAuto,
		GroupProtocol:     GroupProtocolClassic,
		ClientID:          "tailrace",
	}
	k.SetGroupID("tail-sampler")
	return k
}

// SetGroupID sets the group and names the sampler's own topics after it.
func (k *Kafka) SetGroupID(id string) {
	k.GroupID = id
	k.DeadLetterTopic, k.VerdictsTopic, k.ByTraceTopic = id+".dead-letter", id+".verdicts", id+".by-trace"
}

// AlwaysRepartitions reports whether an input of so many topics is repartitioned however it is keyed.
func (k Kafka) AlwaysRepartitions(topics int) bool {
	return k.Repartition == RepartitionAlways || k.Repartition == RepartitionAuto && topics > 1
}

// IsTopicPattern reports whether an entry of Topics is a regular expression.
func IsTopicPattern(topic string) bool { return strings.HasPrefix(topic, "^") }

// OwnTopics matches the default names of any sampler's own topics. No pattern takes those as input.
var OwnTopics = regexp.MustCompile(`\.(dead-letter|verdicts|by-trace|rules)$`)

// Reads returns a test of whether a topic is part of the input.
func (k Kafka) Reads() func(topic string) bool {
	var patterns []*regexp.Regexp
	for _, topic := range k.Topics {
		if pattern, err := regexp.Compile(topic); err == nil && IsTopicPattern(topic) {
			patterns = append(patterns, pattern)
		}
	}
	return func(topic string) bool {
		matches := func(pattern *regexp.Regexp) bool { return pattern.MatchString(topic) }
		return slices.Contains(k.Topics, topic) || slices.ContainsFunc(patterns, matches) && !OwnTopics.MatchString(topic)
	}
}

// ByTraceGroup is the consumer group that samples the repartitioned topic.
func (k Kafka) ByTraceGroup() string { return k.GroupID + ".by-trace" }

// RulesTopic is where replicas record the rules that they have from Redis.
func (k Kafka) RulesTopic() string { return k.GroupID + ".rules" }

var topicName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)

func (c *checker) kafka(k *Kafka) {
	c.Require(len(k.Brokers) > 0, &k.Brokers, "needs at least one broker")
	for i := range k.Brokers {
		c.address(&k.Brokers[i])
	}
	c.Require(k.GroupID != "", &k.GroupID, "cannot be empty")
	c.Require(k.HeartbeatInterval < k.SessionTimeout, &k.SessionTimeout, "must be longer than heartbeat_interval (%v)", k.HeartbeatInterval)

	c.Require(len(k.Topics) > 0, &k.Topics, "needs at least one topic")
	var topics []*string
	var patterns Kafka
	for i, topic := range k.Topics {
		if !IsTopicPattern(topic) {
			topics = append(topics, &k.Topics[i])
			continue
		}
		_, err := regexp.Compile(topic)
		c.Require(err == nil, &k.Topics[i], "%v", err)
		patterns.Topics = append(patterns.Topics, topic)
	}
	for _, topic := range topics {
		c.Require(len(patterns.Topics) == 0 || !OwnTopics.MatchString(*topic), topic, "is named as a sampler's own topics are, so it cannot be read along with a pattern")
	}
	own := []*string{&k.DeadLetterTopic, &k.VerdictsTopic, &k.ByTraceTopic}
	var derived Kafka
	derived.SetGroupID(k.GroupID)
	for i, name := range []string{derived.DeadLetterTopic, derived.VerdictsTopic, derived.ByTraceTopic} {
		if !c.Written(own[i]) {
			*own[i] = name
		}
		c.Require(!patterns.Reads()(*own[i]), own[i], "matches a pattern in topics, so it would be read as input; end its name with %s", strings.TrimPrefix(name, k.GroupID))
	}
	topics = append(topics, own...)
	for i, topic := range topics {
		hint := ""
		if !c.Written(topic) {
			hint = "; this one is named after group_id unless you set it"
		}
		c.Require(topicName.MatchString(*topic), topic, "a topic name has 1 to 249 letters, digits, dots, dashes or underscores%s", hint)
		c.Require(!slices.ContainsFunc(topics[:i], func(t *string) bool { return *t == *topic }), topic, "the same topic is named twice%s", hint)
	}

	c.clientTLS(k.TLS)
	if sasl := k.Auth.SASL; sasl != nil {
		c.sasl(sasl)
		c.Require(sasl.Mechanism != SASLAWSMSKIAM || k.TLS != nil, &k.TLS, "MSK offers IAM only over TLS; add tls: {}")
	}
}

func (c *checker) sasl(s *SASL) {
	var unused []any
	switch s.Mechanism {
	case "":
		c.Failf(&s.Mechanism, "is required")
	case SASLOAuthBearer:
		c.oauth(&s.OAuth)
		unused = []any{&s.Username, &s.Password, &s.PasswordFile, &s.AWSMSK}
	case SASLAWSMSKIAM:
		c.Require(s.AWSMSK.Region != "", &s.AWSMSK.Region, "is required")
		unused = []any{&s.Username, &s.Password, &s.PasswordFile, &s.OAuth}
	default:
		c.Require(s.Username != "", &s.Username, "is required")
		c.Require(c.secret(&s.Password, &s.PasswordFile), &s.Password, "is required, or password_file")
		unused = []any{&s.OAuth, &s.AWSMSK}
	}
	for _, part := range unused {
		c.Require(!c.Written(part), part, "is not used by the mechanism %s", s.Mechanism)
	}
}

func (c *checker) oauth(o *OAuth) {
	c.file(&o.TokenFile)
	c.Require((o.TokenFile == "") != (o.TokenURL == ""), o, "needs either token_file or token_url")
	c.oauthClient(&o.OAuthClient)
}
