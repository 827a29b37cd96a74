package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestHelpUsesTheNameThatThePluginRunsUnder(t *testing.T) {
	for program, name := range map[string]string{"/bin/kn-revision-guard": knName, "kubectl-revision-guard.EXE": kubectlName} {
		for _, command := range []string{"", "status", "why", "history", "wait", "release", "nodes", "explain", "config", "config check", "version"} {
			args := append(append([]string{program}, strings.Fields(command)...), "--help")
			execute(t, &env{}, "", args...).ok("Examples:", strings.TrimSpace("Usage: "+name+" "+command), "!jsonpath={")
		}
	}
}

func TestVersion(t *testing.T) {
	offline(t, "", "version").ok("kn-revision-guard v1.2.3")
	if linked, unlinked := versionOr("v2"), versionOr(""); linked != "v2" || unlinked == "" {
		t.Errorf("Got %q from the linker and %q without", linked, unlinked)
	}
}

func TestKubectlGetsCompletions(t *testing.T) {
	w := newWorld(t)
	w.revision("app-1")
	w.revision("app-2")
	w.revision("other-1")
	const completer = "kubectl_complete-revision-guard"
	w.runAs(completer, "why", "a").ok("app app-1 app-2 :4")
	if got := w.runAs(completer, "release", "app-1", "a").ok().stdout; got != "app-2\n:4\n" {
		t.Errorf("Got %q, want only the revision that is not named yet", got)
	}
	w.runAs(completer, "status", "-o", "").ok("json yaml", "jsonpath=", ":4")
}

// against runs a command with real clients, on a server of the test's own.
func against(t testing.TB, server string, args ...string) result {
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	text := fmt.Sprintf("{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", server)
	if err := os.WriteFile(kubeconfig, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	p := &env{}
	p.connect = p.dial
	return execute(t, p, "", append([]string{"kn-revision-guard", "--kubeconfig", kubeconfig}, args...)...)
}

func TestATroubledClusterGetsOneLine(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"has no Knative Serving":           http.NotFound,
		"does not accept your credentials": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) },
		"did not answer in time":           func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"first ?[2J second":                func(w http.ResponseWriter, _ *http.Request) { failWith(w, `first \u001b[2J\nsecond`) },
		"cannot reach the cluster at 127":  nil,
	} {
		server := httptest.NewServer(handler)
		if handler == nil {
			server.Close()
		}
		timeout := "1m"
		if strings.Contains(want, "in time") {
			timeout = "50ms"
		}
		for _, args := range [][]string{{"status"}, {"why", "app"}, {"history"}, {"wait", "app"}, {"release", "app-1"}, {"nodes"}} {
			if r := against(t, server.URL, append(args, "--request-timeout", timeout)...).fails(want); strings.Count(r.stdout+r.stderr, "\n") != 1 {
				t.Errorf("%v: want one line, got:\n%s%s", args, r.stdout, r.stderr)
			}
		}
		server.Close()
	}
}

func failWith(w http.ResponseWriter, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusInternalServerError)
	fmt.Fprintf(w, `{"kind":"Status","apiVersion":"v1","status":"Failure","code":500,"message":"%s"}`, message)
}

func TestNoKubeconfigIsAnErrorBeforeAnyRequest(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	p := &env{}
	newRootCommand(p, []string{"kn-revision-guard"})
	*p.kube.KubeConfig = os.DevNull
	if _, err := p.dial(); err != errNoCluster { //nolint:errorlint // It is returned as it is.
		t.Errorf("Got %v", err)
	}
}

func TestTheLeaseIsJudgedByTheClustersClockAndListsArePaged(t *testing.T) {
	clusterTime := time.Now().Add(-time.Hour).UTC()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Date", clusterTime.Format(http.TimeFormat))
		w.Header().Set("Content-Type", "application/json")
		switch {
		case strings.Contains(r.URL.Path, "/leases/"):
			fmt.Fprintf(w, `{"spec":{"holderIdentity":"one","leaseDurationSeconds":60,"renewTime":%q}}`, clusterTime.Format("2006-01-02T15:04:05.000000Z"))
		case strings.HasSuffix(r.URL.Path, "/revisionhealths"):
			fmt.Fprint(w, `{"kind":"RevisionHealthList"}`)
		case !strings.HasSuffix(r.URL.Path, "/revisions"):
			fmt.Fprint(w, `{}`)
		case r.URL.Query().Get("continue") == "":
			fmt.Fprint(w, `{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadataList","metadata":{"continue":"more"},"items":[{"metadata":{"name":"a"}}]}`)
		default:
			fmt.Fprint(w, `{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadataList","items":[{"metadata":{"name":"b"}}]}`)
		}
	}))
	defer server.Close()
	against(t, server.URL, "status").ok("among 2 revisions", "!warning")
}
