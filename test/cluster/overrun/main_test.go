package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestFillOverrunsTheLimitByABoundedAmount(t *testing.T) {
	const limit, bound = 2 << 20, 16 << 20
	dir := t.TempDir()
	if err := errors.Join(fill(dir), fill(dir)); err != nil {
		t.Fatal(err)
	}
	files, err := os.ReadDir(dir)
	if err != nil || len(files) != 1 {
		t.Fatalf("Two runs left %v, %v; want one file", files, err)
	}
	content, err := os.ReadFile(filepath.Join(dir, files[0].Name()))
	if err != nil || len(content) < 2*limit || len(content) > bound {
		t.Fatalf("The file has %d bytes, %v; want %d to %d", len(content), err, 2*limit, bound)
	}

	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	_, err = zipped.Write(content[:2*limit])
	if err := errors.Join(err, zipped.Close()); err != nil || packed.Len() <= limit {
		t.Errorf("The file's start compresses to %d bytes, %v; want more than the limit of %d", packed.Len(), err, limit)
	}
}

func TestFillReportsAFolderThatItCannotWriteTo(t *testing.T) {
	if err := fill(filepath.Join(t.TempDir(), "missing")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("fill() = %v, want an error for the missing folder", err)
	}
}
