package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

const (
	// maxNesting bounds lists within lists, since each level reads its text again.
	maxNesting = 3
	// maxObjects bounds memory where objects are tiny, and so cost far more than their text.
	maxObjects = 500_000
)

var errTooMany = fmt.Errorf("it is over the limit of %d objects", maxObjects)

// object is one Kubernetes object of the input.
type object struct {
	// kind is empty for a fragment that does not say.
	kind string
	json []byte
	// atEnd is set for the last document of YAML, where a cut may leave the syntax whole.
	atEnd bool
	// openEnded is set if, besides, the input stops short of a line's end.
	openEnded bool
}

type decoder struct {
	visit     func(object) error
	documents int
	objects   int
	// lastByte is the latest that was read as YAML.
	lastByte byte
}

func (d *decoder) countObject() error {
	if d.objects++; d.objects > maxObjects {
		return errTooMany
	}
	return nil
}

type header struct {
	Kind string `json:"kind"`
	// Object is set by kubectl get --watch --output-watch-events.
	Object json.RawMessage `json:"object"`
}

// jsonStream reads JSON documents, and whatever follows them as YAML, such as a separator.
func (d *decoder) jsonStream(text io.Reader) error {
	tokens := json.NewDecoder(text)
	for {
		err := d.jsonDocument(tokens, 0, false)
		var syntax *json.SyntaxError
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return fmt.Errorf("%w: the JSON ends before it is complete", errCutOff)
		case errors.As(err, &syntax):
			return fmt.Errorf("its JSON is broken after byte %d: %w", tokens.InputOffset(), err)
		case err != nil:
			return err
		}
		d.documents++

		// More skips white space, so the next byte is the first of what follows.
		tokens.More()
		var next [1]byte
		if n, _ := tokens.Buffered().Read(next[:]); n == 0 || next[0] != '{' && next[0] != '[' {
			return d.yamlStream(io.MultiReader(tokens.Buffered(), text), 1)
		}
	}
}

// jsonDocument reads an object, a list or an array. It holds only one item at a time.
func (d *decoder) jsonDocument(tokens *json.Decoder, depth int, atEnd bool) error {
	if depth > maxNesting {
		return fmt.Errorf("it nests lists more than %d deep", maxNesting)
	}
	if err := d.countObject(); err != nil {
		return err
	}
	switch first, err := tokens.Token(); {
	case err != nil:
		return err
	case first == json.Delim('['):
		items := list{decoder: d, depth: depth}
		if err := items.addAll(tokens); err != nil {
			return err
		}
		return items.close("")
	case first != json.Delim('{'):
		return errNotObjects
	}

	items := list{decoder: d, depth: depth}
	rest, isList, err := items.addFromFields(tokens)
	if err != nil {
		return err
	}
	var h header
	if json.Unmarshal(rest, &h) != nil {
		return errNotObjects
	}
	switch {
	case isList:
		return items.close(h.Kind)
	case h.Kind == "" && h.Object != nil:
		return d.jsonDocument(json.NewDecoder(bytes.NewReader(h.Object)), depth+1, atEnd)
	}
	// A brace ends JSON, or YAML in flow style, as surely as a line end does.
	return d.visit(object{kind: h.Kind, json: rest, atEnd: atEnd, openEnded: atEnd && d.lastByte != '\n' && d.lastByte != '}'})
}

// list passes on the items of one list.
type list struct {
	*decoder
	depth int
	// waiting are the items from the first that has no kind. The API server leaves the kind to
	// the list, which may state it last.
	waiting []listItem
}

type listItem struct {
	object
	nested bool
}

// addFromFields reads the rest of an object. It adds its items, and returns it without them.
func (l *list) addFromFields(tokens *json.Decoder) (rest []byte, isList bool, err error) {
	rest = []byte{'{'}
	for tokens.More() {
		key, err := tokens.Token()
		if err != nil {
			return nil, false, err
		}
		if key == "items" {
			isList = true
			if err := l.addField(tokens); err != nil {
				return nil, false, err
			}
			continue
		}
		var value json.RawMessage
		if err := tokens.Decode(&value); err != nil {
			return nil, false, err
		}
		name, err := json.Marshal(key)
		if err != nil {
			return nil, false, err
		}
		rest = fmt.Appendf(rest, "%s:%s,", name, value)
	}
	_, err = tokens.Token()
	return append(bytes.TrimSuffix(rest, []byte(",")), '}'), isList, err
}

func (l *list) addField(tokens *json.Decoder) error {
	switch first, err := tokens.Token(); {
	case err != nil, first == nil:
		return err
	case first != json.Delim('['):
		return errNotObjects
	}
	return l.addAll(tokens)
}

// addAll reads the rest of an array.
func (l *list) addAll(tokens *json.Decoder) error {
	for tokens.More() {
		var item json.RawMessage
		if err := tokens.Decode(&item); err != nil {
			return err
		}
		if err := l.add(item); err != nil {
			return err
		}
	}
	_, err := tokens.Token()
	return err
}

func (l *list) add(text []byte) error {
	if err := l.countObject(); err != nil {
		return err
	}
	var h struct {
		Kind  string          `json:"kind"`
		Items json.RawMessage `json:"items"`
	}
	if json.Unmarshal(text, &h) != nil {
		return errNotObjects
	}
	item := listItem{object{kind: h.Kind, json: text}, h.Items != nil}
	switch {
	case string(text) == "null":
		return nil
	case h.Kind == "" || len(l.waiting) > 0:
		l.waiting = append(l.waiting, item)
		return nil
	}
	return l.pass(item)
}

func (l *list) pass(item listItem) error {
	if item.nested {
		return l.jsonDocument(json.NewDecoder(bytes.NewReader(item.json)), l.depth+1, false)
	}
	return l.visit(item.object)
}

func (l *list) close(listKind string) error {
	for _, item := range l.waiting {
		item.kind = cmp.Or(item.kind, strings.TrimSuffix(listKind, "List"))
		if err := l.pass(item); err != nil {
			return err
		}
	}
	return nil
}
