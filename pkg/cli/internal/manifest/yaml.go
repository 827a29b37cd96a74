package manifest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"

	yamlnode "go.yaml.in/yaml/v3"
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

	lineNumber  = regexp.MustCompile(`\bline (\d+): (.*)`)
	firstBullet = regexp.MustCompile(`(?m)^items:[ \t]*(\n *-)\s`)
	repeatedKey = regexp.MustCompile(`^key ("(?:[^"\\]|\\.)*") already set`)
)

// yamlToJSON converts a document that begins at the given line. A list that is too long for one
// piece is converted as a row of lists of one item each.
func yamlToJSON(document []byte, line int) ([]byte, error) {
	if len(document) <= maxYAML {
		return pieceToJSON(document, line)
	}
	found := firstBullet.FindSubmatchIndex(document)
	if found == nil {
		return nil, errLargeYAML
	}
	bullet := document[found[2]:found[3]]
	var list envelope
	var items [][]byte
	start := document[:found[3]]
	for item := range bytes.SplitSeq(document[found[3]:], bullet) {
		piece := slices.Concat(start, item, []byte("\n"))
		converted, err := pieceToJSON(piece, line)
		if err != nil {
			return nil, err
		}
		if list.Items = nil; json.Unmarshal(converted, &list) != nil || !bytes.HasPrefix(list.Items, []byte("[")) {
			return nil, errNotObjects
		}
		if items = append(items, list.Items[1:len(list.Items)-1]); len(items) > maxObjects {
			return nil, errTooMany
		}
		start, line = slices.Concat([]byte("items:"), bullet), line+lines(piece)-1
	}
	list.Items = slices.Concat([]byte("["), bytes.Join(items, []byte(",")), []byte("]"))
	return json.Marshal(list)
}

// pieceToJSON converts YAML as kubectl does.
func pieceToJSON(text []byte, line int) ([]byte, error) {
	if len(text) > maxYAML {
		return nil, errLargeYAML
	}
	convert := yaml.YAMLToJSONStrict
	if bytes.ContainsRune(text, '&') && bytes.ContainsRune(text, '*') {
		var root yamlnode.Node
		if err := yamlnode.Unmarshal(text, &root); err != nil {
			return nil, yamlError(err, text, line)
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
		return nil, yamlError(err, text, line)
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

// yamlError finds the line at fault. The parser names the one where it noticed, which can be a little
// later or one too early, so this looks near it for the first with which the text fails in that way.
func yamlError(err error, text []byte, firstLine int) error {
	const lookBack = 8
	noticed, problem := yamlProblem(err)
	var ends []int
	for line := range bytes.Lines(text) {
		ends = append(ends, len(line))
		if n := len(ends) - 1; n > 0 {
			ends[n] += ends[n-1]
		}
	}
	near := ends[max(0, min(noticed, len(ends))-lookBack):min(noticed+1, len(ends))]
	i := sort.Search(len(near)-1, func(i int) bool {
		// A node does not write its aliases out, but neither does it notice a repeated key.
		_, same := yamlProblem(yamlnode.Unmarshal(text[:near[i]], new(yamlnode.Node)))
		return same == problem
	})
	if repeat := repeatedKey.FindStringSubmatch(problem); repeat != nil {
		err = fmt.Errorf("it has the key %s twice; keep one, or put a line of --- between objects", repeat[1])
		return faultAt(text, ends[min(max(1, noticed), len(ends))-1]-1, firstLine, err)
	}
	return faultAt(text, near[i]-1, firstLine, fmt.Errorf("it is not valid YAML (%s)", problem))
}

// yamlProblem parts a parser's error from its line, which is 0 if it names none.
func yamlProblem(err error) (line int, problem string) {
	if err == nil {
		return 0, ""
	}
	m := lineNumber.FindStringSubmatch(err.Error())
	if m == nil {
		return 0, strings.TrimPrefix(err.Error(), "yaml: ")
	}
	line, _ = strconv.Atoi(m[1])
	return line, m[2]
}
