package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing/iotest"

	yamlnode "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"
)

const (
	// maxYAML bounds what is parsed in one piece, which takes some fifty times its size in memory.
	// The API server takes no object over 3 MiB.
	maxYAML = 8 << 20
	// maxGrowth is how many times its own size aliases may make a piece.
	maxGrowth = 20
)

var (
	errLargeYAML = fmt.Errorf("it has over %d MiB of YAML in one object; JSON has no such limit", maxYAML>>20)
	errAliases   = fmt.Errorf("its YAML aliases make it over %d times as large", maxGrowth)

	firstItem = regexp.MustCompile(`(?m)^items:(\n *-)\s`)
	listKind  = regexp.MustCompile(`(?m)^kind:.*List`)
	// startsAsProse fits kubectl describe, which is sound YAML for some lines. No field has a capital.
	startsAsProse = regexp.MustCompile(`^[A-Z]`)
	// parserError is how the YAML libraries word one.
	parserError = regexp.MustCompile(`\bline (\d+): (.*)`)
	repeatedKey = regexp.MustCompile(`^(key ".*") already set in map$`)
)

// yaml reads one document. A list that is too long for one piece is read as lists of one item each.
func (r *reader) yaml(start, end int) error {
	document := r.text[start:end]
	if bytes.Contains(document, []byte("apiVersion: v1\nitems:")) && !listKind.Match(document) {
		// kubectl writes the kind last.
		return r.refuse(end-1, fmt.Errorf(`%w: its items are not followed by "kind: List"`, errCutOff))
	}
	if len(document) <= maxYAML {
		return r.yamlPiece("", start, end)
	}
	found := firstItem.FindSubmatch(document)
	if found == nil {
		return r.refuse(start, errLargeYAML)
	}
	head, bullet := "", found[1]
	for item := range bytes.SplitSeq(document, bullet) {
		next := start + len(item)
		if head != "" {
			next += len(bullet)
		}
		if err := r.yamlPiece(head, start, next); err != nil {
			return err
		}
		head, start = "items:", next
	}
	return nil
}

// yamlPiece reads a part of the text, under a head.
func (r *reader) yamlPiece(head string, start, end int) error {
	if end-start > maxYAML {
		return r.refuse(start, errLargeYAML)
	}
	piece := slices.Concat([]byte(head), r.text[start:end])
	converted, line, err := toJSON(piece)
	if err == nil && converted != nil {
		err = r.value(object{json: converted, fromYAML: true})
	}
	if err != nil {
		return r.refuse(start+max(0, len(firstLines(piece, line-1))-len(head)), err)
	}
	return nil
}

// toJSON converts YAML as kubectl does. line is the one at fault, or else the first that has content.
func toJSON(text []byte) (converted []byte, line int, err error) {
	root, err := parse(bytes.NewReader(text))
	if err != nil && startsAsProse.Match(text) {
		return nil, 1, errNotObjects
	} else if err != nil {
		line, problem := problemOf(err)
		return nil, lineAtFault(text, line), fmt.Errorf("it is not valid YAML (%s)", problem)
	}
	if root == nil {
		return nil, 0, nil
	}
	if budget := maxGrowth * len(text); !fits(root, &budget, 0) {
		return nil, root.Line, errAliases
	}
	if converted, err = yaml.YAMLToJSONStrict(text); err != nil {
		line, problem := problemOf(err)
		return nil, line, errors.New(repeatedKey.ReplaceAllString(problem, "it has the $1 twice; keep one, or put a line of --- between objects"))
	}
	return converted, root.Line, nil
}

// parse returns nil for only comments. It refuses text after the value, which a conversion would drop.
func parse(text io.Reader) (*yamlnode.Node, error) {
	var document yamlnode.Node
	decoder := yamlnode.NewDecoder(text)
	err := decoder.Decode(&document)
	if err == nil {
		err = cmp.Or(decoder.Decode(new(yamlnode.Node)), errors.New("it has more than one value"))
	}
	if !errors.Is(err, io.EOF) {
		return nil, err
	} else if len(document.Content) == 0 || document.Content[0].Tag == "!!null" {
		return nil, nil
	}
	return document.Content[0], nil
}

// fits spends the budget on a node with its aliases written out. The library only counts nodes, so it
// would let one long string be repeated without end.
func fits(node *yamlnode.Node, budget *int, depth int) bool {
	// An alias within its own anchor has no bottom.
	const maxDepth = 1000
	if *budget -= len(node.Value) + 1; *budget < 0 || depth > maxDepth {
		return false
	}
	if node.Alias != nil {
		return fits(node.Alias, budget, depth+1)
	}
	return !slices.ContainsFunc(node.Content, func(child *yamlnode.Node) bool { return !fits(child, budget, depth+1) })
}

// lineAtFault is the one after the last with which the text is sound. The line that the parser names
// is often where a block began, so this goes back from where it stopped reading.
func lineAtFault(text []byte, named int) int {
	unread := bytes.NewReader(text)
	_, _ = parse(iotest.OneByteReader(unread)) // It fails as it did before.
	stopped := bytes.Count(text[:len(text)-unread.Len()], []byte("\n")) + 1
	for line, budget := stopped, 4*maxYAML; line > 0 && budget > 0; line-- {
		before := firstLines(text, line-1)
		if root, err := parse(bytes.NewReader(before)); err == nil && (root == nil || holdsObjects(root)) {
			return line
		}
		budget -= len(before)
	}
	return named
}

func holdsObjects(node *yamlnode.Node) bool {
	return node.Kind == yamlnode.MappingNode || slices.ContainsFunc(node.Content, holdsObjects)
}

func firstLines(text []byte, n int) []byte {
	rest := text
	for range n {
		_, rest, _ = bytes.Cut(rest, []byte("\n"))
	}
	return text[:len(text)-len(rest)]
}

// problemOf parts a parser's error from its line, which is 1 if it names none.
func problemOf(err error) (line int, problem string) {
	found := parserError.FindStringSubmatch(err.Error())
	if found == nil {
		return 1, strings.TrimPrefix(err.Error(), "yaml: ")
	}
	line, _ = strconv.Atoi(found[1]) // It is all digits.
	return line, found[2]
}
