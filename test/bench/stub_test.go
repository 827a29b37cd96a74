package main

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

func TestTheStubPagesItsCopiesAndLeavesTheLastPageToTheAPIServer(t *testing.T) {
	whole := encoding{kind: corev1.SchemeGroupVersion.WithKind("Pod")}
	if err := whole.add(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespaceMark, Name: serviceMark + "-" + podMark}}); err != nil {
		t.Fatal(err)
	}
	for _, protobuf := range []bool{true, false} {
		if whole.protobuf = protobuf; !protobuf {
			whole.stencils = []stencil{newStencil([]byte(`{"metadata":{"namespace":"` + namespaceMark + `","name":"` + serviceMark + "-" + podMark + `"}}`))}
		}
		st := &stub{pods: 1500, lists: map[string]stubList{"/api/v1/pods": {every: 500, whole: whole}}}
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if !st.serve(w, request) {
				w.Header().Set("Content-Type", "application/json")
				_, _ = w.Write([]byte(`{"items":[{"metadata":{"namespace":"real","name":"pod` + request.URL.Query().Get("continue") + `"}}]}`))
			}
		}))
		t.Cleanup(server.Close)

		var got []string
		for options := (metav1.ListOptions{Limit: 2}); got == nil || options.Continue != ""; {
			page, err := kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL}).CoreV1().Pods("").List(t.Context(), options)
			if err != nil || len(page.Items) == 0 {
				t.Fatalf("no page after %q: %v", got, err)
			}
			got = append(got, each(page.Items, func(p corev1.Pod) string { return p.Namespace + "/" + p.Name })...)
			options.Continue = page.Continue
		}
		if want := []string{"team-000/svc-00000-000000", "team-000/svc-00050-000500", "team-001/svc-00100-001000", "real/pod"}; !slices.Equal(got, want) {
			t.Errorf("with protobuf %t the pods are %q, want %q", protobuf, got, want)
		}
	}
}
