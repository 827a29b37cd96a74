package manifest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
)

func podYAML(name string) string {
	return `apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2026-03-02T09:00:00Z"
  name: ` + name + `
  resourceVersion: "7"
  uid: u
spec:
  containers:
  - name: app
status:
  message: 'Pod was rejected: no room'
  phase: Failed
  reason: OutOfcpu
  startTime: "2026-03-02T09:00:01Z"
`
}

func podJSON(name string) string {
	return `{"kind":"Pod","metadata":{"name":"` + name + `"},"status":{"phase":"Failed","reason":"OutOfcpu"}}`
}

func listYAML(indent string, items ...string) string {
	var list strings.Builder
	for _, item := range items {
		list.WriteString(indent + "- " + strings.ReplaceAll(strings.TrimSpace(item), "\n", "\n  "+indent) + "\n")
	}
	return "apiVersion: v1\nitems:\n" + list.String() + "kind: List\nmetadata:\n  resourceVersion: \"\"\n"
}

func utf16(order unicode.Endianness, text string) string {
	encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
	return encoded
}

func readNames(text string) (string, error) {
	var names []string
	err := ReadDump(strings.NewReader(text), Visitor{
		Pod:   func(p *corev1.Pod) { names = append(names, p.Name+":"+p.Status.Reason) },
		Event: func(*corev1.Event) {}, Workload: func(*Workload) {}, Other: func(string) {},
	})
	return strings.Join(names, " "), err
}

// twoPods are the forms in which pods a and b can come.
var twoPods = func() map[string]string {
	a, b, list := podJSON("a"), podJSON("b"), listYAML("", podYAML("a"), podYAML("b"))
	jsonList := `{"apiVersion":"v1","items":[` + a + ",\n" + b + `],"kind":"List"}`
	noKind := strings.NewReplacer(`"kind":"Pod",`, "")
	return map[string]string{
		"a YAML list":              list,
		"a JSON list":              jsonList,
		"YAML documents":           "---\n" + podYAML("a") + "---\n# nothing\n--- # next\n" + podYAML("b") + "---\n",
		"JSON documents":           a + "\n" + b + "\n",
		"JSON between separators":  a + "\n---\n" + b,
		"JSON and a comment":       a + b + "\n# the end\n",
		"JSON after a separator":   "---\n# a\n" + a + "\n# b\n" + b,
		"a Table of another API":   `{"apiVersion":"dynamodb.services.k8s.aws/v1alpha1","kind":"Table"}` + a + b,
		"a JSON array":             "[\n" + a + "," + b + "]",
		"an array of lists":        "[" + jsonList + "]",
		"a PodList":                `{"items":[` + noKind.Replace(a+","+b) + `],"kind":"PodList"}`,
		"watch events":             `{"type":"ADDED","object":` + a + `}{"type":"ADDED","object":` + b + `}`,
		"other kinds mixed in":     listYAML("", "kind: Service\nstatus: 3", podYAML("a"), "kind: Namespace\nstatus: {phase: Active}", podYAML("b")),
		"an edited Deployment":     `{"kind":"Deployment","metadata":{"creationTimestamp":"today"},"status":"..."}` + a + b,
		"excerpts":                 noKind.Replace(a + b),
		"flow style":               "{kind: Pod, metadata: {name: a}, status: {reason: OutOfcpu}}\n---\n" + podYAML("b"),
		"kubectl's KYAML":          "---\n{\n  kind: \"List\",\n  items: [" + a + ", " + b + "],\n}\n",
		"anchors":                  "kind: List\nitems:\n- {kind: Pod, metadata: {name: a}, status: &s {reason: OutOfcpu}}\n- {kind: Pod, metadata: {name: b}, status: *s}",
		"a BOM":                    "\ufeff" + jsonList,
		"CRLF":                     strings.ReplaceAll(podYAML("a")+"---\n"+podYAML("b"), "\n", "\r\n"),
		"CR":                       strings.ReplaceAll("---\n"+podYAML("a")+"--- # b\n"+podYAML("b"), "\n", "\r"),
		"no last newline":          strings.TrimSpace(list),
		"PowerShell's YAML":        utf16(unicode.LittleEndian, list),
		"PowerShell's JSON":        utf16(unicode.LittleEndian, jsonList),
		"big-endian UTF-16":        utf16(unicode.BigEndian, list),
		"no-break spaces":          strings.ReplaceAll(list, " ", "\u00a0"),
		"a kind in lower case":     strings.ReplaceAll(list, "kind: Pod", "kind: pod"),
		"a spec with secrets gone": strings.ReplaceAll(list, "- name: app", "- {name: app, env: REDACTED, resources: REDACTED}"),
		"a label without quotes":   strings.ReplaceAll(list, "uid: u", "labels: {version: 2}"),
	}
}()

func TestReadDumpTakesEveryForm(t *testing.T) {
	for name, text := range twoPods {
		if got, err := readNames(text); got != "a:OutOfcpu b:OutOfcpu" || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	for _, text := range []string{`{"apiVersion":"v1","items":[],"kind":"List"}`, "apiVersion: v1\nitems: null\nkind: List", "[]", "kind: Service"} {
		if got, err := readNames(text); got != "" || err != nil {
			t.Errorf("%s: got %q, %v; want no pods and no error", text, got, err)
		}
	}
}

var badInputs = map[string]string{
	"":                 "it is empty",
	"\ufeff \r\n":      "it is empty",
	"---\n# nothing\n": "it is empty",
	"Name:         a\nNamespace:    demo\nStatus:  Failed\n":                          `line 1, which begins "Name:         a"`,
	"Name: a\nNode: b\nAnnotations: example.com/key: value\n":                         `line 1, which begins "Name: a"`,
	"NAME   READY   STATUS\na   0/2   OutOfcpu\n":                                     `line 1, which begins "NAME   READY`,
	"```yaml\n" + podYAML("a") + "```\n":                                              "line 1, which begins \"```yaml",
	"\x1f\x8b\x08\x00\x00":                                                            "not text",
	"No resources found in demo namespace.\n":                                         "not the YAML or JSON of Kubernetes objects",
	`{"error":"none"}`:                                                                "has no kind",
	`{"items":[3]}`:                                                                   "not the YAML or JSON of Kubernetes objects",
	`{"kind":"Pod.","status":{}}`:                                                     `"Pod." is not a kind`,
	`{"kind":"Pod",}`:                                                                 "not valid JSON",
	podJSON("a") + "\n}":                                                              `line 2, which begins "}"`,
	`{"kind":"Pod","status":{"phase":3}}`:                                             "its phase cannot be a JSON number",
	`{"kind":"Pod","status":{"startTime":"today"}}`:                                   `the time "today"`,
	podYAML("a") + podYAML("b"):                                                       "put a line of --- between objects",
	podYAML("a") + "---\nkind: Pod\nspec:\n\tx: 1\n":                                  "line 19",
	strings.Repeat(`{"items":[`, 9) + strings.Repeat(`]}`, 9):                         "nests lists",
	"a: &a " + strings.Repeat("x", 9000) + "\nb: [" + strings.Repeat("*a,", 90) + "]": "aliases",
	`{"kind":"Table","apiVersion":"meta.k8s.io/v1","rows":[]}`:                        "it is a Table",
	podJSON("a") + "\n{\n\"kind\" 3}":                                                 "line 3, which begins",
	`{"kind":"Pod","spec":{"overhead":{"cpu":"1e-2000000000"}}}`:                      "is not a quantity",
	`{"kind":"Pod","spec":{"overhead":{"cpu":"<hidden>"}}}`:                           "quantities must match",
	" kind: Pod\nstatus: {phase: Failed}":                                             `line 2, which begins "status:`,
	"kind: Pod\nspec: {nodeName: 7}":                                                  "its spec.nodeName cannot be a JSON number",
	"a: &a [*a]":                                                                      "aliases",
}

func TestReadDumpNamesWhatIsWrong(t *testing.T) {
	for text, want := range badInputs {
		if _, err := readNames(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q: got %v, want an error with %q", text, err, want)
		}
	}
}

func TestARefusalQuotesTheLineAtFault(t *testing.T) {
	pod := podYAML("a")
	for text, want := range map[string]string{
		"$ sudo kubectl get pod a -o yaml\n" + pod:                    `line 1, which begins "$ sudo kubectl get pod a -o yaml"`,
		"\n# from the ticket\n[me@host ~]$ k get po\n" + podJSON("a"): `line 3, which begins "[me@host ~]$ k get po"`,
		"Here is my pod\n\n" + pod:                                    `line 1, which begins "Here is my pod"`,
		pod + "me@host:~$ \n":                                         `line 16, which begins "me@host:~$ "`,
		pod + "```\nThanks\n":                                         "line 16, which begins \"```\"",
		pod + "---\n$ kubectl get events\n" + pod:                     `line 17, which begins "$ kubectl get events"`,
		strings.Replace(pod, "spec:", "(snip)\n\n\nspec:", 1):         `line 8, which begins "(snip)"`,
		strings.Replace(pod, "  phase", " phase", 1):                  `line 13, which begins "phase: Failed"`,
		strings.Replace(pod, "  uid", "\tuid", 1):                     `line 7, which begins "\tuid: u"`,
		strings.Replace(pod, "uid: u", `uid: "u`, 1):                  `line 7, which begins "uid: \"u"`,
		pod + pod:                   `line 16, which begins "apiVersion: v1"`,
		podJSON("a") + "\n$ exit\n": `line 2, which begins "$ exit"`,
		strings.Repeat("\x1b", 99):  `begins "` + strings.Repeat(`\x1b`, maxQuote) + `"`,
	} {
		if _, err := readNames(text); err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, errCutOff) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestACutInAListIsNoticedWhereverItFalls(t *testing.T) {
	for name, whole := range map[string]struct{ text, lastNeeded string }{
		"a JSON list": {twoPods["a JSON list"], `"List"}`},
		"a YAML list": {twoPods["a YAML list"], "kind: List"},
	} {
		for end := 1; end < strings.Index(whole.text, whole.lastNeeded)+len(whole.lastNeeded); end++ {
			_, err := readNames(whole.text[:end])
			if err == nil || end > len("apiVersion: v1\nitems:\n-  apiVersion: v") && !strings.Contains(err.Error(), "cut off") {
				t.Errorf("%s that ends in %q: got %v", name, whole.text[max(0, end-30):end], err)
			}
		}
	}
}

func TestAYAMLPodThatIsCutBeforeItsPhaseIsRefused(t *testing.T) {
	whole := podYAML("a")
	for end := strings.Index(whole, "spec:"); end < strings.Index(whole, "\n  reason:"); end++ {
		if got, err := readNames(whole[:end]); err == nil {
			t.Errorf("A pod that ends in %q: got %q", whole[end-30:end], got)
		}
	}
}

func TestALongYAMLListIsReadItemByItem(t *testing.T) {
	padding := "note: |\n  - not an item\n\n  " + strings.Repeat("x", maxYAML/3) + "\n"
	for _, indent := range []string{"", "  "} {
		list := listYAML(indent, podYAML("a")+padding, podYAML("b")+padding, podYAML("c")+padding)
		if got, err := readNames(list); got != "a:OutOfcpu b:OutOfcpu c:OutOfcpu" || err != nil {
			t.Errorf("Indented by %q: got %q, %v", indent, got, err)
		}
		if _, err := readNames(list[:len(list)-100]); !errors.Is(err, errCutOff) {
			t.Errorf("Cut off: got %v", err)
		}
		before, _, _ := strings.Cut(list, "name: c")
		want := fmt.Sprintf("line %d,", strings.Count(before, "\n")+1)
		if _, err := readNames(strings.Replace(list, "name: c", "name: c: d", 1)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Broken: got %v, want %s", err, want)
		}
	}
	if _, err := readNames(podYAML("a") + "note: " + strings.Repeat("x", maxYAML)); !errors.Is(err, errLargeYAML) {
		t.Errorf("One huge object: got %v", err)
	}
}

type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return len(p), nil
}

func TestInputPastTheLimitIsRefused(t *testing.T) {
	const limit = 3 << 20
	var pipe endless
	if _, err := readText(&pipe, limit); !errors.Is(err, errTooLarge) || pipe.read > limit+1 {
		t.Errorf("An endless pipe: got %v after %d bytes", err, pipe.read)
	}
	if full, err := readText(strings.NewReader(strings.Repeat("x", limit)), limit); err != nil || len(full) != limit {
		t.Errorf("A pipe at the limit: got %d bytes, %v", len(full), err)
	}

	r := reader{text: []byte("[{},{},{}]"), objects: maxObjects - 3, visit: func(object) error { return nil }}
	if err := r.read(); !errors.Is(err, errTooMany) {
		t.Errorf("Too many objects: got %v", err)
	}

	file, err := os.Create(filepath.Join(t.TempDir(), "sparse"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if err := file.Truncate(maxInput + 1); err != nil {
		t.Fatal(err)
	}
	err = ReadDump(file, Visitor{})
	if offset, _ := file.Seek(0, io.SeekCurrent); !errors.Is(err, errTooLarge) || offset != 0 {
		t.Errorf("A large file: got %v after %d bytes", err, offset)
	}
}

func TestEventsOfBothAPIsAreRead(t *testing.T) {
	var got []string
	err := ReadDump(strings.NewReader(`
		{"kind":"Event","involvedObject":{"name":"a"},"reason":"Killing","message":"m","count":2}
		{"kind":"Event","regarding":{"name":"b"},"reason":"Killing","note":"n","deprecatedCount":3}`), Visitor{Event: func(e *corev1.Event) {
		got = append(got, fmt.Sprint(e.InvolvedObject.Name, e.Reason, e.Message, e.Count))
	}})
	if diff := cmp.Diff([]string{"aKillingm2", "bKillingn3"}, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

func FuzzReadDump(f *testing.F) {
	for _, text := range twoPods {
		f.Add(text)
	}
	for text := range badInputs {
		f.Add(text[:min(len(text), 1000)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := readNames(text); err != nil && err.Error() == "" {
			t.Error("An error names no cause")
		}
	})
}
