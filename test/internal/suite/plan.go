// Package suite shares a package's tests out among several rigs, and joins what they print.
package suite

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"regexp"
	"slices"
	"strings"
)

// Plan cuts the tests that go test's -run and -skip pick into batches, each of which has a rig to
// itself. The first has all that can run side by side, and each serial test is one more. Taking a
// test for the wrong kind would cost only time, since go test still keeps it apart from the others.
func Plan(folder fs.FS, run, skip string) ([][]string, error) {
	if strings.Contains(run+skip, "/") {
		return nil, errors.New("only one rig can pick subtests: set RIGS=1")
	}
	picked, runErr := regexp.Compile(run)
	skipped, skipErr := regexp.Compile(skip)
	tests, mentions, readErr := readFunctions(folder)
	if err := errors.Join(runErr, skipErr, readErr); err != nil {
		return nil, err
	}

	batches := [][]string{nil}
	for _, test := range tests {
		switch {
		case !picked.MatchString(test) || skip != "" && skipped.MatchString(test):
		case mentions.reach(test, "Serial", map[string]bool{}):
			batches = append(batches, []string{test})
		default:
			batches[0] = append(batches[0], test)
		}
	}
	if batches = slices.DeleteFunc(batches, func(batch []string) bool { return len(batch) == 0 }); len(batches) == 0 {
		return nil, fmt.Errorf("no test matches %q", run)
	}
	return batches, nil
}

// mentions has the names that each function uses.
type mentions map[string][]string

func (m mentions) reach(from, to string, seen map[string]bool) bool {
	if seen[from] {
		return false
	}
	seen[from] = true
	return from == to || slices.ContainsFunc(m[from], func(name string) bool { return m.reach(name, to, seen) })
}

func readFunctions(folder fs.FS) (tests []string, used mentions, err error) {
	paths, err := fs.Glob(folder, "*_test.go")
	if err != nil {
		return nil, nil, err
	}
	used = mentions{}
	for _, path := range paths {
		source, err := fs.ReadFile(folder, path)
		if err != nil {
			return nil, nil, err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, source, parser.SkipObjectResolution)
		if err != nil {
			return nil, nil, err
		}
		for _, declaration := range file.Decls {
			function, ok := declaration.(*ast.FuncDecl)
			if !ok {
				continue
			}
			name := function.Name.Name
			if function.Recv == nil && strings.HasPrefix(name, "Test") && name != "TestMain" {
				tests = append(tests, name)
			}
			for node := range ast.Preorder(function) {
				if identifier, ok := node.(*ast.Ident); ok {
					used[name] = append(used[name], identifier.Name)
				}
			}
		}
	}
	return tests, used, nil
}
