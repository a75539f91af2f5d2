// Command sampler is Tailrace: a tail sampler for OpenTelemetry traces in Kafka, and its tools.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := rootCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "sampler:", err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "sampler",
		Short:         "Tail sampling for OpenTelemetry traces, with Kafka as the buffer",
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(
		rulesCommand(),
		runCommand(),
		demoCommand(),
		gatewayCommand(),
		simulateCommand(),
		explainCommand(),
		recallCommand(),
		deadLettersCommand(),
		doctorCommand(),
		versionCommand(),
	)
	return root
}
