package suite

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Queue is a folder with a file for each batch that no rig has taken. Rigs share nothing but files.
type Queue string

// NewQueue makes a temporary folder, which the caller removes.
func NewQueue(batches [][]string) (Queue, error) {
	folder, err := os.MkdirTemp("", "rig-queue-")
	if err != nil {
		return "", err
	}
	for i, batch := range batches {
		pattern := "^(" + strings.Join(batch, "|") + ")$"
		if err := os.WriteFile(filepath.Join(folder, fmt.Sprintf("%05d", i)), []byte(pattern), 0o600); err != nil {
			return "", errors.Join(err, os.RemoveAll(folder))
		}
	}
	return Queue(folder), nil
}

// Take returns the next batch as a pattern for go test's -run, or "" if none is left.
func (q Queue) Take() (string, error) {
	entries, err := os.ReadDir(string(q))
	if err != nil {
		return "", err
	}
	for _, entry := range entries {
		path := filepath.Join(string(q), entry.Name())
		pattern, err := os.ReadFile(path)
		if err == nil {
			// Of the rigs that have read the file, only one can remove it.
			err = os.Remove(path)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return string(pattern), err
		}
	}
	return "", nil
}
