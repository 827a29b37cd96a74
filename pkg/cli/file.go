package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"
)

// fileName is the value of --filename. A second one would silently replace the first.
type fileName string

func (f *fileName) addFlag(cmd *cobra.Command, usage string) {
	cmd.Flags().VarP(f, "filename", "f", usage+", or - for standard input")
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
func (f *fileName) read(input io.Reader, goodCommand string, decode func(io.Reader) error) error {
	name := "standard input"
	if *f != "-" {
		name = string(*f)
		file, err := os.Open(name)
		if err != nil {
			return fmt.Errorf("cannot read %s: %w", name, errors.Unwrap(err))
		}
		defer file.Close()
		input = file
	}
	var unreadable *fs.PathError
	if err := decode(input); errors.As(err, &unreadable) {
		return fmt.Errorf("cannot read %s: %w", name, unreadable.Err)
	} else if err != nil {
		return fmt.Errorf("cannot use %s: %.600s. To get a good file, run: %s", name, err.Error(), goodCommand)
	}
	return nil
}
