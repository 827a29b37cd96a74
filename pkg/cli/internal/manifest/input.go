// Package manifest reads Kubernetes objects from the files that kubectl and people write.
package manifest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxInput is over four times the JSON of 20,000 pods.
	MaxInput = 1 << 30

	blockSize = 1 << 20
	headSize  = 16 << 10
)

var (
	errTooLarge   = fmt.Errorf("it is over the limit of %d GiB", MaxInput>>30)
	errEmpty      = errors.New("it is empty")
	errCutOff     = errors.New("it is cut off")
	errDescribe   = errors.New("it is the text of kubectl describe, not YAML or JSON")
	errTable      = errors.New("it is a table from kubectl get, not YAML or JSON")
	errMarkdown   = errors.New("it is Markdown; keep only what is between the lines of ```")
	errCommand    = errors.New("it begins with a shell command; delete that line")
	errBinary     = errors.New("it is not text in UTF-8, or in UTF-16 with a byte order mark")
	errNotObjects = errors.New("it is not the YAML or JSON of Kubernetes objects")
)

var (
	startsAsJSON  = regexp.MustCompile(`^\s*(?:\[\s*)?(?:\{\s*(?:["}]|$)|\]|$)`)
	describeText  = regexp.MustCompile(`(?ms)^Name:[ \t]+\S.*^(?:Namespace|Labels|Node|Status):\s`)
	codeFence     = regexp.MustCompile("(?m)^```")
	shellCommand  = regexp.MustCompile(`^\s*(?:(?:[\w\[(~][^\n"{]*)?[$%>❯] *|[\w\[(~][^\n"{]*\S# *)?(?:kubectl|oc|k) +(?:get|-)`)
	tableHeadings = regexp.MustCompile(`^\s*(?:NAMESPACE +)?NAME +[A-Z]`)
)

// read calls visit for each object in the input, in order, and for a list's items in its place.
// The text, once in UTF-8, passes through clean.
func read(input io.Reader, clean transform.Transformer, visit func(object) error) error {
	input, err := withinLimit(input, MaxInput)
	if err != nil {
		return err
	}
	decoded := transform.NewReader(input, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	text := bufio.NewReaderSize(transform.NewReader(decoded, clean), headSize)
	head, err := text.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}

	d := decoder{visit: visit}
	switch {
	case bytes.IndexByte(head, 0) >= 0:
		return errBinary
	case describeText.Match(head):
		return errDescribe
	case codeFence.Match(head):
		return errMarkdown
	case tableHeadings.Match(head):
		return errTable
	case shellCommand.Match(head):
		return errCommand
	case len(bytes.TrimSpace(head)) > 0 && startsAsJSON.Match(head):
		err = d.jsonStream(text)
	default:
		err = d.yamlStream(text, 1)
	}
	if err == nil && d.documents == 0 {
		return errEmpty
	}
	return err
}

// withinLimit refuses an input that is too large before any time goes into decoding it. A pipe
// does not tell its size, so it is read ahead.
func withinLimit(input io.Reader, limit int64) (io.Reader, error) {
	if file, ok := input.(fs.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			if info.Size() > limit {
				return nil, errTooLarge
			}
			return input, nil
		}
	}
	var blocks []io.Reader
	for size := int64(0); ; {
		block := make([]byte, min(size+headSize, blockSize))
		n, err := io.ReadFull(input, block)
		blocks = append(blocks, bytes.NewReader(block[:n]))
		switch size += int64(n); {
		case size > limit:
			return nil, errTooLarge
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return io.MultiReader(blocks...), nil
		case err != nil:
			return nil, err
		}
	}
}
