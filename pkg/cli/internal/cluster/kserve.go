package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
)

var inferenceServiceResource = schema.GroupVersionResource{Group: "serving.kserve.io", Version: "v1beta1", Resource: "inferenceservices"}

// ErrNoRevisions ends the error for an InferenceService that does not use Knative.
var ErrNoRevisions = errors.New("which makes no Knative revisions")

// InferenceServiceName takes it from a target such as isvc/NAME.
func InferenceServiceName(target string) (string, bool) {
	kind, name, typed := strings.Cut(target, "/")
	kind = strings.TrimSuffix(strings.ToLower(kind), "."+inferenceServiceResource.Group)
	return name, typed && slices.Contains([]string{"isvc", "inferenceservice", "inferenceservices"}, kind)
}

// expand turns each isvc/NAME into a target for each of its Services. It needs no right to KServe's resources.
func (c *Client) expand(ctx context.Context, q Query) (targets []string, err error) {
	for _, target := range q.Names {
		name, ok := InferenceServiceName(target)
		if !ok {
			targets = append(targets, target)
			continue
		}
		services, err := c.servicesOf(ctx, q.Namespace, name)
		if err != nil {
			return nil, err
		} else if len(services) == 0 && !q.IgnoreMissing {
			return nil, fmt.Errorf("no Knative Service %s belongs to an InferenceService named %q: check the name, and that KServe runs it in its Knative mode", In(q.Namespace), name)
		}
		for _, component := range []diagnosis.Component{diagnosis.Predictor, diagnosis.Transformer, diagnosis.Explainer} {
			if service := services[component]; service != "" {
				targets = append(targets, kindService+"/"+service)
			}
		}
	}
	return targets, nil
}

func (c *Client) servicesOf(ctx context.Context, namespace, name string) (map[diagnosis.Component]string, error) {
	services := map[diagnosis.Component]string{}
	if len(validation.IsDNS1123Label(name)) > 0 {
		return services, nil
	}
	err := each(ctx, c.Serving.ServingV1().Services(namespace).List, metav1.ListOptions{LabelSelector: diagnosis.InferenceServiceLabel + "=" + name}, func(s *servingv1.Service) {
		services[diagnosis.Component(s.Labels[diagnosis.ComponentLabel])] = s.Name
	})
	if err != nil {
		return nil, failed("list services "+In(namespace), err)
	}
	return services, nil
}

// findComponents selects the Service of each component, the predictor's first. They may not exist yet.
func (c *Client) findComponents(ctx context.Context, namespace, name string) (all []Selection, err error) {
	isvc, err := c.inferenceService(ctx, namespace, name)
	if apierrs.IsNotFound(err) {
		return nil, fmt.Errorf("there is no InferenceService named %q %s", name, In(namespace))
	} else if err != nil {
		return nil, err
	}
	services, err := c.servicesOf(ctx, namespace, name)
	for _, component := range isvc.Components() {
		service := cmp.Or(services[component], name+"-"+string(component))
		all = append(all, Selection{Namespace: namespace, Service: service, InferenceService: name, component: component, labels: serving.ServiceLabelKey + "=" + service})
	}
	return all, err
}

func (c *Client) inferenceService(ctx context.Context, namespace, name string) (*diagnosis.InferenceService, error) {
	object, err := c.Dynamic.Resource(inferenceServiceResource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, failed("read InferenceServices "+In(namespace), err)
	}
	var isvc diagnosis.InferenceService
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &isvc); err != nil {
		return nil, fmt.Errorf("cannot read InferenceService %s: %w", name, err)
	}
	if !isvc.UsesKnative() {
		return nil, fmt.Errorf("KServe runs %s in its %s mode, %w", name, isvc.Status.DeploymentMode, ErrNoRevisions)
	}
	return &isvc, nil
}

// readComponent reads the InferenceService first, so that the Service is no older than its status.
func (c *Client) readComponent(ctx context.Context, s Selection) (Release, error) {
	isvc, err := c.inferenceService(ctx, s.Namespace, s.InferenceService)
	switch {
	case err != nil:
		return Release{}, err
	case !isvc.Observed(c.Now()):
		return Release{AwaitsKServe: true}, nil
	case isvc.Refusal() != "":
		return Release{AwaitsKServe: true, Refusal: isvc.Refusal()}, nil
	}
	r, err := c.readKnative(ctx, s)
	if apierrs.IsNotFound(err) || err == nil && !isvc.Routed(s.component, r.Service) {
		return Release{AwaitsKServe: true}, nil
	}
	return r, err
}
