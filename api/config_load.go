package api

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tailrace/tailrace/internal/yamldoc"
)

// LoadConfig reads, expands and checks a config file. Relative paths in it start from its directory.
func LoadConfig(path string) (Config, error) {
	document, err := yamldoc.ReadFile(path)
	if err != nil {
		return Config{}, err
	}
	cfg, err := ParseConfig([]byte(document), filepath.Dir(path))
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return cfg, nil
}

// ParseConfig is LoadConfig for a document in memory, with relative paths starting from dir.
func ParseConfig(document []byte, dir string) (Config, error) {
	root, err := yamldoc.Parse(string(document))
	if err != nil {
		return Config{}, err
	}
	cfg := DefaultConfig()
	cfg.statementsHaveVariables = hasVariableInStatements(root.Get("lookup")) || slices.ContainsFunc(root.Get("backends").Elements(), hasVariableInStatements)
	yamldoc.ExpandEnv(root)
	lines, err := yamldoc.Decode(root, &cfg)
	if err != nil {
		return Config{}, err
	}
	c := checker{yamldoc.Faults{Lines: lines}, dir}
	for _, section := range []string{"kafka", "redis", "gateway", "lookup"} {
		if tls := root.Get(section).Get("tls"); tls != nil && tls.Kind == yamldoc.NullNode && tls.Text == "" {
			c.Add(yamldoc.ErrorAt(tls.Line, "%s.tls: is empty, which could mean on or off; write tls: {} or remove it", section))
		}
	}
	c.config(&cfg)
	if len(cfg.Backends) == 0 {
		// The gateway has no use for a backend, and must start whatever these variables hold.
		cfg.Backends, cfg.envBackendErr = backendFromEnv()
		for i := range cfg.Backends {
			cfg.Backends[i].setTenantHeader(cfg.Tenant.Header)
		}
	}
	return cfg, c.Err()
}

// hasVariableInStatements takes a backend or the lookup section, before its variables are expanded.
func hasVariableInStatements(owner *yamldoc.Node) bool {
	statements := owner.Get("trace_statements")
	return statements != nil && statements.Expandable() != nil
}

// StatementError makes an error from compiling trace_statements fit to be shown.
// Such errors quote parts of a statement, and a variable may have put a secret there.
func (c Config) StatementError(err error) error {
	if !c.statementsHaveVariables {
		return err
	}
	return errors.New(yamldoc.ReplaceQuotations(err.Error(), func(string) string { return "[hidden]" }))
}

// CheckRunnable reports what the service needs beyond a valid file: a backend and a source of rules.
func (c Config) CheckRunnable() error { return errors.Join(c.CheckBackends(), c.CheckRules()) }

// CheckRules reports that there is no source of rules.
func (c Config) CheckRules() error {
	if !c.Redis.Enabled() && c.RulesFile == "" {
		return errors.New("no source of rules: set redis.url, rules_file or both")
	}
	return nil
}

// CheckBackends reports why there is no backend to send to.
func (c Config) CheckBackends() error {
	switch {
	case len(c.Backends) > 0:
		return nil
	case c.envBackendErr != nil:
		return c.envBackendErr
	}
	return errors.New("no backend: add one under backends, or set OTEL_EXPORTER_OTLP_ENDPOINT")
}

// checker completes a decoded config and collects its faults.
// Its messages never quote a value, since any may have come from a secret variable.
type checker struct {
	yamldoc.Faults
	dir string
}

func (c *checker) config(cfg *Config) {
	c.kafka(&cfg.Kafka)
	c.redis(&cfg.Redis)
	c.file(&cfg.RulesFile, &cfg.TenantRulesDir)
	c.tenant(&cfg.Tenant)
	names := map[string]bool{}
	for i := range cfg.Backends {
		b := &cfg.Backends[i]
		c.backend(b)
		c.sameCluster(b, cfg.Kafka)
		c.routing(b, cfg.Tenant)
		c.Require(!names[b.Name], &b.Name, "another backend has the same name")
		names[b.Name] = true
	}
	c.address(&cfg.HTTP.Listen)
	if cfg.HTTP.PprofListen != "" {
		c.address(&cfg.HTTP.PprofListen)
	}
	c.spanMetrics(&cfg.SpanMetrics)
	c.serviceGraph(&cfg.ServiceGraph)
	c.gateway(&cfg.Gateway)
	c.lookup(&cfg.Lookup)
}

func (c *checker) gateway(g *Gateway) {
	c.Require(g.GRPC.Enabled || g.HTTP.Enabled, g, "both listeners are off")
	c.address(&g.GRPC.Endpoint)
	c.address(&g.HTTP.Endpoint)
	// An empty variable must not open the gateway to everyone.
	asked := c.Written(&g.BearerToken) || c.Written(&g.BearerTokenFile)
	c.Require(c.secret(&g.BearerToken, &g.BearerTokenFile) || !asked, &g.BearerToken, "is empty; leave it out to accept any client")
	c.serverTLS(g.TLS)
	const maxLinger = time.Second // leaves Kafka most of the time that a request may take
	c.Require(g.Producer.Linger.Std() <= maxLinger, &g.Producer.Linger, "may be at most %v", maxLinger)
}

func (c *checker) serverTLS(t *ServerTLS) {
	if t != nil {
		c.Require(t.CertFile != "" && t.KeyFile != "", t, "needs cert_file and key_file")
		c.Require(t.ClientCAFile != "" || !c.Written(&t.ClientCAFile), &t.ClientCAFile, "is empty; leave it out to accept any client")
		c.file(&t.CertFile, &t.KeyFile, &t.ClientCAFile)
	}
}

func (c *checker) clientTLS(t *ClientTLS) {
	if t == nil {
		return
	}
	c.file(&t.CAFile, &t.CertFile, &t.KeyFile)
	c.Require((t.CertFile == "") == (t.KeyFile == ""), &t.CertFile, "a client certificate and its key go together")
	c.Require(!t.Insecure || t.CAFile+t.CertFile == "", t, "certificates are given, but insecure or http:// turns TLS off")
}

// secret checks a value that may be given inline or in a file, and reports whether it is given.
func (c *checker) secret(inline *Secret, file *string) bool {
	c.file(file)
	inline.trimNewline()
	c.Require(*inline == "" || *file == "", file, "cannot be set together with %s", c.Path(inline))
	return *inline != "" || *file != ""
}

// trimNewline is for a variable that Kubernetes filled from a file.
func (s *Secret) trimNewline() { *s = Secret(strings.TrimRight(string(*s), "\r\n")) }

func (c *checker) file(paths ...*string) {
	for _, path := range paths {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(c.dir, *path)
		}
	}
}

func (c *checker) address(address *string) {
	*address = strings.TrimSpace(*address)
	host, port, err := net.SplitHostPort(*address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	c.Require(err == nil && !strings.ContainsAny(host, " ,/@"), address, "expected host:port")
}
