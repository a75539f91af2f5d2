package otlphttp

import (
	"cmp"
	"context"
	"errors"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	coltracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/tailrace/tailrace/internal/export/transport"
)

const codeTimeout = "Timeout"

func (*client) Codes() []string {
	return []string{"200", "400", "401", "403", "404", "413", "429", "500", "502", "503", "504", codeTimeout, transport.CodeUnreachable, transport.CodeLoginFailed}
}

const hintGRPC = "protocol and the port: this one seems to speak gRPC, and OTLP over HTTP is usually on 4318"

// noAnswer describes an attempt that got no status.
func noAnswer(err error, reached bool) transport.Answer {
	message := transport.Shorten(err.Error())
	// A server may hang up on a request that is too large before we can read its 413.
	a := transport.Answer{Class: transport.Retryable, Code: transport.CodeUnreachable, Message: message, Reached: reached, MayMeanSize: reached}
	switch {
	case reached && errors.Is(err, context.DeadlineExceeded):
		a.Class, a.Code, a.Hint, a.MayMeanSize = transport.TimedOut, codeTimeout, "the backend's own log, and timeout", false
	case strings.Contains(message, "malformed HTTP"):
		a.Hint = hintGRPC
	default:
		a.Hint = transport.ConnectionHint(message)
	}
	return a
}

// retryable are the statuses that OTLP says to retry, and a server's own timeout.
var retryable = []int{http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout, http.StatusRequestTimeout}

// classify reads a response.
func classify(status int, header http.Header, body []byte, now time.Time) transport.Answer {
	a := transport.Answer{Class: transport.Failed, Code: strconv.Itoa(status), Reached: true}
	if http.StatusText(status) == "" {
		a.Code = a.Code[:1] + "xx"
	}
	mediaType, _, _ := mime.ParseMediaType(header.Get("Content-Type"))
	switch {
	case status/100 == 2 && isPage(mediaType, body):
		// A login page or a user interface answers 200 to anything, and stores nothing.
		a.Message, a.Hint = "the answer is a web page, and no acknowledgement", "the endpoint's path and port, and any proxy that wants a login"
		return a
	case status/100 == 2:
		var response coltracepb.ExportTraceServiceResponse
		_ = decode(mediaType, body, &response) // the status alone is the acknowledgement
		partial := response.GetPartialSuccess()
		a.Class, a.Rejected, a.Message = transport.Accepted, partial.GetRejectedSpans(), transport.Shorten(partial.GetErrorMessage())
		return a
	case status/100 == 3:
		a.Message, a.Hint = transport.Shorten("a redirect to "+withoutSecrets(header.Get("Location"))), "the endpoint, since redirects are not followed"
		return a
	}

	a.Message, a.Hint = cmp.Or(explanation(mediaType, body), http.StatusText(status)), hint(status)
	a.Delay = retryAfter(header, now)
	a.Unauthenticated = status == http.StatusUnauthorized
	a.MayMeanSize = status == http.StatusBadRequest || status == http.StatusTooManyRequests || status == http.StatusInternalServerError
	switch {
	case status == http.StatusRequestEntityTooLarge, a.MayMeanSize && transport.SaysTooLarge(a.Message, a.Delay > 0):
		a.Class = transport.TooLarge
	case slices.Contains(retryable, status):
		a.Class = transport.Retryable
	default:
		a.BlamesData = status == http.StatusBadRequest
	}
	return a
}

func isPage(mediaType string, body []byte) bool {
	return len(body) > 0 && (strings.Contains(mediaType, "html") || strings.HasPrefix(http.DetectContentType(body), "text/html"))
}

// decode reads protobuf, or the JSON that some backends answer with whatever they were sent.
func decode(mediaType string, body []byte, into proto.Message) error {
	if mediaType == "application/json" {
		return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(body, into)
	}
	return proto.Unmarshal(body, into)
}

// explanation returns the message of OTLP's Status or, from a proxy, the body as one line.
func explanation(mediaType string, body []byte) string {
	var status statuspb.Status
	if !strings.HasPrefix(mediaType, "text/") && decode(mediaType, body, &status) == nil && (status.GetMessage() != "" || mediaType == contentType) {
		return transport.Shorten(status.GetMessage())
	}
	return strings.Join(strings.Fields(transport.Shorten(string(body))), " ")
}

// retryAfter reads a number of seconds, or a date by the backend's own clock.
func retryAfter(header http.Header, now time.Time) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, transport.MaxDelay)
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	if theirs, err := http.ParseTime(header.Get("Date")); err == nil {
		now = theirs
	}
	return min(until.Sub(now), transport.MaxDelay)
}

func withoutSecrets(location string) string {
	u, err := url.Parse(location)
	if err != nil {
		return "an invalid address"
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

func hint(status int) string {
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden:
		return transport.HintLogin
	case http.StatusNotFound, http.StatusMethodNotAllowed:
		return "the endpoint's path, to which /v1/traces is added unless it is traces_endpoint"
	case http.StatusUnsupportedMediaType:
		return "protocol and compression: the endpoint must take OTLP as protobuf over HTTP"
	case http.StatusProxyAuthRequired:
		return "the user and password in HTTP_PROXY"
	default:
		return "the backend's own log"
	}
}
