// Package lookup serves any trace that Kafka still holds, kept or not, through Tempo's API and a page.
// It keeps no state, so any replica can answer any request.
//
// The invariant: span content reaches an answer only through Server.show, which leaves out
// other tenants' spans and applies the trace statements. That holds for what a search matches too.
package lookup

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/export/redact"
	"github.com/tailrace/tailrace/internal/platform/secure"
	"github.com/tailrace/tailrace/internal/platform/webpage"
	"github.com/tailrace/tailrace/internal/service/httpserver"
	"github.com/tailrace/tailrace/internal/tools/console"
	"github.com/tailrace/tailrace/internal/tools/replay"
	"github.com/tailrace/tailrace/internal/tools/topicscan"
)

// Server is the service.
type Server struct {
	cfg        api.Config
	log        *slog.Logger
	cluster    *topicscan.Cluster
	logins     *logins
	statements []*redact.Statements // none is nil
	rules      *liveRules
	metrics    *prometheus.Registry
	durations  *prometheus.HistogramVec

	listener        net.Listener
	metricsListener net.Listener // nil without lookup.metrics_listen

	lookups, searches, sends turns
}

// New connects to Kafka and binds the ports. Run releases them.
func New(ctx context.Context, cfg api.Config, version string, log *slog.Logger) (s *Server, err error) {
	s = &Server{
		cfg: cfg, log: log, rules: &liveRules{read: replay.LiveRulesOf(cfg, log), log: log}, metrics: httpserver.NewRegistry(version),
		lookups: make(turns, cfg.Lookup.MaxLookups), searches: make(turns, cfg.Lookup.MaxSearches),
		sends: make(turns, 1), // so that a second click finds the first recorded
	}
	s.durations = promauto.With(s.metrics).NewHistogramVec(prometheus.HistogramOpts{
		Name: "tailrace_lookup_request_duration_seconds", Help: "Requests that ask for traces, by route and HTTP status.",
		Buckets: []float64{0.1, 0.25, 0.5, 1, 2.5, 10, 30},
	}, []string{"route", "code"})
	for _, list := range cfg.LookupStatements() {
		statements, err := redact.Compile(list)
		if err != nil {
			return nil, fmt.Errorf("lookup.%w", cfg.StatementError(err))
		}
		if statements != nil {
			s.statements = append(s.statements, statements)
		}
	}
	if s.logins, err = newLogins(cfg.Lookup, log); err != nil {
		return nil, err
	}
	if err = s.listen(ctx); err != nil {
		return nil, err
	}
	if s.cluster, err = topicscan.Connect(ctx, cfg.Kafka, log, console.NewProgress(io.Discard)); err != nil {
		return nil, errors.Join(err, s.closePorts())
	}
	s.cluster.TenantHeader = cfg.Tenant.Header
	return s, nil
}

func (s *Server) listen(ctx context.Context) (err error) {
	cfg := s.cfg.Lookup
	var secured *tls.Config
	if cfg.TLS != nil {
		if secured, err = secure.ServerTLS(*cfg.TLS, s.log); err != nil {
			return fmt.Errorf("lookup.tls: %w", err)
		}
	}
	if s.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", cfg.Listen); err != nil {
		return fmt.Errorf("lookup.listen: %w", err)
	}
	if secured != nil {
		s.listener = tls.NewListener(s.listener, secured)
	}
	if cfg.MetricsListen != "" {
		if s.metricsListener, err = new(net.ListenConfig).Listen(ctx, "tcp", cfg.MetricsListen); err != nil {
			return errors.Join(fmt.Errorf("lookup.metrics_listen: %w", err), s.closePorts())
		}
	}
	return nil
}

func (s *Server) closePorts() error {
	if s.metricsListener == nil {
		return s.listener.Close()
	}
	return errors.Join(s.listener.Close(), s.metricsListener.Close())
}

// Addr is the address of the page and of Tempo's API.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// Run answers until ctx ends, and then gives the requests under way a few seconds.
func (s *Server) Run(ctx context.Context) error {
	defer s.cluster.Close()
	ports, ctx := errgroup.WithContext(ctx)
	ports.Go(func() error { return s.serve(ctx, s.listener, s.routes()) })
	if s.metricsListener != nil {
		ports.Go(func() error { return s.serve(ctx, s.metricsListener, s.openRoutes(true)) })
	}
	return ports.Wait()
}

func (s *Server) serve(ctx context.Context, listener net.Listener, routes http.Handler) error {
	const patience = 10 * time.Second
	server := &http.Server{
		Handler: routes, ReadTimeout: patience, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		WriteTimeout: time.Duration(s.cfg.Lookup.Timeout) + 3*patience, // a client that does not read must give its turn up
		ErrorLog:     slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
	}
	return httpserver.Run(ctx, server, listener, patience/2)
}

// contentPolicy lets the page load its own files and read its own port. With
// Trusted Types the browser refuses any attempt to write text as markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// openRoutes show no span content, and need no login. A restart cures no outage, so the probes depend on nothing.
func (s *Server) openRoutes(withMetrics bool) *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(http.ResponseWriter, *http.Request) {})
	if withMetrics {
		mux.Handle("GET /metrics", httpserver.Metrics(s.metrics))
	}
	return mux
}

func (s *Server) routes() http.Handler {
	mux := s.openRoutes(s.metricsListener == nil) // a load balancer probes the port that it sends to
	for path, file := range webpage.Files(page) {
		mux.Handle("GET "+path, s.loggedIn(pageFile(file)))
	}
	mux.Handle("GET /api/echo", s.loggedIn(echo))
	for _, route := range []struct {
		pattern, name string
		turns         turns
		answer        handler
	}{
		{"GET /api/traces/{id}", "tempo", s.lookups, s.tempo(tempoV1)},
		{"GET /api/v2/traces/{id}", "tempo", s.lookups, s.tempo(tempoV2)},
		{"GET /page/traces/{id}", "trace", s.lookups, s.trace},
		{"GET /page/search", "search", s.searches, s.search},
		{"POST /page/traces/{id}/send", "send", s.sends, s.send},
	} {
		durations := s.durations.MustCurryWith(prometheus.Labels{"route": route.name})
		mux.Handle(route.pattern, promhttp.InstrumentHandlerDuration(durations, s.loggedIn(s.limited(route.turns, route.answer))))
	}
	return http.NewCrossOriginProtection().Handler(mux)
}

// A handler answers a caller who has logged in. If it fails, it has written nothing.
type handler func(http.ResponseWriter, *http.Request, *caller) error

// refusal is an error that the caller may read.
type refusal struct {
	status int
	text   string
}

func (r *refusal) Error() string { return r.text }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

func (s *Server) loggedIn(answer handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store")
		who, err := s.logins.identify(r)
		if err == nil {
			err = answer(w, r, who.narrowedTo(r.Header.Get(api.DefaultTenantHeader)))
		}
		if err == nil || r.Context().Err() != nil {
			return
		}
		refused, ok := errors.AsType[*refusal](err)
		if !ok { // it may name brokers and topics
			s.log.Warn("cannot answer a request", "route", r.Pattern, "error", err)
			refused = &refusal{http.StatusServiceUnavailable, "Kafka or a backend has failed; the log of sampler lookup has the cause"}
		}
		if refused.status == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", `Basic realm="Tailrace", charset="UTF-8"`)
		}
		http.Error(w, refused.text, refused.status)
	}
}

// turns has an element for each request of one kind that is under way.
type turns chan struct{}

// limited holds a handler to the timeout, and has it wait a short while for its turn.
func (s *Server) limited(t turns, answer handler) handler {
	timeout := time.Duration(s.cfg.Lookup.Timeout)
	return func(w http.ResponseWriter, r *http.Request, who *caller) error {
		if cap(t) == 0 {
			return refuse(http.StatusForbidden, "searches are turned off")
		}
		select {
		case t <- struct{}{}:
			defer func() { <-t }()
		case <-r.Context().Done():
			return r.Context().Err()
		case <-time.After(min(timeout, 5*time.Second)):
			return refuse(http.StatusTooManyRequests, "too many such requests are under way; try again shortly")
		}
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()
		err := answer(w, r.WithContext(ctx), who)
		if err != nil && ctx.Err() != nil {
			return refuse(http.StatusGatewayTimeout, "no answer within lookup.timeout (%v): Kafka is slow, a backend is silent, or the sampler is far behind", timeout)
		}
		return err
	}
}
