package main

import (
	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/service"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Sample traces from Kafka and send the kept ones to the backend",
		Args:  cobra.NoArgs,
	}
	load := configFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, log, err := load()
		if err != nil {
			return err
		}
		memory := service.PlanMemory(cfg)
		memory.Enforce()
		s, err := service.New(cfg, memory, buildVersion(), log)
		if err != nil {
			return err
		}
		return s.Run(cmd.Context())
	}
	return cmd
}
