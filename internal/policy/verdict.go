package policy

// Outcome is what the rules made of a trace. Its numbers are stored, so they never change.
type Outcome uint8

const (
	// Unmatched means that no policy kept the trace, or that the ceiling shed it. Late spans may change that.
	Unmatched Outcome = iota
	// Kept means that a policy kept the trace.
	Kept
	// Vetoed means that a drop policy or the size limit refused the trace, for good.
	Vetoed
)

func (o Outcome) String() string {
	switch o {
	case Unmatched:
		return "unmatched"
	case Kept:
		return "kept"
	case Vetoed:
		return "vetoed"
	}
	return "unknown"
}

// Verdict is the decision on one trace.
type Verdict struct {
	Outcome Outcome
	// Policy names what kept, vetoed or shed the trace. It is empty if nothing matched.
	Policy string
	// Child names the sub-policy that kept the trace, if a composite did.
	Child string
	// Threshold is the W3C rejection threshold of a trace that is sent, below 2^56: zero if that was certain.
	Threshold uint64
	// Forwarded means that the trace is outside enforce_percentage, and is sent whatever its Outcome.
	Forwarded bool
}

// Sends reports whether the trace goes to the backends.
func (v Verdict) Sends() bool { return v.Outcome == Kept || v.Forwarded }
