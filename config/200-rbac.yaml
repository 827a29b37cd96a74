# SECURITY.md explains each right. These roles must not carry the label
# serving.knative.dev/controller, which would hand their rights to Serving.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: revision-guard
  namespace: knative-serving
  labels:
    app.kubernetes.io/name: revision-guard
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: revision-guard
  labels:
    app.kubernetes.io/name: revision-guard
rules:
  # 100-admission-policy.yaml narrows patch, here and for the webhook's configuration.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create, patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [deployments/scale]
    verbs: [patch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [serving.knative.dev]
    resources: [revisions]
    verbs: [get, list, watch, patch]
  - apiGroups: [serving.knative.dev]
    resources: [revisions/status]
    verbs: [patch]
  - apiGroups: [serving.knative.dev]
    resources: [routes]
    verbs: [list, watch]
  - apiGroups: [serving.knative.dev]
    resources: [configurations/status]
    verbs: [patch]
  - apiGroups: [networking.internal.knative.dev]
    resources: [ingresses]
    verbs: [patch]
  - apiGroups: [autoscaling.internal.knative.dev]
    resources: [podautoscalers]
    verbs: [get, list, watch, patch]
  - apiGroups: [autoscaling.internal.knative.dev]
    resources: [podautoscalers/status]
    verbs: [patch]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [get, patch]
  - apiGroups: [revisionguard.dev]
    resources: [revisionhealths]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [revision-guard-webhook]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: revision-guard
  labels:
    app.kubernetes.io/name: revision-guard
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: revision-guard
subjects:
  - kind: ServiceAccount
    name: revision-guard
    namespace: knative-serving
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: revision-guard
  namespace: knative-serving
  labels:
    app.kubernetes.io/name: revision-guard
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [revision-guard-webhook]
    verbs: [list, watch, update]
  # Kubernetes cannot limit create to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [revision-guard.leader.00-of-01]
    verbs: [get, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: revision-guard
  namespace: knative-serving
  labels:
    app.kubernetes.io/name: revision-guard
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: revision-guard
subjects:
  - kind: ServiceAccount
    name: revision-guard
    namespace: knative-serving
