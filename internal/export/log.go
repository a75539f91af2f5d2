package export

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
)

// watch connects, and says so if that fails, even while there is nothing to send.
func (b *backend) watch() {
	ctx, conn := b.e.ctx, b.client.conn
	conn.Connect()
	for state := conn.GetState(); state != connectivity.Ready; state = conn.GetState() {
		if state == connectivity.TransientFailure { // lasts until a connection succeeds
			// Only a call reveals the cause.
			if a := b.client.export(ctx, nil); a.verdict != accepted && ctx.Err() == nil {
				b.log.Warn("waiting for the backend", "error", a.message)
			}
		}
		if !conn.WaitForStateChange(ctx, state) {
			return
		}
	}
	b.log.Info("connected to the backend")
}

// announce logs an answer. The process's log handler keeps repeated warnings from flooding.
func (b *backend) announce(a answer) {
	switch a.verdict {
	case accepted:
		if b.troubled.Swap(false) {
			b.log.Info("the backend accepts traces again")
		}
		if a.rejected > 0 || a.message != "" {
			b.log.Warn("the backend took a request only in part; OTLP forbids sending it again", "rejected_spans", a.rejected, "message", a.message)
		}
	case tooLarge:
		b.log.Warn("the backend wants smaller requests", "answer", a.String())
	case retryable:
		b.log.Warn("the backend takes no traces for now; retrying", "answer", a.String())
	case aboutUs:
		b.log.Error("the backend refuses this sampler; holding the traces and retrying", "answer", a.String(), "check", hint(a.code))
	case badData: // the dead letter is logged
	}
}

func hint(code codes.Code) string {
	switch code {
	case codes.Unauthenticated, codes.PermissionDenied:
		return "headers, header_files and tls"
	case codes.Unimplemented, codes.NotFound:
		return "that the endpoint takes OTLP traces over gRPC, with this compression"
	default:
		return "the backend's own log"
	}
}
