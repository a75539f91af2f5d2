package export

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

func failing(code codes.Code) fakes.Hook {
	return func(context.Context, *fakes.Request) error { return status.Error(code, "not today") }
}

// The tests on a fake clock say what the exporter makes of each class of answer.
// This one shows that each real transport and server lead to the same outcomes.
func TestFailuresOverEveryTransport(t *testing.T) {
	t.Parallel()
	good, bad := traffic(1, 30, 0), traffic(2, 1, 0)
	large := merged(traffic(3, 20, 2000))
	onBad := func(err error) fakes.Hook {
		return func(_ context.Context, request *fakes.Request) error {
			if holds(request, bad...) {
				return err
			}
			return nil
		}
	}
	throttle, err := status.New(codes.ResourceExhausted, "slow down").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(time.Second)})
	testbed.Check(t, err)

	for name, c := range map[string]struct {
		protocols []string // nil for all
		hook      fakes.Hook
		limit     int          // the server's, on a request
		lasting   bool         // otherwise the hook is removed once traces are owed
		dead      []shop.Trace // all others must arrive once
		reason    string
	}{
		"unavailable":        {hook: failing(codes.Unavailable)},
		"expired login":      {hook: failing(codes.Unauthenticated)},
		"everything invalid": {hook: failing(codes.InvalidArgument)},
		"everything fails":   {hook: failing(codes.Internal)},
		"throttled":          {hook: func(context.Context, *fakes.Request) error { return throttle.Err() }},
		// Kafka refuses a whole batch, which can hold several tenants' records and a part of each one's write.
		"one tenant is throttled": {protocols: requestProtocols, hook: func(ctx context.Context, _ *fakes.Request) error {
			if slices.Contains(metadata.ValueFromIncomingContext(ctx, api.DefaultTenantHeader), "bad") {
				return throttle.Err()
			}
			return nil
		}},
		"small requests only":  {limit: 32 << 10, lasting: true},
		"one trace is invalid": {hook: onBad(status.Error(codes.InvalidArgument, "bad span")), lasting: true, dead: bad, reason: "refused by the backend"},
		// Kafka's other errors are about a partition, and it has no partial success.
		"one trace fails": {protocols: requestProtocols, hook: onBad(status.Error(codes.Internal, "panic")), lasting: true, dead: bad, reason: "panic"},
		"partial success": {protocols: requestProtocols, hook: onBad(fakes.PartialSuccess{Rejected: 1, Message: "too old"}), lasting: true, reason: "rejected 1 of"},
	} {
		t.Run(name, func(t *testing.T) {
			if c.protocols == nil {
				c.protocols = allProtocols
			}
			over(t, c.protocols, func(t *testing.T, protocol string) {
				apm := testbed.Backend(t, fakes.BackendOptions{Protocol: protocol, MaxRequestBytes: c.limit})
				apm.SetHook(c.hook)
				f := start(t, quick(apm.Config()))
				p := f.partition()
				if c.lasting {
					p.send(slices.Concat(bad, good, []shop.Trace{large})...)
				} else {
					p.sendAs("bad", bad...).sendAs("good", append(good[:len(good):len(good)], large)...)
					testbed.Eventually(t, "a receipt for every trace", func() bool { return p.unanswered() == 0 })
					if p.settled() || len(f.stored()) > 0 {
						t.Fatalf("owed %v, with %d dead letters", p.owing(), len(f.stored()))
					}
					apm.SetHook(nil)
				}
				p.settleWithin(testbed.Patience)

				want := slices.Concat(bad, good, []shop.Trace{large})[len(c.dead):]
				if audit := apm.Audit(want); audit.Lost+audit.Stray+audit.Repeated > 0 {
					t.Error(audit)
				}
				if letters := f.stored(); (len(letters) > 0) != (c.reason != "") || c.reason != "" && !strings.Contains(letters[0].Reason, c.reason) {
					t.Errorf("%d dead letters; log: %s", len(letters), &f.log)
				}
			})
		})
	}
}

func TestABackendThatHangsOrGoesAwayOverEveryTransport(t *testing.T) {
	over(t, allProtocols, func(t *testing.T, protocol string) {
		apm, traces := testbed.Backend(t, fakes.BackendOptions{Protocol: protocol, Addr: servers.FreeAddr()}), traffic(1, 20, 0)
		var hung atomic.Bool
		apm.SetHook(func(ctx context.Context, _ *fakes.Request) error {
			hung.Store(true)
			<-ctx.Done()
			return ctx.Err()
		})
		config := quick(apm.Config())
		config.Timeout = api.Duration(time.Second)
		p := start(t, config).partition().send(traces[:10]...)
		testbed.Eventually(t, "receipts while it hangs", func() bool { return hung.Load() && p.unanswered() == 0 })
		apm.Close()
		p.send(traces[10:]...)
		testbed.Eventually(t, "receipts while it is away", func() bool { return p.owing()[config.Name+"/"] == len(traces) })

		back := testbed.Backend(t, fakes.BackendOptions{Protocol: protocol, Addr: apm.Addr})
		if p.settleWithin(testbed.Patience); !back.Has(traces...) {
			t.Error(back.Audit(traces))
		}
	})
}
