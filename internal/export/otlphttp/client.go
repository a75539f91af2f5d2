// Package otlphttp is the transport for OTLP over HTTP, as protobuf.
package otlphttp

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sigv4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"google.golang.org/grpc/encoding"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/export/transport"
	_ "github.com/tailrace/tailrace/internal/otlp/rawgrpc" // registers gzip and zstd, whose encoders all backends share
	"github.com/tailrace/tailrace/internal/platform/login"
)

const (
	contentType  = "application/x-protobuf"
	sessionToken = "x-amz-security-token" //nolint:gosec // the name of the header in which signing puts it
)

type client struct {
	transport.Polling
	config  api.Backend
	headers *transport.Headers
	pool    *pool

	aws    aws.CredentialsProvider // nil without sigv4auth
	signer *sigv4.Signer
}

// New returns a transport that finds the backend's addresses with lookup.
func New(config api.Backend, lookup dns, log *slog.Logger) (transport.Transport, error) {
	c := &client{config: config, signer: sigv4.NewSigner()}
	c.Polling = c.Send
	var err error
	if c.headers, err = transport.NewHeaders(config, log); err != nil {
		return nil, err
	}
	if c.pool, err = newPool(config, lookup, log); err != nil {
		return nil, err
	}
	if config.Auth.SigV4 != nil {
		if c.aws, err = login.AWS(config.Auth.SigV4.Region); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *client) Send(ctx context.Context, request transport.Request) transport.Answer {
	ctx, cancel := context.WithTimeout(ctx, c.config.Timeout.Std())
	defer cancel()
	return c.headers.With(ctx, request.Tenant, func(headers map[string]string) transport.Answer {
		body, err := c.encode(request.Body)
		if err != nil {
			return noAnswer(err, false)
		}
		return c.post(ctx, headers, body)
	})
}

// encode always copies, because net/http may read a body even after its answer has come.
func (c *client) encode(parts [][]byte) ([]byte, error) {
	if c.config.Compression == api.CompressionNone {
		return bytes.Join(parts, nil), nil
	}
	var body bytes.Buffer
	w, err := encoding.GetCompressor(c.config.Compression).Compress(&body)
	if err != nil {
		return nil, err
	}
	for _, part := range parts {
		_, _ = w.Write(part) // Close reports the error
	}
	err = w.Close()
	return body.Bytes(), err
}

func (c *client) post(ctx context.Context, headers map[string]string, body []byte) transport.Answer {
	var reached atomic.Bool
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { reached.Store(true) }})
	request, err := http.NewRequestWithContext(traced, http.MethodPost, c.config.TracesEndpoint, bytes.NewReader(body))
	if err != nil {
		return noAnswer(err, false)
	}
	for name, value := range headers {
		request.Header.Set(name, value)
	}
	request.Host = cmp.Or(headers["host"], request.Host)
	request.Header.Set("User-Agent", c.headers.UserAgent())
	request.Header.Set("Content-Type", contentType)
	if c.config.Compression != api.CompressionNone {
		request.Header.Set("Content-Encoding", c.config.Compression)
	}
	if err := c.sign(ctx, request, body); err != nil {
		return transport.LoginFailed(err)
	}
	headers[sessionToken] = request.Header.Get(sessionToken) // so that it is taken out of the answer

	// A bare round trip follows no redirect, which would take the credentials and the spans to another address.
	response, err := c.pool.current().RoundTrip(request)
	if err != nil {
		return noAnswer(err, reached.Load())
	}
	defer response.Body.Close()
	const maxResponse = 4 << 20 // as OTLP recommends
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxResponse))
	if err != nil && response.StatusCode/100 == 2 { // the rest might have been a login page, or a partial success
		return noAnswer(err, true)
	}
	return classify(response.StatusCode, response.Header, reply, time.Now())
}

func (c *client) sign(ctx context.Context, request *http.Request, body []byte) error {
	if c.aws == nil {
		return nil
	}
	credentials, err := c.aws.Retrieve(ctx)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(body)
	digest, scope := hex.EncodeToString(sum[:]), c.config.Auth.SigV4
	request.Header.Set("X-Amz-Content-Sha256", digest)
	return c.signer.SignHTTP(ctx, credentials, request, digest, scope.Service, scope.Region, time.Now())
}

func (c *client) Close() { c.pool.close() }
