package rulesource

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

// A follower follows one document, the main one or a tenant's, and holds the last good one. It is not safe for concurrent use.
type follower struct {
	tenant    string // empty for the main rules
	store     *Store // nil without Redis
	file      string // empty without a rules file
	memoryMiB int
	log       *slog.Logger

	rules *policy.Rules // nil while there are none
	main  *policy.Rules // that a tenant's rules were compiled for
	state api.RulesStatus
	known *known

	applied     document
	shown       string             // applied, less whatever surrounds the rules
	refused     map[string]refusal // the last from each origin, so that it is not compiled again at every poll
	fileContent *document          // the file at the last poll, and zero if there was none; nil if it has not been looked at
	learnt      snapshot           // what known was made from
}

type refusal struct {
	document
	err error
}

func newFollower(tenant string, store *Store, memoryMiB int, log *slog.Logger) *follower {
	return &follower{tenant: tenant, store: store, memoryMiB: memoryMiB, log: log, known: &known{}, refused: map[string]refusal{}}
}

// answer is what Redis said of a document. Without Redis it is zero.
type answer struct {
	snapshot
	err error
}

// update applies the rules that should be in force, and returns why those are not the source's, if they are not.
// Recall sets known from the group's record, unless the follower knows better.
func (f *follower) update(a answer, recall func() error) error {
	problem := f.follow(a, recall)
	if problem != nil && f.store != nil {
		f.doubt()
		// Both may have failed on the file, or on Kafka.
		if err := f.fallBack(recall); err != nil && !strings.Contains(problem.Error(), err.Error()) {
			problem = errors.Join(problem, err)
		}
	}
	f.state.Problem = ""
	if problem != nil {
		f.state.Problem = problem.Error()
	}
	return problem
}

// follow applies the rules that Redis asks for, or the file if there is no Redis.
//
// The file may keep less than Redis's rules, and a dropped trace stays dropped. So a missing key leads
// to the file only in a group that has had no other rules, or after `rules use-file`.
func (f *follower) follow(a answer, recall func() error) (err error) {
	if f.store == nil {
		return f.followFile()
	}
	if a.err != nil {
		return a.err
	}
	keyLost, temporaryLost := false, false
	if !a.exists {
		err := recall()
		if errors.Is(err, errDamaged) && a.useFile != "" {
			err = nil // the command overrules whatever the record said
		}
		if err != nil {
			return fmt.Errorf("the Redis key %s does not exist, and it is not known whether the group has had rules: %w", f.store.key, err)
		}
		if !a.covered() && !a.noHistory {
			f.forgetTemporary()
		}
		if before := f.known.record; before != nil && !before.predates(a.useFile) {
			keyLost, temporaryLost = before.Lasting != nil, before.live() != before.Lasting
		}
	}
	switch text, live := a.live(); {
	case live:
		err = f.apply(document{origin: api.OriginRedis, text: text})
	case f.file == "" && f.tenant == "":
		err = fmt.Errorf("the Redis key %s does not exist; set it with: sampler rules push FILE", f.store.key)
	case keyLost && f.tenant != "":
		err = fmt.Errorf("the Redis key %s has gone; set it again, or confirm that with: sampler rules remove --tenant %s", f.store.key, f.tenant)
	case keyLost:
		err = fmt.Errorf("the Redis key %s has gone; set it again, or go back to %s with: sampler rules use-file", f.store.key, f.file)
	case temporaryLost:
		err = fmt.Errorf("the Redis key %s has gone, so the temporary change lasts until its end or the next change", f.store.temporaryKey)
	default:
		err = f.followFile()
	}
	if err == nil {
		f.learn(a.snapshot, keyLost)
	}
	return err
}

// fallBack applies the rules that the group last had. That also ends a temporary change on time.
func (f *follower) fallBack(recall func() error) error {
	err := recall()
	if f.known.record == nil {
		// Waiting for Redis, or for a damaged record to be replaced, would leave the tenant with no rules at all.
		if f.tenant != "" && (err == nil || errors.Is(err, errDamaged)) {
			return f.followFile()
		}
		return err
	}
	switch rules := f.known.live(); {
	case rules == nil && (f.file != "" || f.tenant != ""):
		return f.followFile()
	case rules != nil && rules.Version != f.state.Version:
		return f.apply(document{api.OriginKafka, rules.Document, rules.Version})
	}
	return nil
}

// followFile leaves a tenant that has no file without rules.
func (f *follower) followFile() error {
	var content document
	if f.file != "" {
		text, err := yamldoc.ReadFile(f.file)
		if err != nil {
			return err
		}
		if most := roleOf(f.tenant, 0).limits.Bytes; len(text) > most {
			text = strings.Clone(text[:most+1]) // hold only enough of a huge file to refuse it
		}
		content = document{origin: api.OriginFile, text: text}
	}
	before := f.fileContent
	f.fileContent = &content
	switch {
	case before != nil && *before != content:
		return nil // a file that is being replaced can be absent, or half written and yet valid, so it must look the same twice
	case f.file != "":
		return f.apply(content)
	case f.rules != nil:
		f.log.Info("rules removed", "version", f.state.Version)
	}
	f.rules, f.applied, f.shown, f.state = nil, document{}, "", api.RulesStatus{LastRefusal: f.state.LastRefusal}
	return nil
}

func (f *follower) role() role {
	as := roleOf(f.tenant, f.memoryMiB)
	as.main = f.main
	return as
}

// apply puts doc in force if it is valid, and otherwise says why not.
func (f *follower) apply(doc document) error {
	if last := f.refused[doc.origin]; doc == last.document {
		return last.err
	}
	delete(f.refused, doc.origin)
	if doc == f.applied {
		return nil
	}
	version := cmp.Or(doc.version, Version(doc.text))
	loaded, err := doc.load(f.role())
	if err != nil {
		f.refused[doc.origin] = refusal{doc, fmt.Errorf("the rules from %s were refused: %w", f.describe(doc), err)}
		f.state.LastRefusal = &api.RulesRefusal{Origin: doc.origin, Version: version, Time: time.Now(), Reason: err.Error()}
		// Bound with With, so that a second mistake is not throttled as a repeat of the first.
		f.log.With("version", version).Error("rules refused", "from", f.describe(doc), "error", err)
		return f.refused[doc.origin].err
	}
	if doc.origin != api.OriginFile {
		f.fileContent = nil
	}
	f.rules, f.applied, f.shown = loaded.rules, doc, loaded.shown
	f.state.Origin, f.state.Version, f.state.Since, f.state.Document = doc.origin, version, time.Now(), loaded.shown
	f.log.Info("rules applied", "from", f.describe(doc), "version", version)
	for _, warning := range loaded.warnings[:min(len(loaded.warnings), maxWarnings)] {
		f.log.With("warning", warning).Warn("the rules may not do what was meant")
	}
	return nil
}

// placeBeside compiles a tenant's rules for other main rules.
func (f *follower) placeBeside(main *policy.Rules) {
	changed := main != f.main
	f.main = main
	if changed && f.rules != nil {
		loaded, _ := f.applied.load(f.role()) // the main rules have no part in whether a tenant's are valid
		f.rules = loaded.rules
	}
}

func (f *follower) describe(doc document) string {
	switch doc.origin {
	case api.OriginFile:
		return f.file
	case api.OriginKafka:
		return "the group's record in Kafka"
	}
	return "the Redis key " + f.store.key
}
