package main

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

const (
	stubToken = "stub-"
	// The tags of a protobuf list's two fields.
	listMetaTag, itemTag = 0x0a, 0x12
)

// stub puts a large cluster's objects in front of each list of the rig's API server, which would take
// a quarter of an hour to store them. The last page, and every other request, is the API server's.
type stub struct {
	pods int
	// lists are by their path.
	lists map[string]stubList
}

type stubList struct {
	// every is how many pods there are to one object.
	every           int
	labels          labels.Set
	whole, metadata encoding
}

type encoding struct {
	kind     schema.GroupVersionKind
	protobuf bool
	// stencils take turns.
	stencils []stencil
}

// newStub makes copies of a service that serves, with the given pods.
func newStub(s *rig.SerialScenario, v *service, node *corev1.Node, pods []*corev1.Pod) *stub {
	st := &stub{lists: map[string]stubList{}}
	add := func(every int, objects ...rig.Object) {
		kind := objects[0].GetObjectKind().GroupVersionKind()
		l := stubList{every: every, labels: objects[0].GetLabels()}
		l.whole.kind, l.metadata.kind = kind, metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata")
		for _, object := range objects {
			object.SetResourceVersion("1000000000")
			s.Must(l.whole.add(object))
			s.Must(l.metadata.add(meta.AsPartialObjectMetadata(object)))
		}
		resource, _ := meta.UnsafeGuessKindToResource(kind)
		root := "/apis"
		if kind.Group == "" {
			root = "/api"
		}
		st.lists[path.Join(root, kind.Group, kind.Version, resource.Resource)] = l
	}

	for _, object := range v.objects() {
		add(podsPerRevision, object)
	}
	add(1, each(pods, func(pod *corev1.Pod) rig.Object {
		pod = pod.DeepCopy()
		pod.Name, pod.UID = pod.GenerateName+podMark, pod.UID[:len(pod.UID)-len(podMark)]+podMark
		if pod.Spec.NodeName != "" {
			pod.Spec.NodeName = nodeMark + nodeDomain
		}
		return pod
	})...)
	node.Name, node.UID = nodeMark+nodeDomain, nodeMark+node.UID[len(nodeMark):]
	node.Labels[corev1.LabelHostname], node.Labels[instanceLabel] = node.Name, string(node.UID)
	add(podsPerNode, node)
	add(podsPerNamespace, &corev1.Namespace{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}, ObjectMeta: metav1.ObjectMeta{Name: namespaceMark, UID: types.UID(namespaceMark)},
	})
	return st
}

// add encodes as the API server does for client-go: Knative's types have no protobuf.
func (e *encoding) add(object runtime.Object) error {
	encode := func() ([]byte, error) { return json.Marshal(object) }
	if message, ok := object.(interface{ Marshal() ([]byte, error) }); ok && !strings.HasSuffix(e.kind.Group, ".knative.dev") {
		e.protobuf, encode = true, message.Marshal
	}
	encoded, err := encode()
	e.stencils = append(e.stencils, newStencil(encoded))
	return err
}

// serve is for rig.Verdict.
func (st *stub) serve(w http.ResponseWriter, request *http.Request) bool {
	query := request.URL.Query()
	l, ok := st.lists[request.URL.Path]
	selector, err := labels.Parse(query.Get("labelSelector"))
	if !ok || err != nil || !selector.Matches(l.labels) || query.Has("watch") || query.Has("fieldSelector") {
		return false
	}
	token := query.Get("continue")
	number, ours := strings.CutPrefix(token, stubToken)
	first, _ := strconv.Atoi(number) // The first page has none.
	total := st.pods / l.every
	if token != "" && !ours {
		return false
	} else if first >= total {
		query.Del("continue")
		request.URL.RawQuery = query.Encode()
		return false
	}

	limit, err := strconv.Atoi(query.Get("limit"))
	if err != nil {
		http.Error(w, "the stub serves only lists with a limit", http.StatusBadRequest)
		return true
	}
	e := l.whole
	if strings.Contains(request.Header.Get("Accept"), "as=PartialObjectMetadataList") {
		e = l.metadata
	}
	page, contentType := e.jsonPage, runtime.ContentTypeJSON
	if e.protobuf {
		page, contentType = e.protobufPage, runtime.ContentTypeProtobuf
	}
	w.Header().Set("Content-Type", contentType)
	_, _ = w.Write(page(first, min(first+limit, total), l.every)) // The client tells of a failure.
	return true
}

func (e encoding) jsonPage(first, end, every int) []byte {
	page := fmt.Appendf(e.room(end-first), `{"apiVersion":"%s","kind":"%sList","metadata":{"resourceVersion":"1","continue":"%s%d"},"items":[`,
		e.kind.GroupVersion(), e.kind.Kind, stubToken, end)
	for i := first; i < end; i++ {
		page = append(e.stencils[i%len(e.stencils)].appendCopy(page, i*every), ',')
	}
	return append(page[:len(page)-1], "]}"...)
}

func (e encoding) protobufPage(first, end, every int) []byte {
	// These generated encoders never fail.
	listMeta, _ := (&metav1.ListMeta{ResourceVersion: "1", Continue: fmt.Sprint(stubToken, end)}).Marshal()
	list := append(binary.AppendUvarint(append(e.room(end-first), listMetaTag), uint64(len(listMeta))), listMeta...)
	for i := first; i < end; i++ {
		item := e.stencils[i%len(e.stencils)]
		list = item.appendCopy(binary.AppendUvarint(append(list, itemTag), uint64(len(item.encoded))), i*every)
	}
	envelope, _ := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: e.kind.GroupVersion().String(), Kind: e.kind.Kind + "List"}, Raw: list}).Marshal()
	return append([]byte("k8s\x00"), envelope...)
}

func (e encoding) room(items int) []byte {
	return make([]byte, 0, (items+1)*len(e.stencils[0].encoded))
}
