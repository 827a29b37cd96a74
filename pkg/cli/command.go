package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// options are one command's flags, and what it does with them.
type options interface {
	// Validate checks the flags and the arguments, with no cluster.
	Validate(args []string) error
	Run(ctx context.Context, args []string) error
}

// bind makes a command run its options. It ends with its warnings, and then with its error on one line.
// Unless the command says otherwise, it takes no argument.
func (e *env) bind(cmd *cobra.Command, o options) *cobra.Command {
	if cmd.Args == nil {
		cmd.Args, cmd.ValidArgsFunction = cobra.ExactArgs(0), cobra.NoFileCompletions
	}
	check := cobra.MatchAll(cmd.Args, func(_ *cobra.Command, args []string) error { return o.Validate(args) })
	cmd.Args = func(cmd *cobra.Command, args []string) error { return usageError(cmd, check(cmd, args)) }
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := o.Run(cmd.Context(), args)
		if e.warnSoFar(); err == nil {
			return nil
		}
		coded := exitError{code: 1}
		errors.As(err, &coded)
		return exitError{failure.Printable(err.Error(), maxLine), coded.code}
	}
	return cmd
}

// usageError points to the help. It is nil if err is.
func usageError(cmd *cobra.Command, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
}

// exitError ends the program with a code.
type exitError struct {
	text string
	code int
}

func (e exitError) Error() string { return e.text }

// ExitCode is what main looks for.
func (e exitError) ExitCode() int { return e.code }

// interruptible ends the context on Ctrl-C, or when a pipeline is cancelled.
func interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
}
