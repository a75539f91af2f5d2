package main

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/tools/console"
	"github.com/tailrace/tailrace/internal/tools/topicscan"
)

func parseTraceIDs(args []string) (ids []otlp.TraceID, err error) {
	for _, arg := range args {
		id, err := topicscan.ParseID(arg)
		if err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, nil
}

// tenantName is a flag that names a tenant with rules. It refuses an empty name, which would stand for the main rules.
type tenantName string

func (n *tenantName) Type() string { return "name" }

func (n *tenantName) String() string { return string(*n) }

func (n *tenantName) Set(text string) error {
	*n = tenantName(text)
	return api.CheckRuledTenant(text)
}

// moment is a flag that takes a time, or an age.
type moment time.Time

func (m *moment) Type() string { return "time" }

func (m *moment) String() string {
	if time.Time(*m).IsZero() {
		return ""
	}
	return console.Time(time.Time(*m))
}

func (m *moment) Set(text string) error {
	if t, err := time.Parse(time.RFC3339, text); err == nil {
		*m = moment(t)
		return nil
	}
	age, err := parseDuration(text)
	if err != nil || age < 0 {
		return errors.New("expected an age such as 90m or 2d, or a time with its zone such as 2026-03-01T09:00:00Z")
	}
	*m = moment(time.Now().Add(-age))
	return nil
}

// parseDuration also takes whole days.
func parseDuration(text string) (time.Duration, error) {
	days, ok := strings.CutSuffix(text, "d")
	if !ok {
		return time.ParseDuration(text)
	}
	n, err := strconv.ParseUint(days, 10, 16)
	return time.Duration(n) * 24 * time.Hour, err
}

// positive is a flag that takes a duration above zero.
type positive time.Duration

func positiveFlag(cmd *cobra.Command, name string, value time.Duration, usage string) *time.Duration {
	cmd.Flags().Var((*positive)(&value), name, usage)
	return &value
}

func (p *positive) Type() string { return "duration" }

func (p *positive) String() string {
	if *p == 0 {
		return ""
	}
	return time.Duration(*p).String()
}

func (p *positive) Set(text string) error {
	d, err := parseDuration(text)
	if err != nil || d <= 0 {
		return errors.New("expected a duration above zero, such as 30s, 5m or 2d")
	}
	*p = positive(d)
	return nil
}
