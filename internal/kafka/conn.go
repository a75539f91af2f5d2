package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
)

const (
	// maxResponse is the most that a broker accepts by default, and so the largest batch there can be.
	maxResponse = 100 << 20
	// callTimeout allows for a read from tiered storage.
	callTimeout = 15 * time.Second
)

// conn is a connection for fetches, one at a time. The client's own would do,
// but that they allocate every response: at a gigabyte a second, clearing and
// collecting those would be most of the garbage collector's work.
type conn struct {
	net.Conn
	format   *kmsg.RequestFormatter
	versions map[int16]int16 // the broker's highest, by request
	lastID   int32
	request  []byte
}

// call sends a request, at its version or the broker's if that is lower, and reads the response, which aliases what buffer returns.
// After an error the connection is of no more use.
func (c *conn) call(ctx context.Context, request kmsg.Request, response kmsg.Response, buffer func(size int) []byte) error {
	defer context.AfterFunc(ctx, func() { c.Close() })()
	request.SetVersion(min(request.GetVersion(), c.versions[request.Key()]))
	response.SetVersion(request.GetVersion())
	c.lastID++
	c.request = c.format.AppendRequest(c.request[:0], request, c.lastID)
	if err := c.SetDeadline(time.Now().Add(callTimeout)); err != nil {
		return err
	}
	if _, err := c.Write(c.request); err != nil {
		return err
	}
	var length [4]byte
	if _, err := io.ReadFull(c, length[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(length[:])
	if size > maxResponse {
		return fmt.Errorf("a response of %d bytes, where the limit is %d", size, maxResponse)
	}
	body := kbin.Reader{Src: buffer(int(size))}
	if _, err := io.ReadFull(c, body.Src); err != nil {
		return err
	}
	if body.Int32() != c.lastID {
		return errors.New("a response to another request")
	}
	if response.IsFlexible() {
		kmsg.SkipTags(&body)
	}
	return response.ReadFrom(body.Src)
}

func allocate(size int) []byte { return make([]byte, size) }

// greet learns the broker's versions and logs in.
func (c *conn) greet(ctx context.Context, address string, mechanisms []sasl.Mechanism) error {
	var versions kmsg.ApiVersionsResponse
	if err := c.call(ctx, kmsg.NewPtrApiVersionsRequest(), &versions, allocate); err != nil {
		return err
	}
	c.versions = map[int16]int16{}
	for _, key := range versions.ApiKeys {
		c.versions[key.ApiKey] = key.MaxVersion
	}
	if err := kerr.ErrorForCode(versions.ErrorCode); err != nil || len(mechanisms) == 0 {
		return err
	}

	var handshake kmsg.SASLHandshakeResponse
	if err := c.call(ctx, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanisms[0].Name()}, &handshake, allocate); err != nil {
		return err
	}
	if err := kerr.ErrorForCode(handshake.ErrorCode); err != nil {
		return err
	}
	session, message, err := mechanisms[0].Authenticate(ctx, address)
	for done := false; err == nil && (!done || len(message) > 0); {
		var answer kmsg.SASLAuthenticateResponse
		if err = c.call(ctx, &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: message}, &answer, allocate); err != nil {
			break
		}
		if message, err = nil, kerr.ErrorForCode(answer.ErrorCode); err == nil && !done {
			done, message, err = session.Challenge(answer.SASLAuthBytes)
		}
	}
	return err
}

// conns keeps the idle connections, which dial and log in as the client does, and end with it.
type conns struct {
	client *kgo.Client

	mu   sync.Mutex
	idle map[string][]*conn // by address; nil once the client is closed
}

func newConns(client *kgo.Client) *conns {
	p := &conns{client: client, idle: map[string][]*conn{}}
	context.AfterFunc(client.Context(), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, idle := range p.idle {
			for _, c := range idle {
				c.Close()
			}
		}
		p.idle = nil
	})
	return p
}

// call is conn.call on some connection to a broker.
func (p *conns) call(ctx context.Context, address string, request kmsg.Request, response kmsg.Response, buffer func(int) []byte) (err error) {
	for {
		c := p.take(address)
		reused := c != nil
		if !reused {
			if c, err = p.dial(ctx, address); err != nil {
				return fmt.Errorf("connecting to %s: %w", address, err)
			}
		}
		if err = c.call(ctx, request, response, buffer); err == nil {
			p.put(address, c)
			return nil
		}
		c.Close()
		// Brokers close a connection that has been idle, or whose login has expired.
		if timeout, _ := errors.AsType[net.Error](err); !reused || ctx.Err() != nil || timeout != nil && timeout.Timeout() {
			return fmt.Errorf("fetching from %s: %w", address, err)
		}
	}
}

func (p *conns) take(address string) (c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if idle := p.idle[address]; len(idle) > 0 {
		c, p.idle[address] = idle[len(idle)-1], idle[:len(idle)-1]
	}
	return c
}

func (p *conns) put(address string, c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle == nil {
		c.Close()
		return
	}
	p.idle[address] = append(p.idle[address], c)
}

func (p *conns) dial(ctx context.Context, address string) (*conn, error) {
	dial, _ := p.client.OptValue(kgo.Dialer).(func(context.Context, string, string) (net.Conn, error))
	id, _ := p.client.OptValue(kgo.ClientID).(string)
	mechanisms, _ := p.client.OptValue(kgo.SASL).([]sasl.Mechanism)
	raw, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: raw, format: kmsg.NewRequestFormatter(kmsg.FormatterClientID(id))}
	if err := c.greet(ctx, address, mechanisms); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}
