package main

import (
	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/letters"
)

func deadLettersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dead-letters",
		Short: "Inspect and replay what the sampler could not read or deliver",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	t := newTool(cmd)
	reason := cmd.PersistentFlags().String("reason", "", "only letters whose reason contains this `text`")
	filter := func() letters.Filter { return letters.Filter{Within: t.within, Reason: *reason} }

	list := &cobra.Command{Use: "list", Short: "Count dead letters by reason, and show the latest", Args: cobra.NoArgs}
	limit := list.Flags().Uint32("limit", 20, "how many letters to show")
	list.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := t.connect(cmd)
		if err != nil {
			return err
		}
		defer s.Close()
		listing, err := letters.List(cmd.Context(), s.Cluster, filter(), int(*limit))
		if err != nil {
			return err
		}
		return finish(t, s.Progress, listing, nil)
	}

	replay := &cobra.Command{
		Use:   "replay",
		Short: "Send refused spans to their backend again, and return records that can now be read to the input",
		Long: "Sends refused spans to the backend that refused them, and writes records that can now be read back to the input.\n" +
			"The letters stay in their topic: a second replay repeats them, unless it has the --since that the first one prints.",
		Args: cobra.NoArgs,
	}
	dryRun, timeout := sendFlags(replay)
	replay.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := t.connect(cmd, letters.ProducerOptions(*timeout)...)
		if err != nil {
			return err
		}
		defer s.Close()
		r := letters.Replay{Cluster: s.Cluster, Backends: s.cfg.Backends, Patience: *timeout, DryRun: *dryRun, Log: s.log}
		report, err := r.Run(cmd.Context(), filter())
		return finish(t, s.Progress, report, err)
	}
	cmd.AddCommand(list, replay)
	return cmd
}
