// Package health reads and writes RevisionHealth objects.
package health

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
)

// Client is for one namespace.
type Client struct {
	resource dynamic.ResourceInterface
}

// In returns the client of a namespace.
func In(client dynamic.Interface, namespace string) Client {
	return Client{client.Resource(v1alpha1.Resource).Namespace(namespace)}
}

// Get fails with NotFound also if the cluster does not have the resource.
func (c Client) Get(ctx context.Context, name string) (*v1alpha1.RevisionHealth, error) {
	object, err := c.resource.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return Decode(object)
}

// Save creates an object that has no resourceVersion, and updates one that has.
func (c Client) Save(ctx context.Context, h *v1alpha1.RevisionHealth) (*v1alpha1.RevisionHealth, error) {
	object, err := Encode(h)
	switch {
	case err != nil:
	case h.ResourceVersion == "":
		object, err = c.resource.Create(ctx, object, metav1.CreateOptions{})
	default:
		object, err = c.resource.Update(ctx, object, metav1.UpdateOptions{})
	}
	if err != nil {
		return nil, err
	}
	return Decode(object)
}

// Delete fails with Conflict if the object has changed.
func (c Client) Delete(ctx context.Context, h *v1alpha1.RevisionHealth) error {
	return c.resource.Delete(ctx, h.Name, *metav1.NewRVDeletionPrecondition(h.ResourceVersion))
}

// Decode gives an object its type, and drops its managed fields.
func Decode(object *unstructured.Unstructured) (*v1alpha1.RevisionHealth, error) {
	var h v1alpha1.RevisionHealth
	text, err := object.MarshalJSON()
	if err == nil {
		err = json.Unmarshal(text, &h)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot decode RevisionHealth %s: %w", object.GetName(), err)
	}
	h.ManagedFields = nil
	return &h, nil
}

// Encode is the reverse of Decode.
func Encode(h *v1alpha1.RevisionHealth) (*unstructured.Unstructured, error) {
	typed, object := *h, &unstructured.Unstructured{}
	typed.SetGroupVersionKind(v1alpha1.Resource.GroupVersion().WithKind(v1alpha1.Kind))
	text, err := json.Marshal(typed)
	if err == nil {
		err = object.UnmarshalJSON(text)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot encode RevisionHealth %s: %w", h.Name, err)
	}
	return object, nil
}
