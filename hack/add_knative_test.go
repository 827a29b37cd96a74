//go:build linux

package hack

import (
	"archive/zip"
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

var knativePrograms = []string{"activator", "autoscaler", "autoscaler-hpa", "controller", "webhook"}

// servingProxy lays out a module proxy that has only knative.dev/serving. The programs of v0.51.0
// import a module that it lacks.
func servingProxy(t *testing.T) fstest.MapFS {
	t.Helper()
	const folder, goMod = "knative.dev/serving/@v/", "module knative.dev/serving\n"
	site := fstest.MapFS{folder + "list": {}}
	for version, imports := range map[string]string{"v0.50.0": "", "v0.50.2": "", "v0.50.10": "", "v0.51.0": `import _ "example.com/missing"`} {
		root := "knative.dev/serving@" + version
		files := fstest.MapFS{root + "/go.mod": {Data: []byte(goMod)}}
		for _, program := range knativePrograms {
			files[root+"/cmd/"+program+"/main.go"] = &fstest.MapFile{Data: []byte("package main\n" + imports + "\nfunc main() {}\n")}
		}
		var packed bytes.Buffer
		archive := zip.NewWriter(&packed)
		for name, file := range files {
			w, err := archive.Create(name)
			if err == nil {
				_, err = w.Write(file.Data)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		if err := archive.Close(); err != nil {
			t.Fatal(err)
		}
		site[folder+"list"].Data = append(site[folder+"list"].Data, version+"\n"...)
		site[folder+version+".info"] = &fstest.MapFile{Data: []byte(`{"Version":"` + version + `"}`)}
		site[folder+version+".mod"] = &fstest.MapFile{Data: []byte(goMod)}
		site[folder+version+".zip"] = &fstest.MapFile{Data: packed.Bytes()}
	}
	return site
}

// checkout is a copy of the script with the release 1.21, and a local server as its only module proxy.
type checkout struct {
	root, temp string
	env        []string
}

func newCheckout(t *testing.T) checkout {
	t.Helper()
	server := httptest.NewServer(http.FileServerFS(servingProxy(t)))
	t.Cleanup(server.Close)
	c := checkout{root: t.TempDir(), temp: t.TempDir()}
	c.env = []string{
		"PATH=" + os.Getenv("PATH"), "GOPATH=" + t.TempDir(), "GOCACHE=" + t.TempDir(), "TMPDIR=" + c.temp,
		"GOPROXY=" + server.URL, "GOSUMDB=off", "GOTOOLCHAIN=local", "GOFLAGS=-modcacherw",
	}
	script, err := os.ReadFile("add-knative.sh")
	if err := errors.Join(err, os.CopyFS(c.root, fstest.MapFS{
		"go.mod":                   {Data: []byte("module guard\n\ngo 1.25.0\n")},
		"hack/add-knative.sh":      {Data: script, Mode: 0o755},
		"hack/knative/1.21/go.mod": {},
	})); err != nil {
		t.Fatal(err)
	}
	return c
}

func (c checkout) run(t *testing.T, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env = c.root, c.env
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestAddKnativePinsTheNewestPatchWithAllItsPrograms(t *testing.T) {
	c := newCheckout(t)
	if output, err := c.run(t, "hack/add-knative.sh", "1.23"); err != nil || !strings.Contains(output, "make test-e2e KNATIVE=1.23") {
		t.Fatalf("%v\n%s", err, output)
	}
	// The rig builds the same pattern, and it fails without a complete go.sum.
	got, err := c.run(t, "go", "list", "-C", "hack/knative/1.23", "-f", "{{.ImportPath}}@{{.Module.Version}}", "tool")
	for _, program := range knativePrograms {
		if want := "knative.dev/serving/cmd/" + program + "@v0.50.10\n"; err != nil || !strings.Contains(got, want) {
			t.Errorf("The tools lack %s: %v\n%s", program, err, got)
		}
	}
}

func TestAddKnativeThatFailsSaysWhyAndLeavesNothing(t *testing.T) {
	c := newCheckout(t)
	for release, want := range map[string]string{
		"1.30":   "could not fetch Knative 1.30 (knative.dev/serving@v0.57), so nothing was added",
		"1.24":   "could not fetch Knative 1.24",
		"1.21":   "hack/knative/1.21 exists",
		"1.18":   "needs Knative 1.19 or later",
		"1.23.0": "no v and no patch",
		"v1.23":  "no v and no patch",
		"":       "is not a Knative release",
	} {
		if output, err := c.run(t, "hack/add-knative.sh", release); err == nil || !strings.Contains(output, want) {
			t.Errorf("%q gives %v and %q, want a failure that says %q", release, err, output, want)
		}
		releases, _ := filepath.Glob(filepath.Join(c.root, "hack/knative/*"))
		scratch, _ := filepath.Glob(filepath.Join(c.temp, "*"))
		if len(releases) != 1 || len(scratch) > 0 {
			t.Errorf("%q leaves %v and %v", release, releases, scratch)
		}
	}
}
