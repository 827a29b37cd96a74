package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
)

// BenchmarkStatusOfALargeCluster has 15,000 revisions, of which 100 fail. The server's answers are ready made.
func BenchmarkStatusOfALargeCluster(b *testing.B) {
	const revisions, failing = 15_000, 100
	names := metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadataList"}}
	healths := v1alpha1.RevisionHealthList{TypeMeta: metav1.TypeMeta{Kind: v1alpha1.Kind + "List"}}
	// A real Revision has about this much.
	managed := []metav1.ManagedFieldsEntry{{FieldsV1: &metav1.FieldsV1{Raw: fmt.Appendf(nil, "{%q:{}}", strings.Repeat("f", 2000))}}}
	for i := range revisions {
		name := fmt.Sprint("app-", i)
		meta := metav1.ObjectMeta{Namespace: fmt.Sprint("team-", i%500), Name: name, UID: types.UID(name), Labels: map[string]string{serving.ServiceLabelKey: name}, ManagedFields: managed}
		names.Items = append(names.Items, metav1.PartialObjectMetadata{ObjectMeta: meta})
		if status := failingOn("node-7"); i < failing {
			status.RevisionUID = meta.UID
			healths.Items = append(healths.Items, v1alpha1.RevisionHealth{TypeMeta: metav1.TypeMeta{Kind: v1alpha1.Kind}, ObjectMeta: meta, Status: status})
		}
	}
	lease := coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{HolderIdentity: ptr.To("one"), LeaseDurationSeconds: ptr.To[int32](3600), RenewTime: ptr.To(metav1.NowMicro())}}
	namesText, err1 := json.Marshal(names)
	healthsText, err2 := json.Marshal(healths)
	leaseText, err3 := json.Marshal(lease)
	if err := errors.Join(err1, err2, err3); err != nil {
		b.Fatal(err)
	}
	answers := map[string][]byte{"revisions": namesText, "revisionhealths": healthsText, guard.LeaseName: leaseText}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if answer, ok := answers[path.Base(r.URL.Path)]; ok {
			_, _ = w.Write(answer)
		} else {
			fmt.Fprint(w, "{}")
		}
	}))
	defer server.Close()
	for b.Loop() {
		against(b, server.URL, "status", "-A").ok("app-99 failing", "!app-100 ", "!warning")
	}
}
