package rig

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
)

// Call is one request of the guard to the API server.
type Call struct {
	Replica int
	Time    time.Time
	Method  string
	// Path includes the query.
	Path string
	// Resource includes the subresource, as in "pods" or "deployments/scale".
	Namespace, Resource, Name string
	Watch                     bool
	// Body is JSON for patches and for Knative's types. Otherwise it may be protobuf.
	Body []byte
	// Status is 0 until there is an answer. Denied says that RBAC refused the request.
	Status int
	Denied bool
}

// IsWrite reports whether the call is anything but a get, a list or a watch.
func (c Call) IsWrite() bool {
	return c.Method != http.MethodGet
}

// IsReport reports whether the call is of a kind that tells of failures.
func (c Call) IsReport() bool {
	return c.Resource == "revisions/status" || c.Resource == "events" || c.Resource == v1alpha1.Resource.Resource
}

func (c Call) String() string {
	text := fmt.Sprintf("%s %s (%d)", c.Method, c.Path, c.Status)
	if c.Method == http.MethodPatch {
		text += fmt.Sprintf(" %.200s", c.Body)
	}
	return text
}

// Verdict is what happens to a Call. The zero value passes it on.
type Verdict struct {
	// Delay comes first.
	Delay time.Duration
	// Status, unless zero, is the answer, and the API server never sees the call.
	Status int
	// Serve comes next. It answers in the API server's place, or returns false and may have changed the request.
	Serve func(http.ResponseWriter, *http.Request) bool
	// After runs when the API server has answered, before the guard hears of it.
	After func()
}

func newCall(replica int, request *http.Request, body []byte) *Call {
	call := &Call{
		Replica: replica,
		Time:    time.Now(),
		Method:  request.Method,
		Path:    request.URL.RequestURI(),
		Watch:   request.URL.Query().Get("watch") == "true",
		Body:    body,
	}
	parts := strings.Split(strings.Trim(request.URL.Path, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		parts = parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		parts = parts[3:]
	default:
		return call
	}
	if parts[0] == "namespaces" && len(parts) > 2 {
		call.Namespace, parts = parts[1], parts[2:]
	}
	call.Resource = parts[0]
	if len(parts) > 1 {
		call.Name = parts[1]
	}
	if len(parts) > 2 {
		call.Resource += "/" + parts[2]
	}
	return call
}
