package api

import (
	"fmt"
	"strings"
	"testing"
)

func TestABackendsTenantHeader(t *testing.T) {
	for _, c := range []struct{ tenant, backend, want string }{
		{"", "", DefaultTenantHeader},
		{"header: X-Team", "", "X-Team"},
		{`header: ""`, "", ""},
		{"header: X-Team", "tenant_header: X-Org", "X-Org"},
		{"", `tenant_header: ""`, ""},
		{"", "headers: {X-SCOPE-ORGID: all}", ""},
		{"", "header_files: {x-scope-orgid: tenant.txt}", ""},
	} {
		cfg, err := ParseConfig([]byte("tenant: {"+c.tenant+"}\nbackends: [{endpoint: 'apm:4317', "+c.backend+"}]"), "")
		if err != nil || cfg.Backends[0].TenantHeader != c.want {
			t.Errorf("%+v: got %+v, %v", c, cfg.Backends, err)
		}
	}
}

func TestLookupAppliesStatementsThatBackendsShareOnce(t *testing.T) {
	cfg, err := ParseConfig([]byte(`backends:
- {name: a, endpoint: 'a:1', trace_statements: [x, y]}
- {name: b, endpoint: 'b:1', trace_statements: [x, y]}
- {name: c, endpoint: 'c:1', trace_statements: [z]}`), "")
	if got := fmt.Sprint(cfg.LookupStatements()); err != nil || got != "[[x y] [z]]" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestTenantFaults(t *testing.T) {
	for document, want := range map[string]string{
		"tenant: {header: 'X Team'}":                                       "tenant.header: a header name has only",
		"tenant: {default: 'équipe'}":                                      "tenant.default: a tenant's name must be printable ASCII",
		"backends: [{endpoint: 'apm:4317', tenant_header: Authorization}]": "tenant_header: names a header that the protocol uses",
		"backends: [{endpoint: 'apm:4317', only: {policies: []}}]":         "only.policies: is empty",
		"backends:\n- endpoint: apm:4317\n  only:\n    tenants:\n":         "only.tenants: is empty",
		"backends:\n- endpoint: apm:4317\n  only:\n":                       "only: is empty",
		"backends: [{endpoint: 'apm:4317', only: {tenants: ['']}}]":        "must be 1 to 150 bytes long",
	} {
		if _, err := ParseConfig([]byte(document), ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", document, err, want)
		}
	}
}
