package demo

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/rulesource"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

const anyPort = "127.0.0.1:0"

var freePorts = Ports{anyPort, anyPort, anyPort, anyPort}

// terminal is what a user sees.
type terminal struct {
	mu   sync.Mutex
	text strings.Builder
}

func (term *terminal) Write(text []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	return term.text.Write(text)
}

// await returns the groups of the pattern's first match.
func (term *terminal) await(t *testing.T, pattern string) (groups []string) {
	t.Helper()
	testbed.Eventually(t, pattern, func() bool {
		term.mu.Lock()
		defer term.mu.Unlock()
		groups = regexp.MustCompile(pattern).FindStringSubmatch(term.text.String())
		return groups != nil
	})
	return groups[1:]
}

func logger(t *testing.T) *slog.Logger { return slog.New(slog.NewTextHandler(t.Output(), nil)) }

func TestEveryErrorTraceReachesBothBackends(t *testing.T) {
	t.Parallel()
	own, term := testbed.Backend(t, fakes.BackendOptions{}), new(terminal)
	s, o := new(environment), Options{Duration: new(2 * time.Second), Backend: own.Addr, Ports: freePorts}
	defer s.close()
	testbed.Check(t, s.start(t.Context(), o, logger(t)))
	s.traffic.ErrorShare = 0.5 // at the usual share, so short a run may have no error
	testbed.Check(t, s.serve(t.Context(), o, term))
	term.await(t, `Kept \d+ of the [1-9]\d* traces.*\nError traces: [1-9]\d* whole at the backend, 0 missing\.\n$`)
	if kept := term.await(t, `Kept (\d+) of`)[0]; kept != strconv.Itoa(own.Totals().Traces) {
		t.Errorf("it kept %s traces, and the user's backend has %d", kept, own.Totals().Traces)
	}
}

func TestAUserFollowsTheWelcome(t *testing.T) {
	t.Parallel()
	taken, err := new(net.ListenConfig).Listen(t.Context(), "tcp", anyPort)
	testbed.Check(t, err)
	defer taken.Close()
	addr, own, term := taken.Addr().String(), testbed.Backend(t, fakes.BackendOptions{}), new(terminal)
	ctx, interrupt := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() {
		ended <- Run(ctx, Options{Backend: own.Addr, Ports: Ports{addr, addr, addr, addr}, Program: "sampler"}, term, logger(t))
	}()

	_, err = servers.Get(ctx, term.await(t, `Status page +(\S+)`)[0])
	testbed.Check(t, err)

	link := term.await(t, `still open it: (\S+)/\?trace=(\w+)`)
	shown, err := servers.Get(ctx, link[0]+"/page/traces/"+link[1])
	if testbed.Check(t, err); !strings.Contains(string(shown), "dropped, as no policy kept it") {
		t.Errorf("the link shows %s", shown)
	}

	mine := shop.New(shop.Options{ErrorShare: 1}).Next(time.Now())
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, term.await(t, `OTLP/HTTP (\S+)`)[0]+"/v1/traces", bytes.NewReader(shop.Encode(mine.Fragments...)))
	testbed.Check(t, err)
	request.Header.Set("Content-Type", "application/x-protobuf")
	response, err := http.DefaultClient.Do(request)
	testbed.Check(t, err)
	response.Body.Close()
	testbed.Eventually(t, "the user's own trace", func() bool { return own.Has(mine) })

	files := term.await(t, `sampler rules push (\S+) --config (\S+)`)
	cfg, err := api.LoadConfig(files[1])
	testbed.Check(t, err)
	store, err := rulesource.OpenStore(cfg, logger(t))
	testbed.Check(t, err)
	defer store.Close()
	document, err := rulesource.ReadFile(files[0], nil)
	testbed.Check(t, err)
	testbed.Check(t, rulesource.Validate("", document, 0).Err(true))
	_, err = store.Push(ctx, document, rulesource.Edit{})
	testbed.Check(t, err)
	term.await(t, `(?s)New rules are in force.*checkouts [1-9]`)

	interrupt()
	testbed.Check(t, testbed.Receive(t, "the demo to end", ended))
	term.await(t, `0 missing`)
	if _, err := os.Stat(files[1]); err == nil {
		t.Error("the config outlives the demo")
	}
}

func TestABackendThatLosesErrorsFailsTheDemo(t *testing.T) {
	t.Parallel()
	s, o := new(environment), Options{Duration: new(500 * time.Millisecond), Ports: freePorts}
	defer s.close()
	testbed.Check(t, s.start(t.Context(), o, logger(t)))
	s.traffic.ErrorShare = 1
	s.backend.SetHook(func(_ context.Context, request *fakes.Request) error {
		request.ResourceSpans[0] = new(tracepb.ResourceSpans)
		return nil
	})
	if err := s.serve(t.Context(), o, t.Output()); err == nil || !strings.Contains(err.Error(), "without reaching the backend whole") {
		t.Errorf("got %v", err)
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	gone := testbed.Backend(t, fakes.BackendOptions{})
	gone.Close()
	for want, o := range map[string]Options{
		"--backend: expected host:port": {Backend: "jaeger"},
		"--backend: has a path":         {Backend: "http://127.0.0.1:1/v1/traces"},
		"--backend " + gone.Addr:        {Backend: gone.Addr},
	} {
		o.Ports = freePorts
		if err := Run(t.Context(), o, t.Output(), logger(t)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestOnlyALocalBackendKeepsTheGatewayFromItsPort(t *testing.T) {
	for endpoint, want := range map[string]bool{
		"127.0.0.1:4317": true, "LocalHost:4317": true, "[::1]:4317": true, "0.0.0.0:4317": true, ":4317": true,
		"127.0.0.1:14317": false, "tempo.example.com:4317": false, "192.0.2.1:4317": false,
	} {
		if got := reaches(endpoint, UsualPorts.GRPC); got != want {
			t.Errorf("%s: got %t, want %t", endpoint, got, want)
		}
	}
}
