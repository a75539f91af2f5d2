package rulesource

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/tailrace/tailrace/internal/yamldoc"
)

// A record says which rules a group has in force. It never holds a rules file, which may have
// secrets and which every replica has anyway. A record is not changed once it is shared.
type record struct {
	Format int `json:"format"`
	// Lasting is nil while the group follows its rules file.
	Lasting   *recordedRules `json:"lasting,omitempty"`
	Temporary *recordedRules `json:"temporary,omitempty"`
	// UseFile is the word of the last `rules use-file` that the record takes account of.
	UseFile string `json:"use_file,omitempty"`
	// Overrides are all that the record of the overrides holds.
	Overrides []storedOverride `json:"overrides,omitempty"`
}

// The names of a group's records.
const (
	mainRecord      = ""
	overridesRecord = "overrides"
	tenantRecord    = "tenant/" // followed by the tenant
)

// records are what Kafka holds, by name.
type records map[string]foundRecord

type foundRecord struct {
	*record // nil if it is damaged
	written time.Time
	err     error
}

// mayHoldRules counts a damaged record as one that does.
func (f foundRecord) mayHoldRules() bool { return f.err != nil || f.holdsRules() }

// updates returns what a replica should write: its own records where they replace those found, and the rest once they need refreshing.
func (found records) updates(mine map[string]*known) map[string]*record {
	updates := map[string]*record{}
	for name, f := range found {
		// A removed tenant's record is left to age, until it is too far back in the topic for replicas to read it.
		removed := strings.HasPrefix(name, tenantRecord) && mine[name] == nil && !f.holdsRules()
		if f.record != nil && !removed && time.Since(f.written) > refreshAfter {
			updates[name] = f.record
		}
	}
	for name, k := range mine {
		switch theirs := found[name].record; {
		case theirs != nil && name == overridesRecord:
			now := time.Now()
			if all := merge(now, theirs.Overrides, k.Overrides); !sameOverrides(all, merge(now, theirs.Overrides)) {
				updates[name] = &record{Format: storedFormat, Overrides: all}
			}
		case theirs == nil || k.replaces(theirs, k.confirmed):
			updates[name] = k.record
		}
	}
	return updates
}

type recordedRules struct {
	// Version is that of the document in Redis, which may hold more than the rules.
	Version  string    `json:"version"`
	Document string    `json:"document"`
	Until    time.Time `json:"until,omitzero"` // for a temporary change
}

// holdsRules may be called on nil.
func (r *record) holdsRules() bool { return r != nil && (r.Lasting != nil || r.Temporary != nil) }

// live returns the rules that apply now, or nil if those are the file's.
func (r *record) live() *recordedRules {
	if r.Temporary != nil && time.Now().Before(r.Temporary.Until) {
		return r.Temporary
	}
	return r.Lasting
}

// predates reports whether a word comes from a `rules use-file` that the record does not take account of.
func (r *record) predates(useFile string) bool { return useFile != "" && useFile != r.UseFile }

// replaces reports whether a replica should write r over what it found in Kafka.
// If Redis confirms r, it is the newest. Otherwise the other may be, unless the two disagree on using the file:
// only `rules use-file` takes a group back to that, whatever a replica finds in Redis.
func (r *record) replaces(found *record, confirmed bool) bool {
	switch {
	case r.Lasting == nil && found.Lasting != nil:
		return found.predates(r.UseFile)
	case r.Lasting != nil && found.Lasting == nil:
		return confirmed || !r.predates(found.UseFile)
	}
	return confirmed && (!r.Lasting.same(found.Lasting) || !r.Temporary.same(found.Temporary) || found.predates(r.UseFile))
}

func (r *recordedRules) same(other *recordedRules) bool {
	if r == nil || other == nil {
		return r == other
	}
	const clockError = 5 * time.Second // each replica works Until out on its own clock
	return r.Version == other.Version && r.Until.Sub(other.Until).Abs() < clockError
}

// maxRecord bounds a record's JSON: two documents, with room for escapes.
const maxRecord = 5 * yamldoc.MaxBytes

// errDamaged means that the group has a record, but not one that this program can use.
var errDamaged = errors.New("the record of the rules in Kafka cannot be used")

// A gzip writer takes a megabyte, and each tenant has a record.
var zippers = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// marshal gives the same bytes for the same record, so that replicas may write it at the same time.
func (r *record) marshal() ([]byte, error) {
	var packed bytes.Buffer
	zipper, _ := zippers.Get().(*gzip.Writer)
	defer zippers.Put(zipper)
	zipper.Reset(&packed)
	encoder := json.NewEncoder(zipper)
	encoder.SetEscapeHTML(false)
	if err := errors.Join(encoder.Encode(r), zipper.Close()); err != nil {
		return nil, err
	}
	return packed.Bytes(), nil
}

// unmarshalRecord relies on gzip's checksum to refuse parts of different records.
func unmarshalRecord(packed []byte) (*record, error) {
	unzipper, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	}
	unzipper.Multistream(false) // parts of an earlier, longer record may follow
	text, err := io.ReadAll(io.LimitReader(unzipper, maxRecord))
	r := new(record)
	if err == nil {
		err = json.Unmarshal(text, r)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	case r.Format != storedFormat:
		return nil, fmt.Errorf("%w: it has format %d, which needs a newer sampler", errDamaged, r.Format)
	}
	return r, nil
}
