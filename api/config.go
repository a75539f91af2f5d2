// Package api holds what users write and read: the config, the rules and the HTTP types,
// with their defaults and validation.
package api

import (
	"log/slog"
	"time"
)

// The comments on settings are the text of docs/configuration.md and of the JSON Schema.

// Config is the file that the service, the gateway and the tools all read.
type Config struct {
	// Where spans come from.
	Kafka Kafka `yaml:"kafka"`
	// Where the live rules are kept.
	Redis Redis `yaml:"redis"`
	// The file that holds the rules. Edits apply without a restart. With Redis, it is used only until rules are first pushed.
	RulesFile string `yaml:"rules_file"`
	// A directory of tenants' own rules, in files named TENANT.yaml. Each works like `rules_file`.
	TenantRulesDir string `yaml:"tenant_rules_dir"`
	// Where kept traces go. Each backend gets every kept trace, unless it has `only`. One that is down holds up no other.
	Backends []Backend `yaml:"backends"`
	// Which tenant a span belongs to. The sampler tries these settings in order.
	Tenant Tenant `yaml:"tenant"`
	// The port for metrics, probes and the status page.
	HTTP HTTP `yaml:"http"`
	// The most resident memory to use, in MiB. The sampler fills spare room with caches, so its use rises towards this. The default is 90% of the container's limit, or 1024 if there is none.
	MemoryLimitMiB *int `yaml:"memory_limit_mib" min:"128"`
	// The process's own log, on standard error.
	Log Log `yaml:"log"`
	// Rate, errors and duration from all spans, before sampling, as the collector's `span_metrics` connector gives them.
	SpanMetrics SpanMetrics `yaml:"span_metrics"`
	// The requests between services, in all traces, as the collector's `service_graph` connector gives them.
	ServiceGraph ServiceGraph `yaml:"service_graph"`
	// Spans and bytes that are read and sent, by tenant, service and policy.
	CostMetrics CostMetrics `yaml:"cost_metrics"`
	// Read only by `sampler gateway`.
	Gateway Gateway `yaml:"gateway"`
	// Read only by `sampler lookup`.
	Lookup Lookup `yaml:"lookup"`

	envBackendErr           error // why OTEL_EXPORTER_OTLP_* gave no backend
	statementsHaveVariables bool
}

// HTTP configures the operator's endpoints.
type HTTP struct {
	// The address of `/metrics`, `/healthz`, `/readyz` and the status page. Port 0 picks a free one.
	Listen string `yaml:"listen"`
	// The address of Go's profiler, which is off unless this is set. Keep it on loopback.
	PprofListen string `yaml:"pprof_listen"`
}

// Log configures logging.
type Log struct {
	// The least severe level to print: `debug`, `info`, `warn` or `error`.
	Level slog.Level `yaml:"level"`
	// How lines are written.
	Format string `yaml:"format" enum:"text,json"`
}

// CostMetrics configures the metrics that say who reads and sends how much.
type CostMetrics struct {
	// Whether to count them.
	Enabled bool `yaml:"enabled"`
	// The most label combinations for what is read, and as many for what is sent. Further ones are counted as overflow.
	MaxSeries int `yaml:"max_series" min:"1"`
}

// Gateway configures the OTLP receiver that writes to Kafka.
type Gateway struct {
	// OTLP over gRPC.
	GRPC Listener `yaml:"grpc"`
	// OTLP over HTTP, as protobuf or JSON.
	HTTP Listener `yaml:"http"`
	// TLS for both listeners. Without this, they are plain text.
	TLS *ServerTLS `yaml:"tls"`
	// The token that clients must send as `Authorization: Bearer`. Without this, no token is needed.
	BearerToken Secret `yaml:"bearer_token"`
	// A file that holds the token.
	BearerTokenFile string `yaml:"bearer_token_file"`
	// The largest request accepted, after decompression.
	MaxRequestBytes int `yaml:"max_request_bytes" min:"1024"`
	// How records are written to the first of `kafka.topics`.
	Producer Producer `yaml:"producer"`
}

// Listener is one of the gateway's ports.
type Listener struct {
	// Whether to listen.
	Enabled bool `yaml:"enabled"`
	// The address to listen on. In a container, use `0.0.0.0` as the host.
	Endpoint string `yaml:"endpoint"`
}

// Producer configures the gateway's writes.
type Producer struct {
	// The codec for record batches.
	Compression string `yaml:"compression" enum:"none,gzip,snappy,lz4,zstd"`
	// The largest record batch, before compression. Keep it within the topic's `max.message.bytes`.
	MaxMessageBytes int `yaml:"max_message_bytes" min:"1024"`
	// The longest that a request waits for others to share its write, up to 1s. A shorter time answers clients sooner, but costs the gateway and the brokers more CPU.
	Linger Duration `yaml:"linger" min:"0s"`
}

// ClientTLS secures a connection that we open. Files are read again when they change.
type ClientTLS struct {
	// Use plain text, with no TLS at all.
	Insecure bool `yaml:"insecure"`
	// Use TLS but accept any certificate.
	InsecureSkipVerify bool `yaml:"insecure_skip_verify"`
	// The authorities to trust, as PEM, in place of the system's.
	CAFile string `yaml:"ca_file"`
	// Trust the system's authorities as well as `ca_file`.
	IncludeSystemCACertsPool bool `yaml:"include_system_ca_certs_pool"`
	// The client certificate for mutual TLS, as PEM.
	CertFile string `yaml:"cert_file"`
	// The key of `cert_file`, as PEM.
	KeyFile string `yaml:"key_file"`
	// The name to expect in the server's certificate, if not the host dialled.
	ServerNameOverride string `yaml:"server_name_override"`
	// The oldest TLS version to accept. The default is 1.2.
	MinVersion string `yaml:"min_version" enum:"1.2,1.3"`
}

// ServerTLS secures a port that we listen on. Files are read again when they change.
type ServerTLS struct {
	// The server's certificate chain, as PEM.
	CertFile string `yaml:"cert_file"`
	// The key of `cert_file`, as PEM.
	KeyFile string `yaml:"key_file"`
	// Require client certificates signed by these authorities.
	ClientCAFile string `yaml:"client_ca_file"`
	// The oldest TLS version to accept. The default is 1.2.
	MinVersion string `yaml:"min_version" enum:"1.2,1.3"`
}

// DefaultConfig returns what an empty config file means.
func DefaultConfig() Config {
	return Config{
		Kafka:        defaultKafka(),
		Redis:        defaultRedis(),
		Tenant:       Tenant{Header: DefaultTenantHeader},
		HTTP:         HTTP{Listen: ":8888"},
		Log:          Log{Level: slog.LevelInfo, Format: "text"},
		SpanMetrics:  defaultSpanMetrics(),
		ServiceGraph: defaultServiceGraph(),
		CostMetrics:  CostMetrics{Enabled: true, MaxSeries: 2000},
		Lookup:       defaultLookup(),
		Gateway: Gateway{
			GRPC:            Listener{Enabled: true, Endpoint: "localhost:4317"},
			HTTP:            Listener{Enabled: true, Endpoint: "localhost:4318"},
			MaxRequestBytes: 16 << 20,
			Producer:        Producer{Compression: "snappy", MaxMessageBytes: 1_000_000, Linger: Duration(80 * time.Millisecond)},
		},
	}
}
