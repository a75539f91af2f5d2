package export

import (
	"testing"
	"time"

	"github.com/tailrace/tailrace/internal/export/transport"
)

func TestAFailureLastsUntilSuccessAndAWhileLonger(t *testing.T) {
	var h health
	start := time.Now()
	accepted := transport.Answer{Class: transport.Accepted}
	h.note(transport.Answer{Class: transport.Accepted, Rejected: 3}, "", start)
	if h.present(start.Add(time.Hour)) == nil {
		t.Error("a failure ended with no success")
	}
	h.note(accepted, "", start.Add(time.Second))
	if h.present(start.Add(2*time.Second)) == nil || h.present(start.Add(time.Second+failureLingers)) != nil {
		t.Error("a failure must linger, and then end")
	}
}

func TestAFailureQuotesNoSpanAndNoTenant(t *testing.T) {
	for answer, want := range map[transport.Answer]string{
		{Class: transport.Failed, Reached: true, Message: "bad value ann@example.com"}:          "",
		{Class: transport.Accepted, Reached: true, Rejected: 1, Message: "bad ann@example.com"}: "",
		{Class: transport.Retryable, Reached: true, Message: "cannot store ann@example.com"}:    "",
		{Unauthenticated: true, Reached: true, Message: "acme has no such key"}:                 "… has no such key",
		{Class: transport.Retryable, Message: "connection refused"}:                             "connection refused",
	} {
		var h health
		if h.note(answer, "acme", time.Now()); h.failure.Message != want {
			t.Errorf("%v became %q", answer, h.failure.Message)
		}
	}
}
