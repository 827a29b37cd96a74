package manifest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	yamlnode "go.yaml.in/yaml/v3"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

const (
	// maxYAML bounds what is parsed in one piece, which takes some fifty times its size in memory.
	// The API server takes no object over 3 MiB.
	maxYAML = 8 << 20
	// maxGrowth is how many times its own size aliases may make a document.
	maxGrowth = 20
)

var (
	errLargeYAML = fmt.Errorf("it has over %d MiB of YAML in one object; JSON has no such limit", maxYAML>>20)
	errAliases   = fmt.Errorf("its YAML aliases make it over %d times as large", maxGrowth)

	lineNumber  = regexp.MustCompile(`\bline \d+`)
	itemsField  = regexp.MustCompile(`(?m)^items:[ \t]*\n( *-)\s`)
	repeatedKey = regexp.MustCompile(`line \d+: key "(?:[^"\\]|\\.)*" already set`)
)

// lastByteWriter keeps the end of the input, to which the YAML reader adds a line end of its own.
type lastByteWriter struct{ last *byte }

func (w lastByteWriter) Write(text []byte) (int, error) {
	if len(text) > 0 {
		*w.last = text[len(text)-1]
	}
	return len(text), nil
}

func (d *decoder) yamlStream(text io.Reader, line int) error {
	documents := utilyaml.NewYAMLReader(bufio.NewReader(io.TeeReader(text, lastByteWriter{&d.lastByte})))
	next, err := documents.Read()
	for err == nil {
		document := next
		next, err = documents.Read()
		if err := d.yamlDocument(document, line, errors.Is(err, io.EOF)); err != nil {
			return err
		}
		line += bytes.Count(document, []byte("\n")) + 1
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return fmt.Errorf("%w: %w", errNotObjects, err)
}

func (d *decoder) yamlDocument(document []byte, line int, atEnd bool) error {
	convert := toJSON
	if len(document) > maxYAML {
		convert = listToJSON
	}
	text, err := convert(document, line, atEnd)
	if err != nil || string(text) == "null" {
		return err
	}
	if atEnd && cutList(text) {
		return fmt.Errorf(`%w: its items are not followed by "kind: List"`, errCutOff)
	}
	d.documents++
	return d.jsonDocument(json.NewDecoder(bytes.NewReader(text)), 0, atEnd)
}

// cutList reports whether a list lacks its kind, which kubectl writes after the items.
func cutList(text []byte) bool {
	var list struct {
		APIVersion string  `json:"apiVersion"`
		Kind       string  `json:"kind"`
		Items      ignored `json:"items"`
	}
	return json.Unmarshal(text, &list) == nil && list.Items.present && list.APIVersion != "" && cutShort(list.Kind, "List")
}

func cutShort(word, whole string) bool {
	return word != whole && strings.HasPrefix(whole, word)
}

// listToJSON converts a long list item by item.
func listToJSON(document []byte, line int, atEnd bool) ([]byte, error) {
	field := itemsField.FindSubmatchIndex(document)
	if field == nil {
		return nil, errLargeYAML
	}
	before, bullet, rest := document[:field[0]], document[field[2]:field[3]], document[field[2]:]
	line += bytes.Count(before, []byte("\n")) + 1

	list := []byte(`{"items":[`)
	for startsItem(rest, bullet) {
		item := rest[:itemLength(rest, len(bullet))]
		rest = rest[len(item):]
		array, err := toJSON(item, line, atEnd && len(rest) == 0)
		if err != nil {
			return nil, err
		}
		list = append(append(list, array[1:len(array)-1]...), ',')
		line += bytes.Count(item, []byte("\n"))
	}
	list = append(bytes.TrimSuffix(list, []byte(",")), ']')

	others, err := toJSON(bytes.Join([][]byte{before, rest}, nil), line-bytes.Count(before, []byte("\n")), atEnd)
	if err != nil {
		return nil, err
	}
	if len(others) > 2 && others[0] == '{' {
		return append(append(list, ','), others[1:]...), nil
	}
	return append(list, '}'), nil
}

func startsItem(text, bullet []byte) bool {
	rest, ok := bytes.CutPrefix(text, bullet)
	return ok && len(rest) > 0 && (rest[0] == ' ' || rest[0] == '\n')
}

// itemLength measures up to the next line that is indented no more than the item's bullet.
func itemLength(text []byte, indent int) (length int) {
	for line := range bytes.Lines(text) {
		content := bytes.TrimLeft(line, " ")
		if length > 0 && len(line)-len(content) < indent && len(bytes.TrimSpace(content)) > 0 && content[0] != '#' {
			break
		}
		length += len(line)
	}
	return length
}

// toJSON converts YAML as kubectl does. The text begins at the given line of the input.
func toJSON(text []byte, line int, atEnd bool) ([]byte, error) {
	if len(text) > maxYAML {
		return nil, errLargeYAML
	}
	convert := yaml.YAMLToJSONStrict
	if bytes.ContainsRune(text, '&') && bytes.ContainsRune(text, '*') {
		var root yamlnode.Node
		if err := yamlnode.Unmarshal(text, &root); err != nil {
			return nil, yamlError(err, line, atEnd)
		}
		if budget := maxGrowth * len(text); !fits(&root, &budget, 0) {
			return nil, errAliases
		}
		if bytes.Contains(text, []byte("<<:")) {
			// The strict form takes a key that overrides a merged one for a repeat.
			convert = yaml.YAMLToJSON
		}
	}
	converted, err := convert(text)
	if err != nil {
		return nil, yamlError(err, line, atEnd)
	}
	return converted, nil
}

// fits spends the budget on a node with its aliases written out. The YAML library only counts
// nodes, so it would let one long string be repeated without end.
func fits(node *yamlnode.Node, budget *int, depth int) bool {
	// An alias within its own anchor has no bottom.
	const maxDepth = 1000
	if *budget -= len(node.Value) + 1; *budget < 0 || depth > maxDepth {
		return false
	}
	if node.Alias != nil {
		return fits(node.Alias, budget, depth+1)
	}
	for _, child := range node.Content {
		if !fits(child, budget, depth+1) {
			return false
		}
	}
	return true
}

func yamlError(err error, firstLine int, atEnd bool) error {
	message := lineNumber.ReplaceAllStringFunc(strings.TrimPrefix(err.Error(), "yaml: "), func(place string) string {
		n, _ := strconv.Atoi(strings.TrimPrefix(place, "line "))
		return "line " + strconv.Itoa(firstLine+n-1)
	})
	switch repeat := repeatedKey.FindString(message); {
	case repeat != "":
		return fmt.Errorf("it has a key twice (%s); keep one, or put a line of --- between objects", repeat)
	case strings.Contains(message, "cannot start any token"), strings.Contains(message, "tab character"):
		return fmt.Errorf("its YAML is broken (%s); indent with spaces, not tabs", message)
	case atEnd && strings.Contains(message, "unexpected end of stream"):
		return fmt.Errorf("%w (%s)", errCutOff, message)
	case atEnd:
		return fmt.Errorf("its YAML is broken or cut off (%s)", message)
	}
	return fmt.Errorf("its YAML is broken (%s)", message)
}
