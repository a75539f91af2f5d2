package rulesource

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

// Baseline is the rules before a change.
type Baseline struct {
	snapshot
	file   string // the rules file's text, if this program can read it
	isMain bool
}

// Baseline reads the rules, to compare a change with them. If it cannot, the change will say why.
func (s *Store) Baseline(ctx context.Context) Baseline {
	b := Baseline{isMain: s.tenant == ""}
	b.snapshot, _ = s.read(ctx, s.client)
	tenantFiles, _ := tenantFilesIn(s.tenantDir)
	if file := cmp.Or(s.rulesFile, tenantFiles[s.tenant]); file != "" {
		b.file, _ = yamldoc.ReadFile(file)
	}
	return b
}

// Effects says in sentences what a change does that its author may not expect.
func (b Baseline) Effects(c Change) (effects []string) {
	if b.version() != c.Replaced {
		return nil // another change came between
	}
	lasting := decoded(b.document, false)
	if !b.exists {
		lasting = decoded(b.file, b.isMain)
	}
	live, next := lasting, decoded(c.Document, false)
	if b.covered() {
		t := b.temporary
		live = decoded(t.Document, false)
		effects = append(effects, fmt.Sprintf("This ends the temporary change of revision %d (by %s, note %q), which was to last until %s.",
			t.Revision, printable(t.Author), t.Note, t.Expires.Format(time.RFC3339)))
	}
	if c.Version == NoVersion {
		return effects
	}
	if gone := takenAway(lasting, next); c.Temporary() && len(gone) > 0 {
		effects = append(effects, fmt.Sprintf("Meanwhile it takes away or changes: %s. To add to the rules and replace nothing, use `sampler keep`.", strings.Join(gone, ", ")))
	}
	if before := live.EnforcePercentage; b.isMain && next.EnforcePercentage < before {
		effects = append(effects, moreSent(before, next.EnforcePercentage))
	}
	return effects
}

// decoded returns rules with no policies for a document that is not valid.
func decoded(text string, hasVariables bool) *api.Rules {
	if root, err := policy.Widest.Parse(text); err == nil {
		if hasVariables {
			yamldoc.ExpandEnv(root)
		}
		if rules, err := api.DecodeRules(root); err == nil {
			return rules
		}
	}
	none := new(api.Rules)
	none.SetDefaults()
	return none
}

// takenAway names the policies and settings that the next rules lack, or have in another form.
func takenAway(lasting, next *api.Rules) (names []string) {
	for _, p := range lasting.Policies {
		if !slices.ContainsFunc(next.Policies, func(q api.Policy) bool { return reflect.DeepEqual(p, q) }) {
			names = append(names, printable(p.Name))
		}
	}
	after := yamldoc.Settings(reflect.ValueOf(next).Elem())
	for i, before := range yamldoc.Settings(reflect.ValueOf(lasting).Elem()) {
		setting := before.Value.Addr().Interface()
		// A window that was left at its default is lost too, if the next rules set another.
		had := lasting.Lines.Written(setting) || setting == &lasting.DecisionWait && len(lasting.Policies) > 0
		if had && setting != &lasting.Policies && before.Owner == reflect.TypeFor[api.Rules]() && !reflect.DeepEqual(setting, after[i].Value.Addr().Interface()) {
			names = append(names, before.Key)
		}
	}
	return names
}

// moreSent describes a fall in enforce_percentage. What the policies keep is not known here, so it gives two examples.
func moreSent(before, after float64) string {
	times := func(kept float64) float64 { return (100 - after + after*kept) / (100 - before + before*kept) }
	return fmt.Sprintf("enforce_percentage: %.4g sends %.4g%% of all traces without sampling them, up from %.4g%%. "+
		"The backends will get %.1f times as much if the policies keep 1%%, and %.1f times if they keep 10%%. `sampler simulate` gives the figure for your traffic.",
		after, 100-after, 100-before, times(0.01), times(0.1))
}
