package export

import "time"

const (
	// joinBytes is how far traces are joined. Larger requests save no more CPU,
	// and each consumer holds a compressed copy of one.
	joinBytes = 1 << 20
	// A refusal is forgotten, since the backend's limit may be raised.
	rememberRefusal = 10 * time.Minute
)

// sizeLimit is what we know of the largest request that a backend takes. The
// truth lies between worked and refused.
type sizeLimit struct {
	configured int
	worked     int // the largest size acknowledged
	refused    int // the smallest size refused; it counts only until forget
	forget     time.Time
}

func (l *sizeLimit) accept(size int) { l.worked = max(l.worked, size) }

func (l *sizeLimit) refuse(size int, now time.Time) {
	if now.Before(l.forget) && size >= l.refused {
		return
	}
	l.refused, l.forget = size, now.Add(rememberRefusal)
	if l.worked >= size { // the limit was lowered
		l.worked = 0
	}
}

// whole is the size up to which a trace is offered in one piece, since it may fit.
func (l *sizeLimit) whole(now time.Time) int {
	if now.Before(l.forget) {
		return min(l.configured, l.refused-1)
	}
	return l.configured
}

// safe is the size to aim for when we have the choice.
func (l *sizeLimit) safe(now time.Time) int {
	if now.Before(l.forget) {
		return min(l.whole(now), max(l.worked, l.refused/2))
	}
	return l.configured
}

func (l *sizeLimit) join(now time.Time) int { return min(joinBytes, l.safe(now)) }
