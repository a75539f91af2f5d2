package window

// Tally counts what has happened. Over a window's life,
// Read + Rescued = Sent + Dropped + DeadLettered + Lost + HandedOver + Gauges.Held.
type Tally struct {
	// Spans.
	Read, Late, Rescued                           int
	Sent, Dropped, DeadLettered, Lost, HandedOver int

	// Traces.
	RescuedTraces int
	Hits, Misses  int // kept, with and without all their bytes in the cache
	Early         int // decided before their time, as the last resort
	Forgotten     int // before remember_for, for want of memory
}

// Drain returns the tally since the last call.
func (w *Window) Drain() Tally {
	t := w.tally
	w.tally = Tally{}
	return t
}

// Gauges is a window's state at one moment.
type Gauges struct {
	Held      int // spans that are not settled
	Open      int // traces that take records
	Committed int64
}

// Gauges returns the present state.
func (w *Window) Gauges() Gauges { return Gauges{Held: w.held, Open: w.open, Committed: w.committed} }

// Add counts in another window's tally.
func (t *Tally) Add(more Tally) {
	*t = Tally{
		Read: t.Read + more.Read, Late: t.Late + more.Late, Rescued: t.Rescued + more.Rescued,
		Sent: t.Sent + more.Sent, Dropped: t.Dropped + more.Dropped, DeadLettered: t.DeadLettered + more.DeadLettered,
		Lost: t.Lost + more.Lost, HandedOver: t.HandedOver + more.HandedOver, RescuedTraces: t.RescuedTraces + more.RescuedTraces,
		Hits: t.Hits + more.Hits, Misses: t.Misses + more.Misses, Early: t.Early + more.Early, Forgotten: t.Forgotten + more.Forgotten,
	}
}
