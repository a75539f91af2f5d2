package main

import (
	"context"
	"log/slog"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/gateway"
	"github.com/tailrace/tailrace/internal/platform/cores"
	"github.com/tailrace/tailrace/internal/service"
	"github.com/tailrace/tailrace/internal/tools/lookup"
)

// serverCommand returns a command that takes only a config, and serves until it is stopped.
func serverCommand(use, short string, serve func(context.Context, api.Config, *slog.Logger) error) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}
	load := configFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, log, err := load()
		if err != nil {
			return err
		}
		return serve(cmd.Context(), cfg, log)
	}
	return cmd
}

func runSampler(ctx context.Context, cfg api.Config, log *slog.Logger) error {
	s, err := service.New(cfg, service.PlanMemory(cfg), buildVersion(), log)
	if err != nil {
		return err
	}
	s.EnforceMemory()
	go cores.FollowLoad(ctx)
	return s.Run(ctx)
}

func runGateway(ctx context.Context, cfg api.Config, log *slog.Logger) error {
	return gateway.Serve(ctx, cfg, service.PlanMemory(cfg).Limit, buildVersion(), log)
}

func runLookup(ctx context.Context, cfg api.Config, log *slog.Logger) error {
	debug.SetMemoryLimit(int64(service.PlanMemory(cfg).Heap()) * 3 / 4)
	server, err := lookup.New(ctx, cfg, buildVersion(), log)
	if err != nil {
		return err
	}
	log.Info("lookup is listening", "address", server.Addr(), "login", len(cfg.Lookup.Callers) > 0)
	return server.Run(ctx)
}
