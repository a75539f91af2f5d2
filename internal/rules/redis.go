package rules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"os"
	"syscall"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/secure"
)

// NewClient returns a client for the configured Redis. It connects when first used.
func NewClient(cfg api.Redis, log *slog.Logger) (redis.UniversalClient, error) {
	server, err := redis.ParseURL(string(cfg.URL))
	if err != nil {
		if quoting, ok := errors.AsType[*url.Error](err); ok {
			err = quoting.Err // without the URL, which holds the password
		}
		return nil, fmt.Errorf("redis.url: %w", err)
	}
	if cfg.TLS == nil && server.TLSConfig != nil {
		cfg.TLS = &api.ClientTLS{}
	}
	dial, err := secure.Dialer(cfg.TLS, log)
	if err != nil {
		return nil, fmt.Errorf("redis.tls: %w", err)
	}
	password, err := secure.Secret(cmp.Or(cfg.Password, api.Secret(server.Password)), cfg.PasswordFile, log)
	if err != nil {
		return nil, fmt.Errorf("redis.password_file: %w", err)
	}
	redis.SetLogger(clientLog{log})
	return redis.NewUniversalClient(&redis.UniversalOptions{
		Addrs:               append([]string{server.Addr}, cfg.Addresses...),
		DB:                  server.DB,
		IsClusterMode:       cfg.Mode == api.RedisCluster,
		MasterName:          cfg.Sentinel.MasterName,
		SentinelUsername:    cfg.Sentinel.Username,
		SentinelPassword:    string(cfg.Sentinel.Password),
		Dialer:              dial,
		CredentialsProvider: func() (string, string) { return cmp.Or(cfg.Username, server.Username), password() },

		ContextTimeoutEnabled: true,
		// Callers poll or report, so a quick failure that names its cause beats a long wait.
		DialerRetries:            1,
		MaxRetries:               1,
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}), nil
}

// diagnose adds the likely causes to the errors that name none. A plain Redis meets a TLS
// handshake with silence, and one that wants TLS hangs up on plain text.
func diagnose(err error) error {
	switch {
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("%w: Redis is out of reach or stalled, or does not expect TLS", err)
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return fmt.Errorf("%w: Redis is restarting, or wants TLS (rediss://)", err)
	}
	return err
}

// clientLog takes go-redis's process-wide log, which has no levels. What matters in it
// also comes back as the error of a command.
type clientLog struct{ log *slog.Logger }

func (l clientLog) Printf(ctx context.Context, format string, args ...any) {
	l.log.DebugContext(ctx, "redis client", "detail", fmt.Sprintf(format, args...))
}
