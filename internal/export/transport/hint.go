package transport

import "strings"

// HintLogin is the hint after a backend has refused the credentials.
const HintLogin = "headers, header_files, auth and tls"

// connectionHints go by the words of Go's TLS and HTTP.
var connectionHints = []struct{ symptom, hint string }{
	{"does not look like a TLS handshake", hintPlainText},
	{"HTTP response to HTTPS client", hintPlainText},
	{"unknown authority", "tls.ca_file, which must hold the authority of the backend's certificate"},
	{"x509:", "the backend's certificate, and tls.server_name_override if it is for another name"},
	{"remote error: tls:", "tls.cert_file and tls.key_file: the backend may want a client certificate"},
	{"server preface", "tls and protocol: the backend hung up, as one does that wants TLS, a client certificate or http/protobuf"},
	{"proxyconnect", "HTTPS_PROXY, HTTP_PROXY and NO_PROXY, and that the proxy runs"},
}

const hintPlainText = "tls: the backend speaks plain text, which takes tls: {insecure: true}"

// ConnectionHint says what to check after a failure to connect.
func ConnectionHint(message string) string {
	for _, c := range connectionHints {
		if strings.Contains(message, c.symptom) {
			return c.hint
		}
	}
	return "the address and tls, and that the backend runs"
}
