// Package manifest reads Kubernetes objects from the files that kubectl and people write.
package manifest

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxInput is over four times the JSON of 20,000 pods.
	MaxInput = 1 << 30

	headSize = 16 << 10
)

var errTooLarge = fmt.Errorf("it is over the limit of %d GiB", MaxInput>>30)

// openText returns the input in UTF-8. It refuses one that is too large before any time goes into
// decoding it. A pipe does not tell its size, so it is read ahead.
func openText(input io.Reader, limit int64) (io.Reader, error) {
	toUTF8 := unicode.BOMOverride(unicode.UTF8.NewDecoder())
	if file, ok := input.(fs.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			if info.Size() > limit {
				return nil, errTooLarge
			}
			return transform.NewReader(input, toUTF8), nil
		}
	}
	var ahead blocks
	switch size, err := io.Copy(&ahead, io.LimitReader(input, limit+1)); {
	case err != nil:
		return nil, err
	case size > limit:
		return nil, errTooLarge
	}
	return transform.NewReader(io.MultiReader(ahead...), toUTF8), nil
}

// blocks grows without the copying that makes one buffer of a gigabyte slow.
type blocks []io.Reader

func (b *blocks) Write(text []byte) (int, error) {
	*b = append(*b, bytes.NewReader(bytes.Clone(text)))
	return len(text), nil
}
