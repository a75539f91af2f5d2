package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/export/redact"
	"github.com/tailrace/tailrace/internal/platform/lograte"
)

// configFlag adds --config to cmd and its subcommands. The function it returns, for use in RunE,
// loads that file and makes the logger that it asks for.
func configFlag(cmd *cobra.Command) func() (api.Config, *slog.Logger, error) {
	path := cmd.PersistentFlags().StringP("config", "c", cmp.Or(os.Getenv("SAMPLER_CONFIG"), "sampler.yaml"), "the config `file`; SAMPLER_CONFIG sets the default")
	return func() (api.Config, *slog.Logger, error) {
		cfg, err := api.LoadConfig(*path)
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%w; name the config file with --config", err)
		}
		if err != nil {
			return api.Config{}, nil, err
		}
		for i, backend := range cfg.Backends {
			if _, err := redact.Compile(backend.TraceStatements); err != nil {
				return api.Config{}, nil, fmt.Errorf("%s: backends[%d].%w", *path, i, cfg.StatementError(err))
			}
		}
		return cfg, newLogger(cmd.ErrOrStderr(), cfg.Log), nil
	}
}

func newLogger(w io.Writer, cfg api.Log) *slog.Logger {
	options := &slog.HandlerOptions{Level: cfg.Level}
	var handler slog.Handler = slog.NewTextHandler(w, options)
	if cfg.Format == "json" {
		handler = slog.NewJSONHandler(w, options)
	}
	return slog.New(lograte.Handler(handler))
}

// report is a command's result. Its exported fields are its JSON form.
type report interface{ WriteText(io.Writer) error }

// jsonFlag adds --json to cmd and its subcommands. The function it returns, for use in RunE,
// prints a report to standard output.
func jsonFlag(cmd *cobra.Command) func(report) error {
	asJSON := cmd.PersistentFlags().Bool("json", false, "print the result as JSON")
	return func(result report) error {
		if !*asJSON {
			return result.WriteText(cmd.OutOrStdout())
		}
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(result)
	}
}
