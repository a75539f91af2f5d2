package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/tools/recall"
	"github.com/tailrace/tailrace/internal/tools/replay"
	"github.com/tailrace/tailrace/internal/tools/topicscan"
)

func recallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "recall {TRACE_ID... | --where KEY=VALUE | --rules FILE --since TIME}",
		Short:   "Send dropped traces to the backends after all",
		Example: "  sampler recall 4bf92f3577b34da6a3ce929d0e0e4736\n  sampler recall --where customer.id=42 --since 2h --backend tempo\n  sampler recall --rules checkout.yaml --since 2h --until 1h --dry-run",
	}
	t := newTool(cmd)
	memory, merge := replayFlags(cmd)
	dryRun, timeout := sendFlags(cmd)
	file := cmd.Flags().String("rules", "", "send the traces that this rules `file` keeps")
	wheres := cmd.Flags().StringArray("where", nil, "send the traces in which a span or its resource has this `key=value`")
	limit := cmd.Flags().Uint32("limit", 10_000, "with --where, send nothing if more traces than this match")
	backend := cmd.Flags().String("backend", "", "send only to the backend of this `name`, whatever policies it asks for")
	force := cmd.Flags().Bool("force", false, "include traces that the sampler has already sent or has yet to judge, and those recalled before")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case min(len(args), 1)+min(len(*file), 1)+len(*wheres) != 1:
			return errors.New("name either trace IDs, or one --where, or --rules")
		case *file != "" && t.within.Since.IsZero():
			return errors.New("--rules needs --since")
		}
		ids, errIDs := parseTraceIDs(args)
		choice, errRules := replay.LoadCandidate(*file)
		err := errors.Join(errIDs, errRules)
		if err != nil {
			return err
		}
		var where topicscan.Where
		for _, text := range *wheres {
			if where, err = topicscan.ParseWhere(text); err != nil {
				return fmt.Errorf("--where: %w", err)
			}
		}
		return withKafka(t, cmd, func(s session) (_ *recall.Report, err error) {
			r := recall.Recall{Cluster: s.Cluster, Within: t.within, Force: *force, Routing: recall.RoutingOf(s.cfg), Only: *backend}
			if !*dryRun {
				if r.Sender, err = s.sender(*timeout); err != nil {
					return nil, err
				}
				defer r.Sender.Close()
			}
			if choice != nil {
				return r.Matching(cmd.Context(), choice.Rules, memory(), *merge)
			}
			if where.Key != "" {
				return r.Where(cmd.Context(), where, int(*limit))
			}
			return r.Traces(cmd.Context(), ids)
		})
	}
	return cmd
}
