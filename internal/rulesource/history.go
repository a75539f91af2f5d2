package rulesource

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tailrace/tailrace/internal/yamldoc"
)

const historyLength = 100

// Change is an entry of the history.
type Change struct {
	Format   int       `json:"format"`
	Revision int       `json:"revision"`
	Version  string    `json:"version"`
	Replaced string    `json:"replaced,omitempty"` // the version that was live before
	Time     time.Time `json:"time"`
	Author   string    `json:"author,omitempty"`
	Note     string    `json:"note,omitempty"`
	// A temporary change has an end, and applies only while the key holds the version it covers.
	Expires  time.Time `json:"expires,omitzero"`
	Covers   string    `json:"covers,omitempty"`
	Document string    `json:"document"`
	// UseFile marks a change that removed the rules, so that replicas follow their file.
	UseFile bool `json:"use_file,omitempty"`
}

// Temporary reports whether the change was made to revert by itself.
func (c Change) Temporary() bool { return c.Covers != "" }

// Edit describes a write.
type Edit struct {
	Author, Note string
	// IfVersion, when set, is the version that must be live, or NoVersion.
	IfVersion string
	// For, when set, is how long the change lasts.
	For *time.Duration
}

// ErrConflict means that nothing was written because somebody else changed the rules first.
var ErrConflict = errors.New("the rules were changed by someone else, so nothing was written")

// Push makes a valid document live.
func (s *Store) Push(ctx context.Context, document string, edit Edit) (Change, error) {
	return s.write(ctx, edit, func(snapshot, []Change) (Change, error) {
		return Change{Document: document, Note: edit.Note}, nil
	})
}

// Rollback makes an earlier document live again: the one with that revision or version or, for an
// empty target, the one before the live one. During a temporary change, that ends the change.
func (s *Store) Rollback(ctx context.Context, target string, edit Edit) (Change, error) {
	return s.write(ctx, edit, func(now snapshot, history []Change) (earlier Change, err error) {
		switch {
		case target != "":
			earlier, err = find(history, target)
		case now.temporary != nil && !now.exists:
			return Change{Version: NoVersion, Note: cmp.Or(edit.Note, "rollback of the temporary change")}, nil
		case now.temporary != nil:
			earlier, err = find(history, now.temporary.Covers)
		default:
			earlier, err = s.previous(history, now.version())
		}
		if earlier.UseFile && s.canLackKey() {
			return Change{Version: NoVersion, UseFile: true, Note: cmp.Or(edit.Note, fmt.Sprint("rollback to revision ", earlier.Revision))}, err
		}
		return Change{Document: earlier.Document, Note: cmp.Or(edit.Note, fmt.Sprint("rollback to revision ", earlier.Revision))}, err
	})
}

// UseFile removes the rules, and tells the replicas that this was meant. Otherwise they keep the ones they had.
func (s *Store) UseFile(ctx context.Context, edit Edit) (Change, error) {
	if !s.canLackKey() {
		return Change{}, errors.New("the config has no rules_file to go back to")
	}
	return s.write(ctx, edit, func(snapshot, []Change) (Change, error) {
		return Change{Version: NoVersion, UseFile: true, Note: cmp.Or(edit.Note, "back to the rules file")}, nil
	})
}

// previous passes over temporary changes, and over documents that replicas never applied.
func (s *Store) previous(history []Change, liveVersion string) (Change, error) {
	for _, c := range history {
		if c.Version != liveVersion && !c.Temporary() && (c.UseFile && s.canLackKey() || s.valid(c.Document)) {
			return c, nil
		}
	}
	if s.canLackKey() {
		return Change{}, errors.New("the history has no earlier rules; `sampler rules remove` takes these out of Redis, so that any rules file applies")
	}
	return Change{}, errors.New("the history has no earlier rules")
}

// find returns the newest change with a revision number or a version.
func find(history []Change, target string) (Change, error) {
	for _, c := range history {
		if target == strconv.Itoa(c.Revision) || target == c.Version {
			return c, nil
		}
	}
	return Change{}, fmt.Errorf("the history has no revision or version %q", target)
}

// write commits the change that choose picks, unless the rules or the history change meanwhile.
func (s *Store) write(ctx context.Context, edit Edit, choose func(snapshot, []Change) (Change, error)) (Change, error) {
	var change Change
	watching, as := false, roleOf(s.tenant, s.leastMemory(ctx))
	err := s.client.Watch(ctx, func(tx *redis.Tx) error {
		watching = true
		now, err := s.read(ctx, tx)
		if err != nil {
			return err
		}
		if edit.IfVersion != "" && edit.IfVersion != now.version() {
			return fmt.Errorf("%w: the live version is %s, not %s", ErrConflict, now.version(), edit.IfVersion)
		}
		stored, err := s.history(ctx, tx)
		if err != nil {
			return err
		}
		history := withPlainSet(stored, now)
		if change, err = choose(now, history); err != nil {
			return err
		}
		if change.Version != NoVersion {
			if err := checkStorable(change.Document, as); err != nil {
				return err
			}
			change.Version = Version(change.Document)
		}
		change.Replaced, change.Author = now.version(), edit.Author
		change = stamped(change, history)
		if edit.For != nil {
			if err := s.checkTemporary(change, *edit.For, now); err != nil {
				return err
			}
			change.Expires, change.Covers = change.Time.Add(*edit.For), now.permanent().version()
		}
		return s.commit(ctx, tx, append([]Change{change}, history[:len(history)-len(stored)]...))
	}, s.key, s.temporaryKey, s.historyKey)
	if err != nil && !watching {
		err = keyError("watch", s.key, err)
	}
	if err == nil && s.tenant != "" {
		_ = s.client.SAdd(ctx, s.tenantsKey, s.tenant) // without the right to, the replicas' search finds the key
	}
	return change, err
}

func (s *Store) checkTemporary(change Change, lasts time.Duration, now snapshot) error {
	switch {
	case lasts < time.Second:
		return errors.New("a temporary change must last at least a second")
	case change.Version == NoVersion:
		return errors.New("a return to the rules file cannot be temporary")
	case now.exists && !s.valid(now.document), !now.exists && !s.canLackKey():
		return errors.New("a temporary change needs valid rules to revert to; push lasting ones first")
	}
	return nil
}

// commit adds entries, newest first, to the history and makes the newest live.
func (s *Store) commit(ctx context.Context, tx *redis.Tx, entries []Change) error {
	pipe := tx.TxPipeline()
	var newest []byte
	for _, c := range slices.Backward(entries) {
		var err error
		if newest, err = json.Marshal(c); err != nil {
			return err
		}
		pipe.LPush(ctx, s.historyKey, newest)
	}
	pipe.LTrim(ctx, s.historyKey, 0, historyLength-1)
	switch c := entries[0]; {
	case c.Temporary():
		pipe.Set(ctx, s.temporaryKey, newest, c.Expires.Sub(c.Time))
	case c.UseFile:
		pipe.Del(ctx, s.key, s.temporaryKey)
		pipe.Set(ctx, s.useFileKey, rand.Text(), 0)
	case c.Version == NoVersion:
		pipe.Del(ctx, s.temporaryKey)
	default:
		pipe.Set(ctx, s.key, c.Document, 0)
		pipe.Del(ctx, s.temporaryKey, s.useFileKey)
	}
	return s.exec(ctx, pipe)
}

// exec runs a transaction, and says what became of it. go-redis never sends it twice.
func (s *Store) exec(ctx context.Context, transaction redis.Pipeliner) error {
	commands, err := transaction.Exec(ctx)
	_, answered := errors.AsType[redis.Error](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, redis.TxFailedErr):
		return fmt.Errorf("%w; look at the history, then try again", ErrConflict)
	case !answered:
		return fmt.Errorf("no answer from Redis (%w), so the change may or may not be stored; look at the history", err)
	}
	// EXECABORT names no cause. The command that was refused does.
	if i := slices.IndexFunc(commands, func(c redis.Cmder) bool { return c.Err() != nil && !redis.IsExecAbortError(c.Err()) }); i >= 0 {
		err = commands[i].Err()
	}
	return keyError("write", s.key, err)
}

// plainSetNote marks an entry whose time is only that at which its document was found.
const plainSetNote = "found in the key, from a plain SET"

// withPlainSet adds the key's document to the history if it got there without us, so that no write loses it.
func withPlainSet(history []Change, now snapshot) []Change {
	version := now.permanent().version()
	last := slices.IndexFunc(history, func(c Change) bool { return !c.Temporary() })
	if !now.exists || last >= 0 && history[last].Version == version {
		return history
	}
	found := Change{Version: version, Document: yamldoc.Text(now.document), Note: plainSetNote}
	return append([]Change{stamped(found, history)}, history...)
}

func stamped(c Change, history []Change) Change {
	c.Format, c.Revision, c.Time = storedFormat, 1, time.Now().UTC().Truncate(time.Second)
	if len(history) > 0 {
		c.Revision = history[0].Revision + 1
	}
	return c
}

// History is the latest changes, newest first.
type History struct {
	Live    string   `json:"live_version"`
	Changes []Change `json:"changes"`
}

// History includes a document that a plain SET has left in the key.
func (s *Store) History(ctx context.Context) (History, error) {
	now, err := s.read(ctx, s.client)
	if err != nil {
		return History{}, err
	}
	stored, err := s.history(ctx, s.client)
	if err != nil {
		return History{}, err
	}
	return History{Live: now.version(), Changes: withPlainSet(stored, now)}, nil
}

func (s *Store) history(ctx context.Context, client redis.Cmdable) ([]Change, error) {
	entries, err := client.LRange(ctx, s.historyKey, 0, historyLength-1).Result()
	if err != nil {
		return nil, keyError("read", s.historyKey, err)
	}
	history := make([]Change, len(entries))
	for i, entry := range entries {
		if err := json.Unmarshal([]byte(entry), &history[i]); err != nil {
			return nil, fmt.Errorf("entry %d of the Redis key %s is damaged: %w", i, s.historyKey, err)
		}
		if history[i].Format != storedFormat {
			return nil, fmt.Errorf("the Redis key %s has format %d; use a newer sampler", s.historyKey, history[i].Format)
		}
	}
	return history, nil
}
