package api

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// DefaultTenantHeader is the header by which Tempo, Mimir and Loki tell tenants apart.
const DefaultTenantHeader = "X-Scope-OrgID"

// MaxTenantBytes is the length of the longest tenant name, as in Tempo.
const MaxTenantBytes = 150

// Tenant says who a span belongs to: the first of these that it has.
type Tenant struct {
	// A Kafka record header, which the gateway copies from the request. If it is empty, no header is read.
	Header string `yaml:"header"`
	// A resource attribute.
	Attribute string `yaml:"attribute"`
	// The tenant of all other spans. Without this, they have none.
	Default string `yaml:"default"`
}

// Only narrows what a backend gets. With both lists, a span must pass both.
type Only struct {
	// Only the spans of these tenants.
	Tenants []string `yaml:"tenants"`
	// Only the traces that one of these top-level policies keeps.
	Policies []string `yaml:"policies"`
}

// CheckTenant reports why a tenant's name cannot be sent as a header. The error does not show the name.
func CheckTenant(name string) error {
	switch {
	case name == "" || len(name) > MaxTenantBytes:
		return fmt.Errorf("a tenant's name must be 1 to %d bytes long", MaxTenantBytes)
	case strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r > '~' }) || name != strings.TrimSpace(name):
		return errors.New("a tenant's name must be printable ASCII, with no space at either end")
	}
	return nil
}

func (c *checker) tenant(t *Tenant) {
	c.tenantHeader(&t.Header)
	if t.Default != "" {
		c.tenantName(&t.Default)
	}
}

func (c *checker) tenantName(name *string) {
	err := CheckTenant(*name)
	c.Require(err == nil, name, "%v", err)
}

// protocolHeaders mean something to HTTP or gRPC, so a producer must not get to choose their values.
var protocolHeaders = []string{"authorization", "connection", "content-encoding", "content-length", "content-type", "host", "te", "user-agent"}

func (c *checker) tenantHeader(header *string) {
	name := strings.ToLower(*header)
	c.Require(name == "" || headerName.MatchString(name), header, "a header name has only letters, digits, dots, dashes and underscores")
	c.Require(!slices.Contains(protocolHeaders, name) && !strings.HasPrefix(name, "grpc-"), header, "names a header that the protocol uses")
}

// routing checks which spans a backend gets, and under which header.
func (c *checker) routing(b *Backend, t Tenant) {
	if c.Written(&b.TenantHeader) {
		c.tenantHeader(&b.TenantHeader)
		b.setTenantHeader(b.TenantHeader)
	} else {
		b.setTenantHeader(t.Header)
	}
	for _, list := range []*[]string{&b.Only.Tenants, &b.Only.Policies} {
		c.Require(len(*list) > 0 || !c.Mentioned(list), list, "is empty; leave it out to send everything")
	}
	c.Require(c.Written(&b.Only) || !c.Mentioned(&b.Only), &b.Only, "is empty; leave it out to send everything")
	for i := range b.Only.Tenants {
		c.tenantName(&b.Only.Tenants[i])
	}
}

// setTenantHeader leaves the backend with no tenant header if a static one has that name.
func (b *Backend) setTenantHeader(name string) {
	b.TenantHeader = name
	_, inline := b.Headers[strings.ToLower(name)]
	_, inFile := b.HeaderFiles[strings.ToLower(name)]
	if inline || inFile {
		b.TenantHeader = ""
	}
}
