package resend

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/export"
	"github.com/tailrace/tailrace/internal/export/delivery"
	"github.com/tailrace/tailrace/internal/testbed"
)

var traces = shop.New(shop.Options{Seed: 1}).Take(2, time.Unix(1e9, 0))

func send(t *testing.T, patience time.Duration, hook fakes.Hook) (Outcome, error) {
	apm := testbed.Backend(t, fakes.BackendOptions{})
	apm.SetHook(hook)
	config := api.DefaultBackend(apm.Addr)
	config.TLS.Insecure = true
	s, err := New(api.Config{Backends: []api.Backend{config}}, patience, slog.New(slog.DiscardHandler))
	testbed.Check(t, err)
	defer s.Close()
	for _, trace := range traces {
		testbed.Check(t, s.Send(t.Context(), export.Trace{ID: trace.ID, Parts: []delivery.Part{{Request: shop.Encode(trace.Fragments...)}}}, config.Name))
	}
	return s.Wait(t.Context())
}

func TestARefusalIsReportedAndCostsOnlyItsTrace(t *testing.T) {
	got, err := send(t, testbed.Patience, func(_ context.Context, request *fakes.Request) error {
		if bytes.Equal(request.ResourceSpans[0].ScopeSpans[0].Spans[0].TraceId, traces[0].ID[:]) {
			return status.Error(codes.InvalidArgument, "too old")
		}
		return nil
	})
	testbed.Check(t, err)
	if got.Refused != len(traces[0].SpanIDs) || got.Sent != len(traces[1].SpanIDs) || got.Err() == nil || !strings.Contains(got.Err().Error(), "too old") {
		t.Errorf("%+v", got)
	}
}

func TestABackendThatTakesNothingIsGivenUpOn(t *testing.T) {
	got, err := send(t, 200*time.Millisecond, func(context.Context, *fakes.Request) error { return status.Error(codes.Unavailable, "restarting") })
	if got != (Outcome{}) || err == nil || !strings.Contains(err.Error(), "acknowledged nothing for 200ms") {
		t.Errorf("%+v, %v", got, err)
	}
}

func TestOwedTracesAreOfferedAgain(t *testing.T) {
	var calls atomic.Int32
	throttle, err := status.New(codes.ResourceExhausted, "slow down").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(2100 * time.Millisecond)})
	testbed.Check(t, err)
	got, err := send(t, testbed.Patience, func(context.Context, *fakes.Request) error {
		if calls.Add(1) == 1 {
			return throttle.Err() // longer than the exporter itself waits
		}
		return nil
	})
	if want := (Outcome{Sent: len(traces[0].SpanIDs) + len(traces[1].SpanIDs)}); got != want || err != nil {
		t.Errorf("%+v, %v", got, err)
	}
}
