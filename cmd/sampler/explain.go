package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/tools/console"
	"github.com/tailrace/tailrace/internal/tools/explain"
	"github.com/tailrace/tailrace/internal/tools/recall"
	"github.com/tailrace/tailrace/internal/tools/replay"
)

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain TRACE_ID",
		Short: "Show a trace's spans, its recorded verdict and each policy's vote",
		Args:  cobra.ExactArgs(1),
	}
	t := newTool(cmd)
	file := cmd.Flags().String("rules", "", "show the votes of this rules `file`, in place of the live rules")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ids, err := parseTraceIDs(args)
		if err != nil {
			return err
		}
		voters, err := replay.LoadCandidate(*file)
		if err != nil {
			return err
		}
		return withKafka(t, cmd, func(s session) (*explain.Report, error) {
			command := []string{"sampler", "recall"}
			for _, name := range []string{"config", "since", "until"} { // so that it finds what explain has found
				if flag := cmd.Flags().Lookup(name); flag.Changed {
					command = append(command, "--"+name, console.ShellWord(flag.Value.String()))
				}
			}
			q := explain.Question{ID: ids[0], Within: t.within, Voters: voters, Live: s.live, Routing: recall.RoutingOf(s.cfg), Recall: strings.Join(command, " ")}
			return q.Answer(cmd.Context(), s.Cluster)
		})
	}
	return cmd
}
