package rulesource

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/aymanbagabas/go-udiff"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

// Validation is the result of checking a rules file.
type Validation struct {
	Valid    bool     `json:"valid"`
	Version  string   `json:"version"`
	Error    string   `json:"error,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Validate checks text as the service would check a rules file, under a memory limit or, with zero, under none.
// An empty tenant stands for the main rules.
func Validate(tenant, text string, memoryMiB int) Validation {
	l, err := document{origin: api.OriginFile, text: text}.load(roleOf(tenant, memoryMiB))
	v := Validation{Valid: err == nil, Version: Version(text), Warnings: l.warnings}
	if err != nil {
		v.Error = err.Error()
	}
	return v
}

// Err is nil for valid rules, which if strict must have no warnings either.
func (v Validation) Err(strict bool) error {
	switch {
	case !v.Valid:
		return errors.New(v.Error)
	case strict && len(v.Warnings) > 0:
		return errors.New("the rules have warnings")
	}
	return nil
}

// WriteText leaves the error to Err.
func (v Validation) WriteText(w io.Writer) error {
	if !v.Valid {
		return nil
	}
	_, err := fmt.Fprintf(w, "%sValid: version %s.\n", warningLines(v.Warnings), v.Version)
	return err
}

func warningLines(warnings []string) string {
	var lines strings.Builder
	for _, warning := range warnings {
		fmt.Fprintln(&lines, "Warning:", warning)
	}
	return lines.String()
}

// WriteReport is the result of a push or a rollback.
type WriteReport struct {
	Change
	Warnings []string  `json:"warnings,omitempty"`
	Effects  []string  `json:"effects,omitempty"`
	Replicas []Replica `json:"replicas,omitempty"`
}

// WriteText prints the report for people.
func (r WriteReport) WriteText(w io.Writer) error {
	text := warningLines(r.Warnings) + fmt.Sprintf("Revision %d: version %s replaces %s.\n", r.Revision, r.Version, r.Replaced)
	if r.UseFile {
		text += "Redis now holds no rules here, so the rules file applies if there is one.\n"
	}
	if r.Temporary() {
		text += fmt.Sprintf("It reverts by itself at %s.\n", r.Expires.Format(time.RFC3339))
	}
	if len(r.Effects) > 0 {
		text += strings.Join(r.Effects, "\n") + "\n"
	}
	if len(r.Replicas) > 0 && stragglers(r.Replicas, r.Version) == nil {
		text += fmt.Sprintf("Applied by every live replica (%d).\n", len(r.Replicas))
	}
	_, err := io.WriteString(w, text)
	return err
}

// WriteText prints the history as a table.
func (h History) WriteText(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "REVISION\tVERSION\tTIME\tAUTHOR\tSTATE\tNOTE")
	live := slices.IndexFunc(h.Changes, func(c Change) bool { return c.Version == h.Live })
	for i, c := range h.Changes {
		var state []string
		if i == live {
			state = append(state, "live")
		}
		if c.Temporary() {
			state = append(state, "for "+c.Expires.Sub(c.Time).String())
		}
		when := c.Time.Format(time.RFC3339)
		if c.Note == plainSetNote {
			when = "before " + when
		}
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%s\t%s\n", c.Revision, printable(c.Version), when,
			printable(c.Author), strings.Join(state, ", "), printable(c.Note))
	}
	return table.Flush()
}

// printable keeps what others wrote from breaking the table or driving the terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// Label names a stored document in one line.
func (s Stored) Label() string {
	if s.Expires.IsZero() {
		return "version " + s.Version
	}
	return fmt.Sprintf("version %s, until %s; this is a temporary change over the permanent version %s", s.Version, s.Expires.Format(time.RFC3339), s.Covers)
}

// Diff is the difference between two documents.
type Diff struct {
	From    string `json:"from"`
	To      string `json:"to"`
	Same    bool   `json:"same"`
	Unified string `json:"diff"`
}

var revisionOrVersion = regexp.MustCompile(`^(\d*|[0-9a-f]{12})$`)

// Compare diffs two documents. Each is a file or else a target for get, as in Store.Get.
func Compare(from, to string, stdin io.Reader, get func(target string) (Stored, error)) (Diff, error) {
	labels, texts := [2]string{from, to}, [2]string{}
	for i, name := range labels {
		text, err := ReadFile(name, stdin)
		if errors.Is(err, fs.ErrNotExist) && revisionOrVersion.MatchString(name) {
			var stored Stored
			stored, err = get(name)
			if errors.Is(err, ErrNoRules) {
				stored.Version, err = NoVersion, nil
			}
			labels[i], text = stored.Label(), stored.Document
		}
		if err != nil {
			return Diff{}, err
		}
		texts[i] = strings.ReplaceAll(yamldoc.Text(rulesOnly(text)), "\r\n", "\n")
	}
	return Diff{labels[0], labels[1], texts[0] == texts[1], udiff.Unified(labels[0], labels[1], texts[0], texts[1])}, nil
}

// WriteText prints a unified diff, which is empty for equal documents.
func (d Diff) WriteText(w io.Writer) error {
	_, err := io.WriteString(w, d.Unified)
	return err
}
