package cli

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"
	"k8s.io/cli-runtime/pkg/genericiooptions"
)

// confirmed asks a person at a terminal. With no terminal there is nobody to ask, and it is a yes.
func confirmed(streams genericiooptions.IOStreams, question string) bool {
	input, ok := streams.In.(*os.File)
	if !ok || !term.IsTerminal(int(input.Fd())) {
		return true
	}
	fmt.Fprint(streams.ErrOut, question+" [y/N] ")
	answer, err := bufio.NewReader(input).ReadString('\n')
	return err == nil && slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer)))
}
