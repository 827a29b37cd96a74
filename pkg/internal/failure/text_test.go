package failure

import (
	"fmt"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
)

func checkLine(t *testing.T, line string, limit int) {
	t.Helper()
	if len(line) > limit || !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
		t.Errorf("%q is not a printable line of at most %d bytes", line, limit)
	}
}

func TestPrintable(t *testing.T) {
	tests := []struct {
		text  string
		limit int
		want  string
	}{
		{"größe 日本", 20, "größe 日本"},
		{" a\r\n\tb\u2028c ", 20, "a b c"},
		{"\x1b[31mred\u009b\x00\x7f", 20, "?[31mred???"},
		{"a\u202eb\u2066c\u200b", 20, "a?b?c?"},
		{"a\xffb", 20, "a?b"},
		{"exactly  \n", 7, "exactly"},
		{"one too many", 11, "one too..."},
		{"日本語です", 8, "日..."},
		{"abcdef", 2, "ab"},
		{"abc", -1, ""},
	}
	for _, test := range tests {
		if got := Printable(test.text, test.limit); got != test.want {
			t.Errorf("Printable(%q, %d) = %q, want %q", test.text, test.limit, got, test.want)
		}
	}
}

func FuzzPrintable(f *testing.F) {
	f.Add("a \x1b]0;x\a 日本\xff", uint8(9))
	f.Fuzz(func(t *testing.T, text string, limit uint8) {
		line := Printable(text, int(limit))
		checkLine(t, line, int(limit))
		if again := Printable(line, int(limit)); again != line {
			t.Errorf("a second pass made %q of %q", again, line)
		}
	})
}

func TestDetailKeepsWhatIsWrong(t *testing.T) {
	padding := strings.Repeat("é layer upon layer: ", 40)
	var pools string
	for i := range 12 {
		pools += fmt.Sprintf("1 node(s) had untolerated taint {example.com/pool: team-%d}, ", i)
	}
	const both = `containers "user-container", "queue-proxy"`
	restricted := `violates PodSecurity "restricted:latest": allowPrivilegeEscalation != false (` + both + ` must set securityContext.allowPrivilegeEscalation=false), ` +
		`unrestricted capabilities (container "user-container" must set securityContext.capabilities.drop=["ALL"]), ` +
		`runAsNonRoot != true (pod or container "user-container" must set securityContext.runAsNonRoot=true), ` +
		`seccompProfile (pod or ` + both + ` must set securityContext.seccompProfile.type to "RuntimeDefault" or "Localhost")`
	withVolume := func(p *corev1.Pod) {
		p.Spec.Volumes = []corev1.Volume{{Name: "model", VolumeSource: corev1.VolumeSource{Image: &corev1.ImageVolumeSource{Reference: "example.com/shop:v2-model"}}}}
	}
	pullWithVolume := func(image string) Failure {
		return first(withVolume, container(app, 0, waiting("ErrImagePull", `failed to pull and unpack image "`+image+`": not found`), none))
	}
	tests := []struct {
		name string
		got  Failure
		want string
	}{
		{"the end of a rejection", first(failed("UnexpectedAdmissionError", "Allocate failed due to "+padding+"the GPU is lost")), "the GPU is lost"},
		{"the end of a pull", pullOf(padding + "the blob is odd"), "the blob is odd"},
		{"the end of a start", startOf(padding + "the shim is odd"), "the shim is odd"},
		{"the end of a sandbox's error", sandboxOf(padding + "the bridge is down"), "the bridge is down"},
		{"the end of a policy's answer", refusalOf(padding + "the label team is required"), "the label team is required"},
		{"a shortage after many taints", tallyOf(pools + "3 Insufficient memory"), "available: 3 Insufficient memory, 1 taint {example.com/pool: team-0}"},
		{"every rule of Pod Security", refusalOf(restricted), `capabilities ("user-container"), runAsNonRoot != true ("user-container"), seccompProfile ("user-container", "queue-proxy")`},
		{"a volume's name", mountOf("pvc-406a0588-4031-45cc-9733-c40c02d078e8 is gone"), "c40c02d078e8 is gone"},
		{"an image volume's image", pullWithVolume("example.com/shop:v2-model"), "image volume model, example.com/shop:v2-model, not found"},
		{"the container's image beside it", pullWithVolume("example.com/shop:v2"), "example.com/shop:v2, not found"},
	}
	for _, test := range tests {
		checkLine(t, test.got.Tally().Detail, MaxDetail)
		if !strings.Contains(test.got.Tally().Detail, test.want) || strings.Contains(test.got.Tally().Detail, "?") {
			t.Errorf("%s: Detail = %q, want %q in it", test.name, test.got.Tally().Detail, test.want)
		}
	}
	if got := Hint(told(pullWithVolume("example.com/shop:v2-model")), shop); !strings.Contains(got, "reference of image volume model") {
		t.Errorf("Hint() = %q", got)
	}
}

func TestDetailLeavesOutWhatChangesOrIsSecret(t *testing.T) {
	for _, f := range []Failure{
		pullOf(`Get "https://blobs.example.com/a?signature=hunter2": EOF`),
		pullOf("read tcp 192.0.2.7:54321->192.0.2.1:443: connection reset by peer"),
		startOf(`invalid environment variable "PASSWORD=hunter2"`),
		waitOf(app, "CreateContainerError", "failed to create containerd container: mount callback failed on /tmpmounts/containerd-mount54321: no users found"),
		pullOf("write /var/lib/containerd/snapshots/54321/fs/a: no space left on device"),
		sandboxOf("container 54321" + strings.Repeat("a", 59) + " is gone"),
	} {
		if containsAny(f.Tally().Detail, "hunter2", "54321") {
			t.Errorf("Detail = %q", f.Tally().Detail)
		}
	}
}

func TestAnImagesNameIsNoEvidence(t *testing.T) {
	const image = "example.com/forbidden-words:v1"
	f := first(func(p *corev1.Pod) { p.Spec.Containers[0].Image = image },
		container(app, 0, waiting("ErrImagePull", "reading manifest v1 in example.com/forbidden-words: manifest unknown"), none))
	if f.Variant != "NotFound" {
		t.Errorf("Variant = %q", f.Variant)
	}
}
