package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// guardIn serves a cluster with no revisions, whose guard is in dry-run in that namespace.
func guardIn(t *testing.T, namespace string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case strings.HasSuffix(r.URL.Path, "/clusterrolebindings/"+guard.Component):
			fmt.Fprintf(w, `{"subjects":[{"kind":"ServiceAccount","name":"revision-guard","namespace":%q}]}`, namespace)
		case strings.HasSuffix(r.URL.Path, "/namespaces/"+namespace+"/configmaps/"+guard.ConfigName):
			fmt.Fprint(w, `{"data":{"mode":"dry-run"}}`)
		case strings.HasSuffix(r.URL.Path, "/pods"), strings.HasSuffix(r.URL.Path, "/nodes"):
			fmt.Fprint(w, `{}`)
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestTheGuardsNamespaceIsFoundUnlessItIsGiven(t *testing.T) {
	server := guardIn(t, "platform")
	against(t, server, "config", "check").ok("mode ConfigMap dry-run", "!warning")
	t.Setenv(namespaceVariable, "from-env")
	against(t, server, "config", "check").fails("in namespace from-env")
	against(t, server, "config", "check", "--knative-namespace", "from-flag").fails("in namespace from-flag")
}

func TestShutdownSucceedsWhereKnativeIsGone(t *testing.T) {
	against(t, guardIn(t, "platform"), "shutdown").ok("nothing to release")
}

func TestKnsGlobalFlagsAreAccepted(t *testing.T) {
	offline(t, "", "version", "--log-http", "--config", "kn.yaml").ok("v1.2.3")
	against(t, guardIn(t, system), "config", "check", "--log-http", "--token", "secret").
		ok("http: GET /api/v1/namespaces/knative-serving/configmaps/config-revision-guard?timeout=15s 200 OK", "!secret")
}

func TestAGuessIsNeverShownAsTheSetting(t *testing.T) {
	for name, arrange := range map[string]func(*world){
		"the ConfigMap is missing":   func(*world) {},
		"the ConfigMap is forbidden": func(w *world) { w.forbid("get", "configmaps") },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			arrange(w)
			w.revision("app-1", annotated(guard.AnnotationPrefix+"mode", "enforce"), annotated(guard.AnnotationPrefix+"max-failures", "7"))
			w.revision("off-1", annotated(guard.AnnotationPrefix+"mode", "disabled"))
			w.run("why", "app").ok("value is unknown mode, max-restarts, ", "max-failures annotation 7", "!enforce")
			w.run("why", "app", "-o", "json").ok(`"key": "mode", "value": "unknown", "source": "assumed"`)
			w.run("why", "off").ok("mode annotation disabled")
		})
	}
}
