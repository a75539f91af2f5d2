package rulesource

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/platform/redisclient"
)

// storedFormat is the version of the JSON that we keep in Redis beside the rules.
const storedFormat = 1

// Version names a document by its content: the first 12 digits that sha256sum prints.
func Version(document string) string {
	sum := sha256.Sum256([]byte(document))
	return hex.EncodeToString(sum[:6])
}

// Store is one document in Redis, with its history and the replicas that follow it.
type Store struct {
	client redis.UniversalClient
	// All these keys hash to one cluster slot, so a transaction can span them.
	key, temporaryKey, historyKey, useFileKey           string // the document's own
	replicasKey, overridesKey, tenantsKey, tenantPrefix string
	tenant                                              string // empty for the main rules
	rulesFile                                           string // of the main rules, if there is one
	tenantDir                                           string
	memoryMiB                                           int // zero if the config sets no limit
}

// OpenStore returns the store of the main rules. It connects when first used.
func OpenStore(cfg api.Config, log *slog.Logger) (*Store, error) {
	if !cfg.Redis.Enabled() {
		return nil, errors.New("the config has no redis.url")
	}
	client, err := redisclient.New(cfg.Redis, log)
	if err != nil {
		return nil, err
	}
	tagged := cfg.Redis.Key
	if !strings.Contains(tagged, "{") {
		tagged = "{" + tagged + "}"
	}
	return &Store{
		client: client, key: cfg.Redis.Key, rulesFile: cfg.RulesFile, tenantDir: cfg.TenantRulesDir, memoryMiB: configuredMemory(cfg),
		temporaryKey: tagged + ":temporary", historyKey: tagged + ":history", replicasKey: tagged + ":replicas", useFileKey: tagged + ":use-file",
		overridesKey: tagged + ":overrides", tenantsKey: tagged + ":tenants", tenantPrefix: tagged + ":tenant:",
	}, nil
}

// Tenant returns the store of a tenant's rules, which shares the connections. The name must pass api.CheckRuledTenant.
func (s *Store) Tenant(name string) *Store {
	t := *s
	t.tenant, t.rulesFile, t.key = name, "", s.tenantPrefix+name
	t.temporaryKey, t.historyKey, t.useFileKey = t.key+":temporary", t.key+":history", t.key+":use-file"
	return &t
}

// canLackKey reports whether replicas can do without the key. A tenant needs no rules at all.
func (s *Store) canLackKey() bool { return s.tenant != "" || s.rulesFile != "" }

func configuredMemory(cfg api.Config) int {
	if cfg.MemoryLimitMiB == nil {
		return 0
	}
	return *cfg.MemoryLimitMiB
}

// Close releases the connections.
func (s *Store) Close() error { return s.client.Close() }

func keyError(verb, key string, err error) error {
	return fmt.Errorf("%s the Redis key %s: %w", verb, key, redisclient.Diagnose(err))
}

// outOfReach reports whether there is an error, and not one that Redis itself gave.
func outOfReach(err error) bool {
	_, answered := errors.AsType[redis.Error](err)
	return err != nil && !answered
}

// NoVersion is the version of a key that does not exist.
const NoVersion = "none"

// snapshot is what Redis held at one moment.
type snapshot struct {
	exists   bool
	document string
	// temporary covers the key until a time on our own clock. It lives in a key of its own that
	// Redis expires, so nobody has to be there to revert it.
	temporary *Change
	until     time.Time
	// noHistory tells a temporary change that Redis has lost from one that has ended.
	noHistory bool
	// useFile is a random word that `rules use-file` leaves, to tell a key that was removed on purpose from one that was lost.
	useFile string
}

// same reports whether nothing was written between two snapshots.
func (s snapshot) same(other snapshot) bool {
	if s.temporary != nil && other.temporary != nil && *s.temporary == *other.temporary {
		other.temporary, other.until = s.temporary, s.until
	}
	return s == other
}

// permanent is s as it will be once any temporary change has ended.
func (s snapshot) permanent() snapshot { return snapshot{exists: s.exists, document: s.document} }

func (s snapshot) covered() bool { return s.temporary != nil && time.Now().Before(s.until) }

// live returns the document that replicas should apply, if there is one.
func (s snapshot) live() (string, bool) {
	if s.covered() {
		return s.temporary.Document, true
	}
	return s.document, s.exists
}

func (s snapshot) version() string {
	if document, ok := s.live(); ok {
		return Version(document)
	}
	return NoVersion
}

// read takes one round trip and no transaction, so that a replica needs only the right to read.
func (s *Store) read(ctx context.Context, client redis.Cmdable) (snapshot, error) {
	pipe := client.Pipeline()
	r := s.startRead(ctx, pipe)
	_, _ = pipe.Exec(ctx) // each command has its own error
	return s.finishRead(r)
}

// reading is the commands of one read.
type reading struct {
	useFile, temporary, document *redis.StringCmd
	left                         *redis.DurationCmd
	exists, history              *redis.IntCmd
}

// startRead orders the commands so that any interleaved write looks like the state before or after it.
func (s *Store) startRead(ctx context.Context, pipe redis.Pipeliner) (r reading) {
	most := int64(roleOf(s.tenant, 0).limits.Bytes)
	r.useFile = pipe.GetRange(ctx, s.useFileKey, 0, 63)
	r.left = pipe.PTTL(ctx, s.temporaryKey)
	r.temporary = pipe.GetRange(ctx, s.temporaryKey, 0, 8*most) // room for JSON's escapes
	r.history = pipe.Exists(ctx, s.historyKey)
	r.exists = pipe.Exists(ctx, s.key)
	r.document = pipe.GetRange(ctx, s.key, 0, most) // a byte too many, so a huge one is refused
	return r
}

func (s *Store) finishRead(r reading) (snapshot, error) {
	if err := cmp.Or(r.exists.Err(), r.document.Err()); err != nil {
		return snapshot{}, keyError("read", s.key, err)
	}
	// An ACL may grant the rules key alone, and a value of another type is not ours.
	for key, err := range map[string]error{s.temporaryKey: cmp.Or(r.left.Err(), r.temporary.Err()), s.useFileKey: r.useFile.Err()} {
		if err != nil && !redis.IsPermissionError(err) && !redis.HasErrorPrefix(err, "WRONGTYPE") {
			return snapshot{}, keyError("read", key, err)
		}
	}
	snap := snapshot{exists: r.exists.Val() > 0 || r.document.Val() != "", document: r.document.Val(), useFile: r.useFile.Val()}
	snap.noHistory = r.history.Err() == nil && r.history.Val() == 0
	var change Change
	// A plain SET ends a temporary change, by no longer matching what that change covered.
	if r.left.Val() > 0 && json.Unmarshal([]byte(r.temporary.Val()), &change) == nil && change.Covers == snap.version() {
		snap.temporary, snap.until = &change, time.Now().Add(r.left.Val())
	}
	return snap, nil
}

// Stored is a document in Redis.
type Stored struct {
	Version  string `json:"version"`
	Document string `json:"document"`
	// Expires and Covers are set while the document is live as a temporary change.
	Expires time.Time `json:"expires,omitzero"`
	Covers  string    `json:"covers,omitempty"`
}

// ErrNoRules means that the Redis key does not exist.
var ErrNoRules = errors.New("the rules key does not exist in Redis")

// Get returns the document with a revision or version or, for an empty target, the live one.
// It may be invalid.
func (s *Store) Get(ctx context.Context, target string) (Stored, error) {
	if target != "" {
		history, err := s.History(ctx)
		if err != nil {
			return Stored{}, err
		}
		change, err := find(history.Changes, target)
		return Stored{Version: change.Version, Document: change.Document}, err
	}
	snap, err := s.read(ctx, s.client)
	if err != nil {
		return Stored{}, err
	}
	document, ok := snap.live()
	if !ok {
		return Stored{}, fmt.Errorf("%s: %w", s.key, ErrNoRules)
	}
	stored := Stored{Version: Version(document), Document: document}
	if snap.covered() {
		stored.Expires, stored.Covers = snap.until.UTC().Round(time.Second), snap.temporary.Covers
	}
	return stored, nil
}
