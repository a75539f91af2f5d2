package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/rulesource"
	"github.com/tailrace/tailrace/internal/tools/recall"
	"github.com/tailrace/tailrace/internal/tools/topicscan"
)

// keeper is the `keep` command with its flags.
type keeper struct {
	*tool
	cmd            *cobra.Command
	override       api.Override
	lasts, timeout *time.Duration
	memory         func() int
	merge          *bool
}

func keepCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "keep {KEY=VALUE... | --list | --cancel ID}",
		Short:   "For a while, keep the traces that have some attributes, beside what the rules keep",
		Example: "  sampler keep customer.id=42 --for 1h --since 20m\n  sampler keep service.name=cart http.route=/pay --max-spans-per-second 200\n  sampler keep --list",
	}
	k, flags := &keeper{tool: newTool(cmd), cmd: cmd, override: api.Override{Author: author()}}, cmd.Flags()
	cmd.Flag("since").Usage = "also recall the dropped traces from this time on: an age such as 20m, or a time such as 2026-03-01T09:00:00Z"
	cmd.Flag("until").Usage = "where --since stops, in the same forms"
	k.memory, k.merge = replayFlags(cmd)
	k.lasts = positiveFlag(cmd, "for", time.Hour, "how long to keep them")
	k.timeout = positiveFlag(cmd, "timeout", time.Minute, "with --since, give up once nothing has been acknowledged for this long")
	flags.Int64Var(&k.override.MaxSpansPerSecond, "max-spans-per-second", 1000, "the most that this override keeps, across all replicas")
	flags.StringVarP(&k.override.Note, "note", "m", "", "why, for --list")
	list := flags.Bool("list", false, "list the overrides in force")
	cancel := flags.StringSlice("cancel", nil, "end the override with this `ID`")
	cmd.MarkFlagsMutuallyExclusive("list", "cancel", "since")
	cmd.RunE = func(_ *cobra.Command, conditions []string) error {
		if (len(conditions) > 0) == (*list || len(*cancel) > 0) {
			return errors.New("name either conditions such as customer.id=42, or --list, or --cancel")
		}
		if !k.within.Until.IsZero() && k.within.Since.IsZero() {
			return errors.New("--until needs --since; to say when the override ends, use --for")
		}
		cfg, log, err := k.load()
		if err != nil {
			return err
		}
		store, err := rulesource.OpenStore(cfg, log)
		if err != nil {
			return fmt.Errorf("overrides are kept in Redis: %w", err)
		}
		defer store.Close()
		if len(conditions) > 0 {
			return k.add(store, conditions)
		}
		overrides, err := rulesource.Overrides(cmd.Context(), cfg, log)
		switch {
		case err != nil:
			return err
		case *list:
			return k.print(rulesource.OverrideList{Overrides: append([]api.Override{}, overrides...)})
		}
		return k.cancel(store, overrides, *cancel)
	}
	return cmd
}

func (k *keeper) cancel(store *rulesource.Store, inForce []api.Override, ids []string) error {
	var report rulesource.Cancellation
	for _, id := range ids {
		i := slices.IndexFunc(inForce, func(o api.Override) bool { return id == o.ID || id == o.Policy() })
		if i < 0 {
			return fmt.Errorf("no override in force has the ID %q; see sampler keep --list", id)
		}
		report.Cancelled = append(report.Cancelled, inForce[i])
	}
	for _, o := range report.Cancelled {
		if err := store.CancelOverride(k.cmd.Context(), o); err != nil {
			return err
		}
	}
	return k.print(report)
}

func (k *keeper) add(store *rulesource.Store, conditions []string) error {
	const patience = 5 * time.Second
	for _, condition := range conditions {
		where, err := topicscan.ParseWhere(condition)
		if err != nil {
			return fmt.Errorf("%q: %w", condition, err)
		}
		k.override.Where = append(k.override.Where, where.Key+"="+where.Value)
	}
	override, err := store.AddOverride(k.cmd.Context(), k.override, *k.lasts)
	if err != nil {
		return err
	}
	report := keepReport{AddedOverride: rulesource.AddedOverride{Override: override}}
	ctx, cancel := context.WithTimeout(k.cmd.Context(), patience)
	defer cancel()
	report.Applied, report.Replicas = store.WaitOverride(ctx, override.ID)
	if !k.within.Since.IsZero() {
		if report.Recall, err = k.recall(override); err != nil {
			err = fmt.Errorf("the override is stored, but recalling failed: %w", err)
		}
	}
	return errors.Join(err, k.print(report))
}

// recall sends what the override would have kept, had it been there. The main rules' drop policies and its own cap still apply.
func (k *keeper) recall(override api.Override) (*recall.Report, error) {
	// Recall leaves a trace with no committed verdict to the replicas. So wait for the commit of those that they have just dropped.
	const commits = 3 * time.Second // they commit at least once a second, and a commit may be under way
	ctx := k.cmd.Context()
	loop.Sleep(ctx, commits)
	s, err := k.connect(k.cmd)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	defer s.Progress.End()
	live, err := s.live(ctx)
	if err != nil {
		return nil, err
	}
	overrides, err := policy.CompileOverrides([]api.Override{override}, live.Rules)
	if err != nil {
		return nil, err
	}
	r := recall.Recall{Cluster: s.Cluster, Within: k.within, Routing: recall.RoutingOf(s.cfg)}
	if r.Sender, err = s.sender(*k.timeout); err != nil {
		return nil, err
	}
	defer r.Sender.Close()
	return r.Matching(ctx, live.Rules.Vetoes().With(policy.Additions{Overrides: overrides}), k.memory(), *k.merge)
}

type keepReport struct {
	rulesource.AddedOverride
	Recall *recall.Report `json:"recall,omitempty"`
}

func (r keepReport) WriteText(w io.Writer) error {
	if err := r.AddedOverride.WriteText(w); err != nil || r.Recall == nil {
		return err
	}
	return r.Recall.WriteText(w)
}
