package main

import (
	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/gateway"
	"github.com/tailrace/tailrace/internal/service"
)

func gatewayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "gateway",
		Short: "Receive OTLP over gRPC and HTTP, and write it to Kafka keyed by trace",
		Args:  cobra.NoArgs,
	}
	load := configFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, log, err := load()
		if err != nil {
			return err
		}
		return gateway.Serve(cmd.Context(), cfg, service.PlanMemory(cfg).Limit, buildVersion(), log)
	}
	return cmd
}
