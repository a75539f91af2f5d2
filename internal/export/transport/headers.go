package transport

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/platform/login"
	"github.com/tailrace/tailrace/internal/platform/secure"
)

// Headers makes the headers of a backend's requests: the static ones, the tenant's and the login's.
type Headers struct {
	static       func() map[string]string
	tenantHeader string
	inEndpoint   []string // what may be secrets

	username string
	password func() string // nil without basicauth
	oauth    *login.OAuth  // nil without oauth2client
}

// NewHeaders reads the files that a backend's headers and login need.
func NewHeaders(config api.Backend, log *slog.Logger) (*Headers, error) {
	static, err := secure.Headers(config, log)
	if err != nil {
		return nil, err
	}
	h := &Headers{static: static, tenantHeader: config.TenantHeader, inEndpoint: tokensIn(config.TracesEndpoint)}
	switch auth := config.Auth; {
	case auth.Basic != nil:
		h.username = auth.Basic.Username
		h.password, err = secure.Secret(auth.Basic.Password, auth.Basic.PasswordFile, log)
	case auth.OAuth2 != nil:
		h.oauth, err = login.NewOAuth(*auth.OAuth2, log)
	}
	if err != nil {
		return nil, fmt.Errorf("auth: %w", err)
	}
	return h, nil
}

// UserAgent returns the name that the sampler gives itself.
func (h *Headers) UserAgent() string { return cmp.Or(h.static()["user-agent"], "tailrace") }

// With calls send with the headers for a tenant's request, unless the login fails.
// Backends may repeat what they were sent, so it takes secrets out of the answer, including any that send adds to the map.
func (h *Headers) With(ctx context.Context, tenant string, send func(headers map[string]string) Answer) Answer {
	headers := maps.Clone(h.static())
	var password string
	switch {
	case h.password != nil:
		password = h.password()
		headers["authorization"] = "Basic " + base64.StdEncoding.EncodeToString([]byte(h.username+":"+password))
	case h.oauth != nil:
		token, err := h.oauth.Token(ctx)
		if err != nil {
			return LoginFailed(err)
		}
		headers["authorization"] = "Bearer " + token
	}
	_, isStatic := headers[strings.ToLower(h.tenantHeader)]
	if tenant != "" && h.tenantHeader != "" && !isStatic {
		headers[h.tenantHeader] = tenant
	}

	a := send(headers)
	if a.Unauthenticated && h.oauth != nil {
		h.oauth.Refused()
	}
	if a.Message == "" {
		return a
	}
	secrets := append([]string{password}, h.inEndpoint...)
	for name, value := range headers {
		if name != h.tenantHeader { // a value may have a scheme such as Bearer, or several cookies
			secrets = append(secrets, value[strings.LastIndex(value, " ")+1:])
			secrets = append(secrets, strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(" ;,=", r) })...)
		}
	}
	for _, secret := range secrets {
		a.Message = hide(a.Message, secret)
	}
	return a
}

// tokensIn returns the parts of a URL's path and query that are long enough to be a token, as some vendors' are.
func tokensIn(endpoint string) []string {
	const shortest = 16
	u, err := url.Parse(endpoint)
	if err != nil {
		return nil
	}
	parts := strings.FieldsFunc(u.RequestURI(), func(r rune) bool { return strings.ContainsRune("/?&=", r) })
	return slices.DeleteFunc(parts, func(part string) bool { return len(part) < shortest })
}

// hide takes a secret out of a message, even if Shorten has left only its beginning.
// A short value is no credential, and could be a part of any word.
func hide(message, secret string) string {
	const shortest, hidden = 8, "[redacted]"
	if len(secret) < shortest {
		return message
	}
	message = strings.ReplaceAll(message, secret, hidden)
	for n := min(len(secret), len(message)); n >= shortest; n-- {
		if rest, cut := strings.CutSuffix(message, secret[:n]); cut {
			return rest + hidden
		}
	}
	return message
}

// CodeLoginFailed is the code of an attempt that got no credentials to send.
const CodeLoginFailed = "LoginFailed"

// LoginFailed is the answer to such an attempt.
func LoginFailed(err error) Answer {
	return Answer{Class: Retryable, Code: CodeLoginFailed, Message: Shorten(err.Error()), Hint: "auth, and that the provider of the credentials runs"}
}
