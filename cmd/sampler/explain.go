package main

import (
	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/explain"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/rules"
)

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain TRACE_ID",
		Short: "Show a trace's spans, its recorded verdict and each policy's vote",
		Args:  cobra.ExactArgs(1),
	}
	t := newTool(cmd)
	name := cmd.Flags().String("rules", "", "show the votes of this rules `file`, in place of the live rules")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ids, err := parseTraceIDs(args)
		var voters *policy.Rules
		if err == nil && *name != "" {
			voters, err = rules.LoadFile(*name)
		}
		if err != nil {
			return err
		}
		s, err := t.connect(cmd)
		if err != nil {
			return err
		}
		defer s.Close()
		var noRules error
		if voters == nil {
			voters, *name, noRules = s.liveRules(cmd.Context())
		}
		report, err := explain.Trace(cmd.Context(), s.Cluster, ids[0], t.within, voters, *name)
		if err == nil && noRules != nil {
			report.Notes = append(report.Notes, "there are no votes without --rules: "+noRules.Error())
		}
		return finish(t, s.Progress, report, err)
	}
	return cmd
}
