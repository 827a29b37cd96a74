//go:build e2e

package e2e

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/apis"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func TestKoApplyInstallsAGuardThatStopsAStorm(t *testing.T) {
	s := cluster.Serial(t)
	repository, koEnv := startRegistry(t)

	// With nothing installed, only what ko applies can give the guard its rights.
	s.Guard(0).Stop()
	t.Cleanup(func() { s.Kubectl("apply", "--namespace", rig.SystemNamespace, "-f", "config") })
	s.Kubectl("delete", "--namespace", rig.SystemNamespace, "-f", "config")

	ko := s.Command(t.Context(), "ko", "apply", "--sbom=none", "-f", "config/")
	ko.Env = slices.Concat(ko.Env, koEnv, []string{"VERSION=v0.0.0-test", "GOPROXY=off"})
	if out, err := ko.CombinedOutput(); err != nil {
		t.Fatalf("ko apply: %v\n%s", err, out)
	}

	deployment, err := s.Kube.AppsV1().Deployments(rig.SystemNamespace).Get(t.Context(), guard.Component, metav1.GetOptions{})
	s.Must(err)
	image := deployment.Spec.Template.Spec.Containers[0].Image
	if !strings.HasPrefix(image, repository+"/") || !strings.Contains(image, "@sha256:") {
		t.Fatalf("The Deployment's image is %s, want a digest in %s", image, repository)
	}
	// The image has the user of its base, and the pod refuses to run if that is root.
	if !regexp.MustCompile(`(?m)^defaultBaseImage: \S+:nonroot$`).MatchString(checkoutFile(t, ".ko.yaml")) {
		t.Error("The base image in .ko.yaml is not a nonroot one")
	}
	if pod := deployment.Spec.Template.Spec.SecurityContext; !ptr.Deref(pod.RunAsNonRoot, false) || pod.RunAsUser != nil || pod.RunAsGroup != nil {
		t.Errorf("The pod may run as root, or fixes a user, which OpenShift refuses: %v", pod)
	}

	s.Guard(0).UseBinary(unpackImage(t, image, "v0.0.0-test").binary)
	s.Guard(0).Restart()
	s.WaitWebhook()
	s.Play(rig.EvictOverLimit(), rig.OutOfCPU())
	rev := s.Service("model").Deploy(rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"), rig.Setting("max-retries", "0"))
	rev.WaitCondition(apis.ConditionReady, corev1.ConditionFalse, "EphemeralStorageExceeded")
	rev.StaysAtZero(2 * time.Second)
}

func TestOlderKoBuildsTheImage(t *testing.T) {
	t.Parallel()
	_, koEnv := startRegistry(t)
	unpackImage(t, koBuild(t, "ko-0.18", "./cmd/controller", koEnv), "v0.0.0-test")
}

// The program is a small one: compiling the controller for a second platform takes minutes.
func TestKoBuildsForAmd64AndArm64(t *testing.T) {
	t.Parallel()
	repository, koEnv := startRegistry(t)
	var base v1.ImageIndex = empty.Index
	for _, arch := range []string{"amd64", "arm64", "s390x"} {
		platform := v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}
		base = mutate.AppendManifests(base, mutate.IndexAddendum{Add: emptyImage(t, arch), Descriptor: platform})
	}
	must(t, remote.WriteIndex(reference(t, repository+"/base"), base))

	index, err := remote.Index(reference(t, koBuild(t, "ko", "./test/cluster/overrun", koEnv)))
	must(t, err)
	manifest, err := index.IndexManifest()
	must(t, err)
	var built []string
	for _, image := range manifest.Manifests {
		built = append(built, image.Platform.Architecture)
	}
	if !slices.Equal(built, []string{"amd64", "arm64"}) {
		t.Errorf("The image is for %v", built)
	}
}

func koBuild(t *testing.T, tool, program string, koEnv []string) (image string) {
	t.Helper()
	ko := cluster.Command(t.Context(), tool, "build", "--sbom=none", program)
	ko.Env = slices.Concat(ko.Env, koEnv, []string{"VERSION=v0.0.0-test", "GOPROXY=off"})
	return strings.TrimSpace(outputOf(t, ko))
}

func reference(t *testing.T, image string) name.Reference {
	t.Helper()
	parsed, err := name.ParseReference(image)
	must(t, err)
	return parsed
}

// startRegistry serves a registry on loopback, and returns the environment that makes ko use no other.
func startRegistry(t *testing.T) (repository string, koEnv []string) {
	t.Helper()
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	repository = server.Listener.Addr().String()
	must(t, remote.Write(reference(t, repository+"/base"), emptyImage(t, runtime.GOARCH)))
	return repository, []string{
		"KO_DOCKER_REPO=" + repository,
		"KO_DEFAULTBASEIMAGE=" + repository + "/base",
		"DOCKER_CONFIG=" + t.TempDir(),
	}
}

func emptyImage(t *testing.T, arch string) v1.Image {
	t.Helper()
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"}})
	must(t, err)
	return image
}

type unpackedImage struct {
	// binary is a copy of the program that the image runs as user.
	binary, user string
}

// unpackImage pulls the controller's image, and checks its version and its licence notices.
func unpackImage(t *testing.T, imageName, version string) unpackedImage {
	t.Helper()
	image, err := remote.Image(reference(t, imageName))
	if err != nil {
		t.Fatal(err)
	}
	config, err := image.ConfigFile()
	if err != nil {
		t.Fatal(err)
	}
	files := imageFiles(t, image)

	notices := []string{"LICENSE"}
	if err := fs.WalkDir(os.DirFS(cluster.Root), "third_party", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			notices = append(notices, path)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	if !slices.Contains(notices, "third_party/licenses/knative.dev/serving/pkg/LICENSE") {
		t.Errorf("third_party lacks Serving's licence: it has %v", notices)
	}
	for _, notice := range notices {
		if string(files["/var/run/ko/"+notice]) != checkoutFile(t, notice) {
			t.Errorf("The image lacks the checkout's %s: run make licenses", notice)
		}
	}

	binary := filepath.Join(t.TempDir(), guard.Component)
	if err := os.WriteFile(binary, files[config.Config.Entrypoint[0]], 0o700); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.CommandContext(t.Context(), binary, "-version").Output(); err != nil || !strings.Contains(string(out), version) {
		t.Errorf("-version = %q, %v; want %s", out, err, version)
	}
	return unpackedImage{binary, config.Config.User}
}

func imageFiles(t *testing.T, image v1.Image) map[string][]byte {
	t.Helper()
	layers := mutate.Extract(image)
	defer layers.Close()
	files := map[string][]byte{}
	for archive := tar.NewReader(layers); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		} else if err != nil {
			t.Fatal(err)
		}
		if files[path.Clean("/"+header.Name)], err = io.ReadAll(archive); err != nil {
			t.Fatal(err)
		}
	}
}
