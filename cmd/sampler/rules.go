package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"time"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/rulesource"
)

// rulesTools is what the subcommands of `rules` share.
type rulesTools struct {
	// withStore runs a command against the configured Redis.
	withStore func(func(*rulesource.Store) error) error
	print     func(report) error
	tenant    *string // empty for the main rules
}

func rulesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rules",
		Short: "Check, change and inspect the sampling rules",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	loadConfig := configFlag(cmd)
	var tenant string
	cmd.PersistentFlags().Var((*tenantName)(&tenant), "tenant", "work on this tenant's rules, and not on the main ones")
	t := rulesTools{tenant: &tenant, print: jsonFlag(cmd), withStore: func(use func(*rulesource.Store) error) error {
		cfg, log, err := loadConfig()
		if err != nil {
			return err
		}
		store, err := rulesource.OpenStore(cfg, log)
		if err != nil {
			return err
		}
		defer store.Close()
		if tenant != "" {
			return use(store.Tenant(tenant))
		}
		return use(store)
	}}
	cmd.AddCommand(t.validate(), t.push(), t.get(), t.history(), t.diff(), t.rollback(), t.useFile())
	return cmd
}

func (t rulesTools) validate() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validate FILE",
		Short: "Check a rules file (- for standard input); needs no config or Redis",
		Args:  cobra.ExactArgs(1),
	}
	strict := cmd.Flags().Bool("strict", false, "fail on warnings too")
	memoryMiB := cmd.Flags().Int("memory-limit-mib", 0, "apply the limits of a replica with this much memory")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		text, err := rulesource.ReadFile(args[0], cmd.InOrStdin())
		if err != nil {
			return err
		}
		report := rulesource.Validate(*t.tenant, text, *memoryMiB)
		if err := t.print(report); err != nil {
			return err
		}
		return report.Err(*strict)
	}
	return cmd
}

func (t rulesTools) push() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "push FILE",
		Short:   "Validate a rules file (- for standard input) and make it live",
		Example: "  sampler rules push rules.yaml --note 'keep slow checkouts' --wait\n  sampler rules push keep-all.yaml --for 30m\n  sampler rules push payments.yaml --tenant payments",
		Args:    cobra.ExactArgs(1),
	}
	write := t.writeFlags(cmd)
	expand := cmd.Flags().Bool("expand-env", false, "store the file with ${env:NAME} and $$ expanded")
	literal := cmd.Flags().Bool("literal", false, "store ${env:NAME} and $$ as plain text")
	cmd.MarkFlagsMutuallyExclusive("expand-env", "literal")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		text, err := rulesource.ReadFile(args[0], cmd.InOrStdin())
		if err != nil {
			return err
		}
		document, warnings, err := rulesource.Prepare(*t.tenant, text, rulesource.Dollars{Expand: *expand, Literal: *literal})
		if err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		return write(warnings, func(store *rulesource.Store, edit rulesource.Edit) (rulesource.Change, error) {
			return store.Push(cmd.Context(), document, edit)
		})
	}
	return cmd
}

func (t rulesTools) rollback() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback [REVISION]",
		Short: "Make the previous rules live again, or those of a revision or version in the history",
		Args:  cobra.MaximumNArgs(1),
	}
	write := t.writeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return write(nil, func(store *rulesource.Store, edit rulesource.Edit) (rulesource.Change, error) {
			return store.Rollback(cmd.Context(), cmd.Flags().Arg(0), edit)
		})
	}
	return cmd
}

func (t rulesTools) useFile() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "use-file",
		Aliases: []string{"remove"},
		Short:   "Remove the rules from Redis, and have the replicas follow their file again; a tenant with no file then has no rules",
		Args:    cobra.NoArgs,
	}
	write := t.writeFlags(cmd)
	cmd.Flag("for").Hidden = true // this change cannot be temporary
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return write(nil, func(store *rulesource.Store, edit rulesource.Edit) (rulesource.Change, error) {
			return store.UseFile(cmd.Context(), edit)
		})
	}
	return cmd
}

// writeFlags adds the flags of a command that changes the rules. The function it returns
// makes the change, waits if asked to, and reports.
func (t rulesTools) writeFlags(cmd *cobra.Command) func([]string, func(*rulesource.Store, rulesource.Edit) (rulesource.Change, error)) error {
	edit := rulesource.Edit{Author: author()}
	flags := cmd.Flags()
	flags.StringVarP(&edit.Note, "note", "m", "", "why, for the history")
	flags.StringVar(&edit.IfVersion, "if-version", "", "write only if this `version` is live (none: only if the key does not exist)")
	lasts := positiveFlag(cmd, "for", 0, "revert by itself after this long")
	wait := flags.Bool("wait", false, "wait until every live replica has applied the change")
	timeout := positiveFlag(cmd, "timeout", 30*time.Second, "how long --wait waits")
	return func(warnings []string, write func(*rulesource.Store, rulesource.Edit) (rulesource.Change, error)) error {
		if flags.Changed("for") {
			edit.For = lasts
		}
		if flags.Changed("if-version") && edit.IfVersion == "" {
			return errors.New("--if-version is empty")
		}
		return t.withStore(func(store *rulesource.Store) error {
			before := store.Baseline(cmd.Context())
			change, err := write(store, edit)
			if err != nil {
				return err
			}
			report := rulesource.WriteReport{Change: change, Warnings: warnings, Effects: before.Effects(change)}
			if *wait {
				cmd.PrintErrf("Waiting for the replicas to apply version %s...\n", change.Version)
				ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
				defer cancel()
				report.Replicas, err = store.WaitApplied(ctx, change.Version)
			}
			return errors.Join(err, t.print(report))
		})
	}
}

func author() string {
	host, _ := os.Hostname() // either part may be unknown in a container
	if u, err := user.Current(); err == nil {
		return u.Username + "@" + host
	}
	return host
}

func (t rulesTools) get() *cobra.Command {
	return &cobra.Command{
		Use:   "get [REVISION]",
		Short: "Print the live rules, or those of a revision or version in the history",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return t.withStore(func(store *rulesource.Store) error {
				stored, err := store.Get(cmd.Context(), cmd.Flags().Arg(0))
				if err != nil {
					return err
				}
				return t.print(storedRules{stored, cmd.ErrOrStderr()})
			})
		},
	}
}

// storedRules prints its label aside, so that standard output stays the exact document.
type storedRules struct {
	rulesource.Stored
	aside io.Writer
}

func (s storedRules) WriteText(w io.Writer) error {
	fmt.Fprintln(s.aside, "#", s.Label())
	_, err := io.WriteString(w, s.Document)
	return err
}

func (t rulesTools) history() *cobra.Command {
	return &cobra.Command{
		Use:   "history",
		Short: "List the latest changes, newest first",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return t.withStore(func(store *rulesource.Store) error {
				history, err := store.History(cmd.Context())
				if err != nil {
					return err
				}
				return t.print(history)
			})
		},
	}
}

func (t rulesTools) diff() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff [FROM] TO",
		Short: "Compare two files, revisions or versions; FROM is the live rules unless given",
		Args:  cobra.RangeArgs(1, 2),
	}
	exitCode := cmd.Flags().Bool("exit-code", false, "fail if they differ")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		names := append(make([]string, 2-len(args)), args...)
		diff, err := rulesource.Compare(names[0], names[1], cmd.InOrStdin(), func(target string) (stored rulesource.Stored, err error) {
			err = t.withStore(func(store *rulesource.Store) error {
				stored, err = store.Get(cmd.Context(), target)
				return err
			})
			return stored, err
		})
		if err != nil {
			return err
		}
		if *exitCode && !diff.Same {
			err = errors.New("the rules differ")
		}
		return errors.Join(err, t.print(diff))
	}
	return cmd
}
