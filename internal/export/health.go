package export

import (
	"strings"
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/export/transport"
)

// failureLingers is how long a failure is reported after a success, so that a backend that fails only some requests shows too.
const failureLingers = 5 * time.Second

// health is what a backend's latest answers say. It needs Exporter.mu.
type health struct {
	failure  *api.BackendFailure // the latest; it is never changed once set
	accepted time.Time
}

func (h *health) note(a transport.Answer, tenant string, now time.Time) {
	if a.Class == transport.Accepted && a.Rejected <= 0 {
		h.accepted = now
		return
	}
	f := &api.BackendFailure{Time: now, Code: a.Code, Rejected: max(a.Rejected, 0), Check: a.Hint}
	// Anyone may read the status page, and a backend that objects to spans may quote them.
	if !a.Reached || a.Unauthenticated || a.Class == transport.TimedOut {
		f.Message = a.Message
	}
	if tenant != "" && a.Reached {
		f.Message = strings.ReplaceAll(f.Message, tenant, "…")
	}
	h.failure = f
}

func (h *health) present(now time.Time) *api.BackendFailure {
	if h.failure == nil || h.accepted.After(h.failure.Time) && now.Sub(h.failure.Time) > failureLingers {
		return nil
	}
	return h.failure
}

// Failures returns the present failure of each backend that has one, by name.
func (e *Exporter) Failures() map[string]*api.BackendFailure {
	e.mu.Lock()
	defer e.mu.Unlock()
	failures := map[string]*api.BackendFailure{}
	for _, b := range e.backends {
		if f := b.health.present(time.Now()); f != nil {
			failures[b.config.Name] = f
		}
	}
	return failures
}

// noteConnection records how connecting goes, until the answers to requests say more. Nil is success.
func (b *backend) noteConnection(failure *transport.Answer) {
	b.e.mu.Lock()
	defer b.e.mu.Unlock()
	switch {
	case b.requests > 0:
	case failure == nil:
		b.health = health{}
	default:
		b.health.note(*failure, "", time.Now())
	}
}
