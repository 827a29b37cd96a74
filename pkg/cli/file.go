package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"revisionguard.dev/revision-guard/pkg/cli/internal/manifest"
)

// fileName is the value of --filename. A second one would silently replace the first.
type fileName string

func fileFlag(cmd *cobra.Command, usage string) *fileName {
	var name fileName
	cmd.Flags().VarP(&name, "filename", "f", usage+", or - for standard input")
	return &name
}

func (f *fileName) String() string { return string(*f) }
func (f *fileName) Type() string   { return "file" }

func (f *fileName) Set(name string) error {
	switch {
	case name == "":
		return errors.New("the name is empty")
	case *f != "":
		return errors.New("only one file can be read at a time")
	}
	*f = fileName(name)
	return nil
}

// read opens the file for decode. An error in its content ends with the command that makes a good one.
func (f *fileName) read(stdin io.Reader, goodCommand string, decode func(io.Reader) error) (err error) {
	name := string(*f)
	if name == "-" {
		name, err = "standard input", decode(stdin)
	} else {
		err = decodeFile(name, decode)
	}
	var unreadable *fs.PathError
	switch {
	case err == nil:
		return nil
	case errors.As(err, &unreadable):
		return fmt.Errorf("cannot read %s: %w", name, unreadable.Err)
	case errors.Is(err, manifest.ErrTable):
		// A Table is JSON already, so that is what its author was after.
		goodCommand = strings.Replace(goodCommand, "-o yaml", "-o json", 1)
	}
	return fmt.Errorf("cannot use %s: %.600s. To get a good file, run: %s", name, err.Error(), goodCommand)
}

func decodeFile(name string, decode func(io.Reader) error) error {
	file, err := os.Open(name) //nolint:gosec // The user names the file.
	if err != nil {
		return err
	}
	defer file.Close()
	return decode(file)
}
