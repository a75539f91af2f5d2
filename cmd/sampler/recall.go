package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/recall"
	"github.com/tailrace/tailrace/internal/resend"
	"github.com/tailrace/tailrace/internal/rules"
)

func recallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "recall {TRACE_ID... | --rules FILE --since TIME}",
		Short:   "Send dropped traces to the backends after all",
		Example: "  sampler recall 4bf92f3577b34da6a3ce929d0e0e4736\n  sampler recall --rules checkout.yaml --since 2h --until 1h --dry-run",
	}
	t := newTool(cmd)
	memory, merge := replayFlags(cmd)
	dryRun, timeout := sendFlags(cmd)
	file := cmd.Flags().String("rules", "", "send the traces that this rules `file` keeps")
	force := cmd.Flags().Bool("force", false, "include traces that the sampler has already sent, or has yet to judge")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ids, err := parseTraceIDs(args)
		var choice *policy.Rules
		switch {
		case (len(args) == 0) == (*file == ""):
			return errors.New("name either trace IDs or --rules")
		case *file != "" && t.within.Since.IsZero():
			return errors.New("--rules needs --since")
		case *file != "":
			choice, err = rules.LoadFile(*file)
		}
		if err != nil {
			return err
		}
		s, err := t.connect(cmd)
		if err != nil {
			return err
		}
		defer s.Close()
		r := recall.Recall{Cluster: s.Cluster, Within: t.within, Force: *force}
		if !*dryRun {
			if err := s.cfg.CheckBackends(); err != nil {
				return err
			}
			if r.Sender, err = resend.New(s.cfg.Backends, *timeout, s.log); err != nil {
				return err
			}
			defer r.Sender.Close()
		}
		var report *recall.Report
		if choice != nil {
			report, err = r.Matching(cmd.Context(), choice, memory(), *merge)
		} else {
			report, err = r.Traces(cmd.Context(), ids)
		}
		return finish(t, s.Progress, report, err)
	}
	return cmd
}
