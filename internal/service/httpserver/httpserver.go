// Package httpserver serves the operator's HTTP port.
package httpserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/api"
)

// NewRegistry returns a registry with the metrics that any of our processes has.
func NewRegistry(version string) *prometheus.Registry {
	reg := prometheus.NewRegistry()
	reg.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	promauto.With(reg).NewGauge(prometheus.GaugeOpts{
		Name: "tailrace_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version},
	}).Set(1)
	return reg
}

// Server is the operator's port and, if configured, the profiler's.
type Server struct {
	// Mux takes further routes, before Serve.
	Mux *http.ServeMux
	scrapes

	main, profiler net.Listener
}

// WithExemplars marks metrics that have exemplars. Only those are offered as OpenMetrics, which
// Prometheus needs for them, because that format writes a bucket's bound 30 as 30.0.
type WithExemplars struct{ prometheus.Gatherer }

// Listen binds the ports. ready says why the process is not ready, or returns nil.
func Listen(cfg api.HTTP, metrics prometheus.Gatherer, ready func() error) (*Server, error) {
	s := &Server{Mux: http.NewServeMux()}
	s.Mux.Handle("GET /metrics", s.follow(Metrics(metrics)))
	s.Mux.HandleFunc("GET /healthz", probe(func() error { return nil })) // a restart cures no outage
	s.Mux.HandleFunc("GET /readyz", probe(ready))

	var err error
	if s.main, err = listen(cfg.Listen); err != nil {
		return nil, fmt.Errorf("http.listen, which must differ for each sampler and gateway on a host: %w", err)
	}
	if cfg.PprofListen != "" {
		if s.profiler, err = listen(cfg.PprofListen); err != nil {
			return nil, errors.Join(fmt.Errorf("http.pprof_listen: %w", err), s.main.Close())
		}
	}
	return s, nil
}

func listen(address string) (net.Listener, error) {
	return new(net.ListenConfig).Listen(context.Background(), "tcp", address)
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n") // a client that has gone needs no answer
	}
}

// Addr is the address of the operator's port.
func (s *Server) Addr() string { return s.main.Addr().String() }

// Serve answers until ctx ends.
func (s *Server) Serve(ctx context.Context) error {
	servers, ctx := errgroup.WithContext(ctx)
	servers.Go(func() error { return serve(ctx, s.main, s.Mux) })
	if s.profiler != nil {
		mux := http.NewServeMux()
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
		servers.Go(func() error { return serve(ctx, s.profiler, mux) })
	}
	return servers.Wait()
}

func serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	const grace = 250 * time.Millisecond // the end of an answer leaves only after its handler has returned
	return Run(ctx, &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}, listener, grace)
}

// Run serves until ctx ends. It then gives the requests under way the grace period to finish, and closes all connections.
func Run(ctx context.Context, server *http.Server, listener net.Listener, grace time.Duration) error {
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	finishing, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	_ = server.Shutdown(finishing) // Close ends what is left
	<-failed
	return nil
}
