package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubescheme "k8s.io/client-go/kubernetes/scheme"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
	servingscheme "knative.dev/serving/pkg/client/clientset/versioned/scheme"
	strictjson "sigs.k8s.io/json"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
)

// Settings are the objects that can hold the guard's settings. Of the Namespaces and Services there is
// only the metadata.
type Settings struct {
	ConfigMap  *corev1.ConfigMap
	Namespaces []*corev1.Namespace
	Services   []*servingv1.Service
	// Refusals are the reasons for which kubectl apply would fail.
	Refusals []string
}

// looseStrings takes values of any type, so that one which lacks its quotes gets its own advice.
type looseStrings map[string]json.RawMessage

// annotated is any object, as far as it can override settings.
type annotated struct {
	Metadata struct {
		Name, Namespace     string
		Labels, Annotations looseStrings
	}
	Spec struct{ Template *annotated }
}

// ReadSettings finds the guard's ConfigMap, the Namespaces and the Knative Services in the input.
func ReadSettings(input io.Reader) (found Settings, err error) {
	text, err := readText(input, maxInput)
	if err != nil {
		return Settings{}, err
	}
	var others []string
	otherConfigMap := false
	r := reader{text: text, visit: func(o object) error {
		var a annotated
		err := json.Unmarshal(o.json, &a)
		switch name := a.Metadata.Name; {
		case unknownKind(o.GroupVersionKind()) && (name == guard.ConfigName || bytes.Contains(o.json, []byte(guard.AnnotationPrefix))):
			// Among other objects, its settings would pass unchecked.
			return fmt.Errorf("the API server would refuse %q: %s has no kind %q", name, o.APIVersion, o.Kind)
		case o.Kind == "ConfigMap" && name == guard.ConfigName:
			return found.addConfigMap(o)
		case o.Kind != "Namespace" && o.GroupVersionKind().GroupKind() != servingv1.Kind("Service"):
			otherConfigMap = otherConfigMap || o.Kind == "ConfigMap"
			others = append(others, fmt.Sprintf("%s %q", cmp.Or(o.Kind, "an object of no kind"), name))
		case err != nil:
			return fmt.Errorf("the API server would refuse its %s: %w", o.Kind, inPlainWords(err))
		default:
			found.addAnnotated(o.Kind, a)
		}
		return nil
	}}
	if err := r.read(); err != nil {
		return Settings{}, err
	}
	// A bare Namespace beside a ConfigMap is an install, in which that ConfigMap has the wrong name.
	meant := func(n *corev1.Namespace) bool { return !otherConfigMap || len(n.Annotations)+len(n.Labels) > 0 }
	if found.ConfigMap != nil || len(found.Services) > 0 || slices.ContainsFunc(found.Namespaces, meant) {
		return found, nil
	}
	const maxNamed = 3
	if len(others) > maxNamed {
		others = append(others[:maxNamed], fmt.Sprintf("and %d more", len(others)-maxNamed))
	}
	return Settings{}, fmt.Errorf("it has no ConfigMap named %s, only %s", guard.ConfigName, cmp.Or(strings.Join(others, ", "), "an empty list"))
}

// unknownKind is false for any API that has no object with settings.
func unknownKind(gvk schema.GroupVersionKind) bool {
	return gvk.GroupVersion() == corev1.SchemeGroupVersion && !kubescheme.Scheme.Recognizes(gvk) ||
		gvk.GroupVersion() == servingv1.SchemeGroupVersion && !servingscheme.Scheme.Recognizes(gvk)
}

func (s *Settings) addConfigMap(o object) error {
	if s.ConfigMap != nil {
		return fmt.Errorf("it has ConfigMap %s twice, and one would overwrite the other", guard.ConfigName)
	}
	var loose struct {
		corev1.ConfigMap
		Data looseStrings `json:"data"`
	}
	faults, err := strictjson.UnmarshalStrict(o.json, &loose)
	if err != nil {
		return fmt.Errorf("the API server would refuse its ConfigMap: %w", err)
	}
	if o.APIVersion != "v1" {
		s.Refusals = append(s.Refusals, fmt.Sprintf("apiVersion is %q: a ConfigMap's is v1", o.APIVersion))
	}
	for _, fault := range faults {
		s.Refusals = append(s.Refusals, fault.Error()+": each setting goes once, indented under data")
	}
	s.ConfigMap = &loose.ConfigMap
	s.ConfigMap.Data = s.texts("", loose.Data)
	if len(strings.Join(slices.Collect(maps.Values(s.ConfigMap.Data)), "")) > corev1.MaxSecretSize {
		s.Refusals = append(s.Refusals, "data: the API server takes at most 1 MiB")
	}
	return nil
}

func (s *Settings) addAnnotated(kind string, a annotated) {
	own := a.Metadata
	overrides := func(all looseStrings) map[string]string {
		maps.DeleteFunc(all, func(key string, _ json.RawMessage) bool { return !config.IsOverride(key) })
		return s.texts(Title(kind, own.Namespace, own.Name)+": ", all)
	}
	meta := metav1.ObjectMeta{Name: own.Name, Namespace: own.Namespace, Labels: overrides(own.Labels), Annotations: overrides(own.Annotations)}
	if kind == "Namespace" {
		s.Namespaces = append(s.Namespaces, &corev1.Namespace{ObjectMeta: meta})
		return
	}
	service := &servingv1.Service{ObjectMeta: meta}
	if template := a.Spec.Template; template != nil {
		service.Spec.Template.Annotations = overrides(template.Metadata.Annotations)
	}
	s.Services = append(s.Services, service)
}

// texts refuses each value that is not text. One that only lacks its quotes is read too.
func (s *Settings) texts(where string, loose looseStrings) map[string]string {
	values := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(loose)) {
		refuse := func(what, fix string) {
			s.Refusals = append(s.Refusals, fmt.Sprintf("%s%s: the value is %s, and the API server takes only text: %s", where, key, what, fix))
		}
		var text string
		switch raw := loose[key]; {
		case json.Unmarshal(raw, &text) == nil:
			values[key] = text
		case raw[0] == '[', raw[0] == '{':
			refuse("a list or a map", "put it in quotes, or in a block that begins with |")
		case raw[0] == 't', raw[0] == 'f':
			refuse("a boolean, as an unquoted yes, no, on or off is", "put it in quotes")
			values[key] = string(raw)
		default:
			refuse("a number", fmt.Sprintf("write %q", raw))
			values[key] = string(raw)
		}
	}
	return values
}

// Title names an object, such as "Service shop/cart".
func Title(kind, namespace, name string) string {
	return kind + " " + strings.TrimPrefix(namespace+"/"+name, "/")
}
