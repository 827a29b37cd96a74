package manifest

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

const (
	// maxNesting bounds lists within lists, since each level reads its text again.
	maxNesting = 3
	// maxObjects bounds memory where objects are tiny, and so cost far more than their text.
	maxObjects = 500_000
)

// ErrTable refuses the rows that the API server renders for kubectl get.
var ErrTable = errors.New("it is a Table, which has the columns of kubectl get and not the objects")

var (
	errTooMany    = fmt.Errorf("it is over the limit of %d objects", maxObjects)
	errEmpty      = errors.New("it is empty")
	errNotText    = errors.New("it is not text in UTF-8, or in UTF-16 with a byte order mark")
	errCutOff     = errors.New("it is cut off")
	errListCut    = fmt.Errorf(`%w: its items are not followed by "kind: List"`, errCutOff)
	errNotObjects = errors.New("it is not the YAML or JSON of Kubernetes objects")
)

// startsAsJSON tells JSON from YAML in flow style, whose keys have no quotes. Its group is where the
// JSON begins, after any separator and comments.
var startsAsJSON = regexp.MustCompile(`^(?:\s*(?:---|#).*\n)*\s*((?:\[\s*)?(?:\{\s*(?:["}]|$)|\]))`)

// cutKind is what a cut leaves of "kind: List", which kubectl writes after the items.
var cutKind = regexp.MustCompile(`^(?:L|Li|Lis)?$`)

var listItems, listKind = regexp.MustCompile(`(?m)^items:`), regexp.MustCompile(`(?m)^kind: \S*List`)

var crToLF = runes.Map(func(r rune) rune {
	if r == '\r' {
		return '\n'
	}
	return r
})

// object is one Kubernetes object of the input.
type object struct {
	// kind is empty for a fragment that does not say.
	kind string
	json []byte
	// wholeYAML is set for a YAML document, where a cut may leave the syntax whole.
	wholeYAML bool
}

// envelope is what tells an object from a wrapper of others.
type envelope struct {
	metav1.TypeMeta `json:",inline"`
	Items           json.RawMessage `json:"items"`
	// Object is set by kubectl get --watch --output-watch-events.
	Object json.RawMessage `json:"object,omitempty"`
}

// walker passes each object to visit, in order, and a list's items in its place. The resource
// builder of cli-runtime would not do: it takes no array and no excerpt, and misses a repeated key.
type walker struct {
	visit   func(object) error
	objects int
}

func (w *walker) file(input io.Reader) error {
	text := bufio.NewReaderSize(input, headSize)
	head, err := text.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if bytes.ContainsRune(head, 0) {
		return errNotText
	}
	if !bytes.Contains(head, []byte("\n")) && bytes.Contains(head, []byte("\r")) {
		// Its lines end in a bare CR. The reader would miss each separator, and so all but one document.
		text = bufio.NewReader(transform.NewReader(text, crToLF))
	}
	documents := utilyaml.NewYAMLReader(text)
	for line := 1; ; {
		document, err := documents.Read()
		switch {
		case errors.Is(err, io.EOF) && w.objects == 0:
			return errEmpty
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("%w: %w", errNotObjects, err)
		}
		next := line + lines(document) + 1
		if err := w.document(document, line); err != nil {
			return err
		}
		line = next
	}
}

// document reads what is between two separators: one value of YAML, or a row of JSON values.
func (w *walker) document(text []byte, line int) error {
	for {
		start := startsAsJSON.FindSubmatchIndex(text[:min(len(text), headSize)])
		if start == nil {
			break
		}
		if json.Valid(text) {
			// This spares a large dump the decoder's copy of it.
			return w.value(object{json: text[start[2]:]}, 0)
		}
		var syntax *json.SyntaxError
		values := json.NewDecoder(bytes.NewReader(text[start[2]:]))
		switch err := values.Decode(&ignored{}); {
		case errors.As(err, &syntax) && start[2]+int(syntax.Offset) < len(text):
			return faultAt(text, start[2]+int(syntax.Offset)-1, line, fmt.Errorf("it is not valid JSON (%w)", err))
		case err != nil:
			return fmt.Errorf("%w: the JSON ends before it is complete", errCutOff)
		}
		end := start[2] + int(values.InputOffset())
		if err := w.value(object{json: text[start[2]:end]}, 0); err != nil {
			return err
		}
		text, line = text[end:], line+lines(text[:end])
	}
	converted, err := yamlToJSON(text, line)
	if err == nil && string(converted) != "null" {
		err = w.value(object{json: converted, wholeYAML: true}, 0)
	}
	if err == nil {
		return nil
	}
	switch offset, sound := opening(text); {
	case !sound && (converted == nil || errors.Is(err, errNotObjects)):
		return faultAt(text, offset, line, errNotObjects)
	case errors.Is(err, errNotObjects):
		return fmt.Errorf("in the document that begins at line %d: %w", line+lines(text[:offset]), err)
	case errors.As(err, new(*lineError)) && listItems.Match(text) && !listKind.Match(text):
		return fmt.Errorf("%w; %w", errListCut, err)
	}
	return err
}

func lines(text []byte) int { return bytes.Count(text, []byte("\n")) }

// value opens an array, a list or a watch event. o has the kind that its list implies, if any.
func (w *walker) value(o object, depth int) error {
	var e envelope
	switch w.objects++; {
	case w.objects > maxObjects:
		return errTooMany
	case depth > maxNesting+1:
		return fmt.Errorf("it nests lists more than %d deep", maxNesting)
	case string(o.json) == "null":
		return nil
	case o.json[0] == '[':
		return w.items(o.json, "", depth)
	case json.Unmarshal(o.json, &e) != nil:
		return errNotObjects
	case e.Kind == "Table" && (e.APIVersion == "" || strings.HasPrefix(e.APIVersion, metav1.GroupName+"/")):
		return ErrTable
	case e.Items != nil && o.wholeYAML && e.APIVersion != "" && cutKind.MatchString(e.Kind):
		return errListCut
	case e.Items != nil:
		return w.items(e.Items, strings.TrimSuffix(e.Kind, "List"), depth)
	case e.Kind == "" && e.Object != nil:
		return w.value(object{json: e.Object}, depth+1)
	}
	o.kind = cmp.Or(e.Kind, o.kind)
	return w.visit(o)
}

// items takes one at a time, so that maxObjects ends a list before it fills the memory.
func (w *walker) items(array []byte, kind string, depth int) error {
	items := json.NewDecoder(bytes.NewReader(array))
	if first, err := items.Token(); err != nil || first != nil && first != json.Delim('[') {
		return errNotObjects
	}
	for items.More() {
		var item json.RawMessage
		if err := items.Decode(&item); err != nil {
			return err
		}
		if err := w.value(object{kind: kind, json: item}, depth+1); err != nil {
			return err
		}
	}
	return nil
}
