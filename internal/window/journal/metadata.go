package journal

import (
	"encoding/json"

	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/kafka/partitioner"
)

// MetadataVersion is the version that this release writes.
const MetadataVersion = 2

// Metadata is what goes with a committed offset.
type Metadata struct {
	// Version is zero if the sampler did not make the commit.
	Version int `json:"tailrace"`
	// Offset repeats the committed offset, which exposes a reset by a tool that copies metadata.
	Offset int64 `json:"offset"`
	// Resume is where reading goes on. The records from Offset up to it are settled, but for what is owed.
	Resume int64 `json:"resume"`
	// Seen is the first offset that no owner has read, and so counted, yet.
	Seen int64 `json:"seen,omitempty"`
	// Complete is a Unix time before which all that was stored had been read. The age of verdicts counts up to it.
	Complete eventtime.Instant `json:"complete,omitempty"`

	// Partition is the partition of the journal topic that holds Chain, Snapshot and Owed.
	Partition int32 `json:"partition,omitempty"`
	// Chain is absent until the first block is written.
	Chain *Chain `json:"chain,omitempty"`
	// Snapshot and Owed are the journal offsets of the State with the judge's snapshot,
	// and of the one with the segments. Each is absent if there is nothing to hold.
	Snapshot *int64 `json:"snapshot,omitempty"`
	Owed     *int64 `json:"owed,omitempty"`

	// Wishes is the journal offset from which the group's wishes have yet to be served. It is absent without follow_links.
	Wishes *int64 `json:"wishes,omitempty"`

	// Input is absent for a partition of the by-trace topic.
	Input Input `json:"input,omitzero"`
	// Duplicates are only for a partition of the by-trace topic.
	Duplicates []Duplicate `json:"duplicates,omitempty"`
}

// Duplicate tells a reader who resumes in the by-trace topic of copies whose first versions lie before that point.
// From the offset First on, the Run's copies of the input offsets From to Through have come before. The last known is at Last.
type Duplicate struct {
	Run     uint64 `json:"run"`
	From    int64  `json:"from"`
	Through int64  `json:"through"`
	First   int64  `json:"first"`
	Last    int64  `json:"last"`
}

// Input is what the owner of an input partition tells the whole group about where its traces are judged.
type Input struct {
	// Placement says which partitioners could have placed the recent records.
	Placement partitioner.Placement `json:"placement,omitzero"`
	// Copying says that all spans go to the by-trace topic.
	Copying bool `json:"copying,omitempty"`
	// Copied is the offset before which every trace belongs to the by-trace topic.
	Copied int64 `json:"copied,omitempty"`
	// Run names this period of copying, so that a reader can tell a copy that was made twice.
	Run uint64 `json:"run,omitempty"`
	// Width is how many partitions of the by-trace topic the group uses. The partition's owner stores it as soon as
	// it has seen that topic, so that replicas agree even if the topic grows before the first copy.
	Width int32 `json:"width,omitempty"`
	// Time estimates when the last record read was written, since the Unix epoch.
	Time eventtime.Instant `json:"time,omitempty"`
}

// HasCopied reports whether any of the partition's traces may belong to the by-trace topic.
func (i Input) HasCopied() bool { return i.Copying || i.Copied > 0 }

// String encodes the metadata.
func (m Metadata) String() string {
	m.Version = MetadataVersion
	text, _ := json.Marshal(m) //nolint:errchkjson // numbers always encode
	return string(text)
}

// ParseMetadata reads what was committed with an offset. Anything but our own
// word on that very offset means that an operator or another consumer set it,
// and gives a fresh start there.
func ParseMetadata(offset int64, text string) Metadata {
	var stored struct {
		Metadata
		// Version 1 set this on an input partition that was being copied.
		Forwarded int64 `json:"forwarded"`
	}
	if json.Unmarshal([]byte(text), &stored) != nil || stored.Version < 1 || stored.Version > MetadataVersion || stored.Offset != offset {
		return Metadata{Offset: offset, Resume: offset, Seen: offset}
	}
	m := stored.Metadata
	m.Resume = max(m.Resume, offset)
	m.Seen = max(m.Seen, m.Resume)
	if stored.Forwarded > 0 {
		m.Input = Input{Copying: true, Copied: offset, Placement: partitioner.Placement{RuledOut: partitioner.All}}
	}
	return m
}
