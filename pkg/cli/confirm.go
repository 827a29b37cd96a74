package cli

import (
	"bufio"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// confirmed asks a person at a terminal. With no terminal there is nobody to ask, and it is a yes.
func confirmed(cmd *cobra.Command, question string) bool {
	input, ok := cmd.InOrStdin().(*os.File)
	if !ok || !term.IsTerminal(int(input.Fd())) {
		return true
	}
	cmd.PrintErr(question + " [y/N] ")
	answer, err := bufio.NewReader(input).ReadString('\n')
	return err == nil && slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer)))
}
