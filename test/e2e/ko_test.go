//go:build e2e

package e2e

import (
	"archive/tar"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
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
	"knative.dev/pkg/apis"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func TestKoApplyInstallsAGuardThatStopsAStorm(t *testing.T) {
	s := cluster.Serial(t)
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	repository := server.Listener.Addr().String()

	// With nothing installed, only what ko applies can give the guard its rights.
	s.Guard(0).Stop()
	t.Cleanup(func() { s.Kubectl("apply", "--namespace", rig.SystemNamespace, "-f", "config") })
	s.Kubectl("delete", "--namespace", rig.SystemNamespace, "-f", "config")

	ko := s.Command(t.Context(), "ko", "apply", "--sbom=none", "-f", "config/")
	ko.Env = append(ko.Env,
		"KO_DOCKER_REPO="+repository,
		"KO_DEFAULTBASEIMAGE="+pushEmptyBaseImage(t, repository),
		"DOCKER_CONFIG="+t.TempDir(),
		"VERSION=v0.0.0-test",
		"GOPROXY=off",
	)
	if out, err := ko.CombinedOutput(); err != nil {
		t.Fatalf("ko apply: %v\n%s", err, out)
	}

	deployment, err := s.Kube.AppsV1().Deployments(rig.SystemNamespace).Get(t.Context(), guard.Component, metav1.GetOptions{})
	s.Must(err)
	image := deployment.Spec.Template.Spec.Containers[0].Image
	if !strings.HasPrefix(image, repository+"/") || !strings.Contains(image, "@sha256:") {
		t.Fatalf("The Deployment's image is %s, want a digest in %s", image, repository)
	}
	binary := extractEntrypoint(t, image)
	if out, err := exec.CommandContext(t.Context(), binary, "-version").Output(); err != nil || !strings.Contains(string(out), "v0.0.0-test") {
		t.Errorf("-version = %q, %v; want the value of VERSION", out, err)
	}

	s.Guard(0).UseBinary(binary)
	s.Guard(0).Restart()
	s.Play(rig.OutOfCPU())
	rev := s.Service("app").Deploy(rig.MinScale(1), rig.Setting("max-retries", "0"))
	rev.WaitCondition(apis.ConditionReady, corev1.ConditionFalse, "OutOfCPU")
	rev.StaysAtZero(2 * time.Second)
}

func pushEmptyBaseImage(t *testing.T, repository string) string {
	t.Helper()
	reference, err := name.ParseReference(repository + "/base")
	if err != nil {
		t.Fatal(err)
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}})
	if err != nil {
		t.Fatal(err)
	}
	if err := remote.Write(reference, image); err != nil {
		t.Fatal(err)
	}
	return reference.Name()
}

// extractEntrypoint pulls an image, and returns a copy of the program that it would run.
func extractEntrypoint(t *testing.T, imageName string) string {
	t.Helper()
	reference, err := name.ParseReference(imageName)
	if err != nil {
		t.Fatal(err)
	}
	image, err := remote.Image(reference)
	if err != nil {
		t.Fatal(err)
	}
	config, err := image.ConfigFile()
	if err != nil {
		t.Fatal(err)
	}
	entrypoint := config.Config.Entrypoint[0]

	files := mutate.Extract(image)
	defer files.Close()
	for archive := tar.NewReader(files); ; {
		header, err := archive.Next()
		if err != nil {
			t.Fatalf("Looking for %s in the image: %v", entrypoint, err)
		}
		if path.Clean("/"+header.Name) != entrypoint {
			continue
		}
		content, err := io.ReadAll(archive)
		if err != nil {
			t.Fatal(err)
		}
		binary := filepath.Join(t.TempDir(), path.Base(entrypoint))
		if err := os.WriteFile(binary, content, header.FileInfo().Mode().Perm()); err != nil {
			t.Fatal(err)
		}
		return binary
	}
}
