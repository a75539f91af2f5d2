package export

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/platform/secure"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

func configFor(addr string) api.Backend {
	config := api.DefaultBackend(addr)
	config.TLS.Insecure = true
	return quick(config)
}

// quick shortens a backend's pauses, and gives a busy machine time to answer.
func quick(config api.Backend) api.Backend {
	config.Timeout = api.Duration(testbed.Patience)
	config.RetryOnFailure = api.Retry{InitialInterval: api.Duration(5 * time.Millisecond), MaxInterval: api.Duration(20 * time.Millisecond)}
	return config
}

func start(t *testing.T, configs ...api.Backend) *fixture {
	t.Helper()
	return startWith(t, api.Config{Backends: configs}, dial)
}

func TestTracesOfAllStreamsArriveWithTheChosenCompression(t *testing.T) {
	t.Parallel()
	for _, compression := range []string{api.CompressionGzip, api.CompressionZstd, api.CompressionNone} {
		t.Run(compression, func(t *testing.T) {
			t.Parallel()
			apm := testbed.Backend(t, fakes.BackendOptions{})
			apm.SetHook(func(ctx context.Context, _ *fakes.Request) error {
				got := grpc.ServerTransportStreamFromContext(ctx).(interface{ RecvCompress() string }).RecvCompress()
				if want := strings.TrimPrefix(compression, api.CompressionNone); got != want {
					t.Errorf("compressed with %q", got)
				}
				return nil
			})
			config := configFor(apm.Addr)
			config.Compression = compression
			f, traces := start(t, config), traffic(1, 400, 500)
			a, b := f.partition().send(traces[:200]...), f.partition().send(traces[200:]...)
			a.settleWithin(testbed.Patience)
			b.settleWithin(testbed.Patience)
			wantExactly(t, apm.Ledger, traces)
			totals := apm.Totals()
			if counted := f.metric("spans_total"); counted != totals.Spans || f.metric("queued_bytes") != 0 {
				t.Errorf("%+v; %v spans counted, %d bytes held", totals, counted, f.metric("queued_bytes"))
			}
		})
	}
}

func TestMutualTLS(t *testing.T) {
	t.Parallel()
	certificate, err := servers.NewCertificate(t.TempDir())
	testbed.Check(t, err)
	serverTLS, err := secure.ServerTLS(api.ServerTLS{CertFile: certificate.CertFile, KeyFile: certificate.KeyFile, ClientCAFile: certificate.CertFile}, slog.Default())
	testbed.Check(t, err)
	apm := testbed.Backend(t, fakes.BackendOptions{Server: []grpc.ServerOption{grpc.Creds(credentials.NewTLS(serverTLS))}})
	config := configFor(apm.Addr)
	for _, config.TLS = range []api.ClientTLS{{Insecure: true}, {}, {CAFile: certificate.CertFile}} {
		if Probe(t.Context(), config) == nil {
			t.Errorf("connected with %+v", config.TLS)
		}
	}
	config.TLS.CertFile, config.TLS.KeyFile = certificate.CertFile, certificate.KeyFile
	traces := traffic(1, 5, 0)
	start(t, config).partition().send(traces...).settleWithin(testbed.Patience)
	wantExactly(t, apm.Ledger, traces)
}

func TestAUserAgentAmongTheHeadersIsSent(t *testing.T) {
	t.Parallel()
	apm := testbed.Backend(t, fakes.BackendOptions{})
	apm.SetHook(func(ctx context.Context, _ *fakes.Request) error {
		if got := metadata.ValueFromIncomingContext(ctx, "user-agent"); !strings.HasPrefix(got[0], "shop/1 ") {
			t.Error(got)
		}
		return nil
	})
	config := configFor(apm.Addr)
	config.Headers = map[string]api.Secret{"user-agent": "shop/1"}
	testbed.Check(t, Probe(t.Context(), config))
}

func TestAFailureToConnectNamesTheSetting(t *testing.T) {
	t.Parallel()
	certificate, err := servers.NewCertificate(t.TempDir())
	testbed.Check(t, err)
	serverTLS, err := secure.ServerTLS(api.ServerTLS{CertFile: certificate.CertFile, KeyFile: certificate.KeyFile}, slog.Default())
	testbed.Check(t, err)
	secured := testbed.Backend(t, fakes.BackendOptions{Server: []grpc.ServerOption{grpc.Creds(credentials.NewTLS(serverTLS))}})
	plain := testbed.Backend(t, fakes.BackendOptions{})
	http1 := httptest.NewUnstartedServer(nil)
	http1.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)
	http1.StartTLS()
	defer http1.Close()
	plainHTTP1 := httptest.NewServer(http.NewServeMux())
	defer plainHTTP1.Close()
	for _, c := range []struct {
		addr string
		tls  api.ClientTLS
		want string
	}{
		{plain.Addr, api.ClientTLS{}, "insecure: true"},
		{http1.Listener.Addr().String(), api.ClientTLS{}, "speaks HTTP/1"},
		{plainHTTP1.Listener.Addr().String(), api.ClientTLS{Insecure: true}, "http/protobuf"},
		{secured.Addr, api.ClientTLS{}, "tls.ca_file"},
		{secured.Addr, api.ClientTLS{CAFile: certificate.CertFile, ServerNameOverride: "other"}, "server_name_override"},
	} {
		config := configFor(c.addr)
		config.TLS = c.tls
		if err := Probe(t.Context(), config); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestABackendThatIsDownIsWaitedForAndUsedOnItsReturn(t *testing.T) {
	t.Parallel()
	addr := servers.FreeAddr()
	config := configFor(addr)
	config.Name, config.RetryOnFailure = "apm", api.Retry{InitialInterval: api.Duration(time.Hour), MaxInterval: api.Duration(time.Hour)}
	f := start(t, config)
	testbed.Eventually(t, "the log line", func() bool { return f.logged(`"waiting for the backend" backend=apm`) == 1 })
	traces := traffic(1, 20, 0)
	kept := f.partition().send(traces...)
	testbed.Eventually(t, "the traces to be owed", func() bool { return kept.owing()["apm/"] == len(traces) })

	apm := testbed.Backend(t, fakes.BackendOptions{Addr: addr})
	kept.settleWithin(testbed.Patience)
	wantExactly(t, apm.Ledger, traces)
}

func TestAnExpiredTokenHoldsTracesUntilItsFileRotates(t *testing.T) {
	t.Parallel()
	apm := testbed.Backend(t, fakes.BackendOptions{})
	apm.SetHook(func(ctx context.Context, _ *fakes.Request) error {
		if md, _ := metadata.FromIncomingContext(ctx); !slices.Equal(md["authorization"], []string{"Bearer fresh"}) || !slices.Equal(md["tenant"], []string{"shop"}) {
			return status.Error(codes.Unauthenticated, "token expired")
		}
		return nil
	})
	file := filepath.Join(t.TempDir(), "token")
	testbed.Check(t, os.WriteFile(file, []byte("Bearer stale\n"), 0o600))
	config := configFor(apm.Addr)
	config.Headers, config.HeaderFiles = map[string]api.Secret{"tenant": "shop"}, map[string]string{"authorization": file}
	f, traces := start(t, config), traffic(1, 10, 0)
	p := f.partition().send(traces...)
	testbed.Eventually(t, "a loud log line", func() bool { return f.logged("level=ERROR") > 0 })
	if err := Probe(t.Context(), config); err == nil || !strings.Contains(err.Error(), "token expired; check headers") {
		t.Errorf("the probe gave %v", err)
	}

	testbed.Check(t, os.WriteFile(file, []byte("Bearer fresh\n"), 0o600))
	p.settleWithin(testbed.Patience)
	wantExactly(t, apm.Ledger, traces)
	testbed.Check(t, Probe(t.Context(), config))
	if len(f.stored()) != 0 || f.logged("stale") != 0 {
		t.Errorf("%d dead letters; log: %s", len(f.stored()), &f.log)
	}
}
