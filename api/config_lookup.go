package api

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// AllTenants stands for every tenant in a caller's list, and for the spans that have none.
const AllTenants = "*"

// Lookup configures the service that opens any trace from Kafka.
type Lookup struct {
	// The address of the page and Tempo's API. Any but loopback needs `callers`.
	Listen string `yaml:"listen"`
	// A second address, with no TLS, for `/metrics` and the probes. Without this, `listen` serves `/metrics` too.
	MetricsListen string `yaml:"metrics_listen"`
	// TLS for `listen`. Without this, it is plain text.
	TLS *ServerTLS `yaml:"tls"`
	// Who may log in. Without this, there is no login, and whoever is on the same host sees every tenant.
	Callers []Caller `yaml:"callers"`
	// A proxy that logs people in, and names them in a header.
	Proxy LoginProxy `yaml:"proxy"`
	// With no `callers`, whether the page may send a trace to the backends.
	SendWithoutLogin bool `yaml:"send_without_login"`
	// OTTL statements that edit what is shown. Without this, the statements of all the backends apply.
	TraceStatements []string `yaml:"trace_statements"`
	// How long one lookup or search may take.
	Timeout Duration `yaml:"timeout"`
	// How many lookups by ID may run at once.
	MaxLookups int `yaml:"max_lookups" min:"1"`
	// How many searches by attribute may run at once. Each reads all the input in its time range.
	MaxSearches int `yaml:"max_searches" min:"0"`
	// How many bytes of one trace can be shown or sent.
	MaxTraceBytes int `yaml:"max_trace_bytes" min:"1024"`
}

// Caller is a user, a group or a program, with its rights.
type Caller struct {
	// The caller's name in the log. A caller without a token logs in if the proxy's header lists this name.
	Name string `yaml:"name"`
	// What the caller sends as `Authorization: Bearer`, or as the password of basic authentication. At least 16 characters.
	Token Secret `yaml:"token"`
	// A file that holds the token.
	TokenFile string `yaml:"token_file"`
	// The tenants whose spans it sees. `"*"` stands for all, and for the spans that have none.
	Tenants []string `yaml:"tenants"`
	// Whether it may send a trace that it sees to the backends.
	Send bool `yaml:"send"`
}

// HasToken reports whether the caller logs in with a token, and not through the proxy.
func (c Caller) HasToken() bool { return c.Token != "" || c.TokenFile != "" }

// MinTokenBytes is the length of the shortest token. Nothing limits how fast tokens can be tried.
const MinTokenBytes = 16

// LoginProxy says whose word on a caller's name is believed.
type LoginProxy struct {
	// The header that lists the user's names or groups, with commas between. The proxy must overwrite it.
	Header string `yaml:"header"`
	// The networks that the proxy connects from, such as `127.0.0.1/32`. From any other, the header is ignored.
	Networks []string `yaml:"networks"`
}

func defaultLookup() Lookup {
	return Lookup{Listen: "localhost:3200", Timeout: Duration(30 * time.Second), MaxLookups: 4, MaxSearches: 1, MaxTraceBytes: 8 << 20}
}

// IsLoopback reports whether a host name or address can only mean this machine.
func IsLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// LookupStatements returns the lists of statements that lookup applies, one after another.
func (c Config) LookupStatements() (lists [][]string) {
	if c.Lookup.TraceStatements != nil {
		return [][]string{c.Lookup.TraceStatements}
	}
	for _, b := range c.Backends {
		// A list that several backends share must apply once, or a value would be hashed twice.
		if !slices.ContainsFunc(lists, func(list []string) bool { return slices.Equal(list, b.TraceStatements) }) {
			lists = append(lists, b.TraceStatements)
		}
	}
	return lists
}

func (c *checker) lookup(l *Lookup) {
	c.address(&l.Listen)
	if l.MetricsListen != "" {
		c.address(&l.MetricsListen)
	}
	c.serverTLS(l.TLS)
	host, _, _ := net.SplitHostPort(l.Listen)
	c.Require(len(l.Callers) > 0 || IsLoopback(host), &l.Listen, "would show span content to the network with no login; add lookup.callers, or listen on loopback")
	c.Require(len(l.Callers) == 0 || !l.SendWithoutLogin, &l.SendWithoutLogin, "has no effect with callers; give one of them send: true")
	c.Require(l.Timeout > 0, &l.Timeout, "must be above zero")

	proxy := &l.Proxy
	c.Require((proxy.Header == "") == (len(proxy.Networks) == 0), proxy, "needs both header and networks")
	c.Require(proxy.Header == "" || len(l.Callers) > 0, proxy, "needs lookup.callers, which say what each name may see")
	c.tenantHeader(&proxy.Header)
	for i, network := range proxy.Networks {
		_, err := netip.ParsePrefix(network)
		c.Require(err == nil, &proxy.Networks[i], "expected a network such as 10.0.0.0/24")
	}

	names := map[string]bool{}
	for i := range l.Callers {
		caller := &l.Callers[i]
		c.Require(caller.Name != "" && !strings.Contains(caller.Name, ",") && !names[caller.Name], caller, "needs a name of its own, with no comma")
		names[caller.Name] = true
		// An empty variable must not leave the name to the proxy's header.
		if c.secret(&caller.Token, &caller.TokenFile) || c.Written(&caller.Token) || c.Written(&caller.TokenFile) {
			c.Require(caller.TokenFile != "" || len(caller.Token) >= MinTokenBytes, &caller.Token, "needs at least %d characters", MinTokenBytes)
		} else {
			c.Require(proxy.Header != "", caller, "needs a token, or lookup.proxy")
		}
		c.Require(len(caller.Tenants) > 0, caller, `needs tenants; write ["*"] for all`)
		for i := range caller.Tenants {
			c.tenantName(&caller.Tenants[i])
		}
	}
}
