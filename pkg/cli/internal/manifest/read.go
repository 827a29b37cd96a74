// Package manifest reads Kubernetes objects from the files that kubectl and people write.
package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// maxInput is over four times the JSON of 20,000 pods.
	maxInput = 1 << 30
	// maxObjects bounds memory where objects are tiny, and so cost far more than their text.
	maxObjects = 500_000
	// maxNesting bounds lists within lists, since each level reads its text again.
	maxNesting = 4
	// maxQuote is how much of a line is quoted: enough to know it by.
	maxQuote = 40
)

var (
	errTooLarge   = fmt.Errorf("it is over the limit of %d GiB", maxInput>>30)
	errTooMany    = fmt.Errorf("it is over the limit of %d objects", maxObjects)
	errCutOff     = errors.New("it is cut off")
	errNotObjects = errors.New("it is not the YAML or JSON of Kubernetes objects")
)

// startsAsJSON leaves out YAML in flow style, whose keys have no quotes. Its group follows any comments.
var startsAsJSON = regexp.MustCompile(`^(?:\s|#.*\n)*((?:\[\s*)?\{\s*")`)

// readText returns the input in UTF-8, with LF at the end of each line.
func readText(input io.Reader, limit int64) ([]byte, error) {
	if file, ok := input.(fs.File); ok {
		if info, err := file.Stat(); err == nil && info.Size() > limit {
			return nil, errTooLarge
		}
	}
	var raw blocks
	if size, err := io.Copy(&raw, io.LimitReader(input, limit+1)); err != nil {
		return nil, err
	} else if size > limit {
		return nil, errTooLarge
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), bytes.Join(raw, nil))
	if err != nil || bytes.ContainsRune(text, 0) {
		return nil, errors.New("it is not text in UTF-8, or in UTF-16 with a byte order mark")
	}
	return replace(replace(text, "\r\n", "\n"), "\r", "\n"), nil
}

// blocks grows without the copying that would make a pipe past the limit slow to refuse.
type blocks [][]byte

func (b *blocks) Write(text []byte) (int, error) {
	*b = append(*b, bytes.Clone(text))
	return len(text), nil
}

// replace spares a large text the copy if there is nothing to replace.
func replace(text []byte, old, with string) []byte {
	if !bytes.Contains(text, []byte(old)) {
		return text
	}
	return bytes.ReplaceAll(text, []byte(old), []byte(with))
}

// object is one Kubernetes object of the input. Its kind is empty if it is an excerpt that does not say.
type object struct {
	metav1.TypeMeta
	json []byte
	// fromYAML tells that a cut may have left its syntax whole.
	fromYAML bool
}

// reader passes each object of a text to visit, in order, and a list's items in its place.
//
// Kubernetes' own YAMLOrJSONDecoder would not do. Of two pods with no --- between them it silently
// keeps one, and it has no bound on the memory that YAML takes.
type reader struct {
	text    []byte
	visit   func(object) error
	objects int
}

func (r *reader) read() error {
	const separator = "\n---"
	body := bytes.TrimPrefix(r.text, []byte(separator[1:]))
	start := len(r.text) - len(body)
	for document := range bytes.SplitSeq(body, []byte(separator)) {
		if err := r.document(start, start+len(document)); err != nil {
			return err
		}
		start += len(document) + len(separator)
	}
	if r.objects == 0 {
		return errors.New("it is empty")
	}
	return nil
}

// document reads a row of JSON values, as jq and kubectl get --watch print them, and the rest as YAML.
func (r *reader) document(start, end int) error {
	for {
		found := startsAsJSON.FindSubmatchIndex(r.text[start:end])
		if found == nil {
			return r.yaml(start, end)
		}
		start += found[2]
		var syntax *json.SyntaxError
		values := json.NewDecoder(bytes.NewReader(r.text[start:end]))
		if err := values.Decode(&skipped{}); errors.As(err, &syntax) {
			return r.refuse(start+int(syntax.Offset)-1, fmt.Errorf("it is not valid JSON (%w)", err))
		} else if err != nil {
			return r.refuse(end-1, fmt.Errorf("%w: the JSON ends before it is complete", errCutOff))
		}
		value := r.text[start:][:values.InputOffset()]
		if err := r.value(object{json: value}); err != nil {
			return r.refuse(start, err)
		}
		start += len(value)
	}
}

// skipped is a JSON value that is only checked.
type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }

// value opens one whose syntax is sound. A fault may then be anywhere in it, so only its first line is known.
func (r *reader) value(o object) error {
	if err := r.open(o, 0); err != nil {
		return fmt.Errorf("in the document that starts there, %w", err)
	}
	return nil
}

// open visits an object, or those in an array, a list or a watch event. o has the kind that its list implies.
func (r *reader) open(o object, depth int) error {
	var wrapper struct {
		metav1.TypeMeta
		Items, Object json.RawMessage
	}
	switch r.objects++; {
	case r.objects > maxObjects:
		return errTooMany
	case depth > maxNesting:
		return fmt.Errorf("it nests lists more than %d deep", maxNesting)
	case o.json[0] == '[':
		return r.openItems(o.json, "", depth)
	case json.Unmarshal(o.json, &wrapper) != nil:
		return errNotObjects
	case wrapper.Kind == "Table" && strings.HasPrefix(wrapper.APIVersion, metav1.GroupName+"/"):
		return errors.New("it is a Table, which has the columns of kubectl get and not the objects")
	case wrapper.Items != nil:
		return r.openItems(wrapper.Items, strings.TrimSuffix(wrapper.Kind, "List"), depth)
	case wrapper.Kind == "" && wrapper.Object != nil:
		return r.open(object{json: wrapper.Object}, depth+1)
	}
	o.APIVersion, o.Kind = wrapper.APIVersion, cmp.Or(wrapper.Kind, o.Kind)
	return r.visit(o)
}

// openItems takes one at a time, so that maxObjects ends a list before it fills the memory.
func (r *reader) openItems(array []byte, kind string, depth int) error {
	items := json.NewDecoder(bytes.NewReader(array))
	if first, err := items.Token(); err != nil || first != nil && first != json.Delim('[') {
		return errNotObjects
	}
	for items.More() {
		var item json.RawMessage
		if err := items.Decode(&item); err != nil {
			return err
		}
		if err := r.open(object{TypeMeta: metav1.TypeMeta{Kind: kind}, json: item}, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// refuse is the one form of a refusal. It names and quotes the line that has this offset.
func (r *reader) refuse(offset int, cause error) error {
	before := r.text[:bytes.LastIndexByte(r.text[:offset], '\n')+1]
	line, _, _ := bytes.Cut(r.text[len(before):], []byte("\n"))
	return fmt.Errorf("at line %d, which begins %.*q: %w", bytes.Count(before, []byte("\n"))+1, maxQuote, bytes.TrimLeft(line, " "), cause)
}
