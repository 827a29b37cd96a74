# What a team with one namespace needs for the plugin. The guard runs without this file.
# Kubernetes folds view into edit, and edit into admin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: revision-guard-view
  labels:
    app.kubernetes.io/name: revision-guard
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list, watch]
  # A RoleBinding grants this for its own namespace.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch]
  - apiGroups: [serving.knative.dev]
    resources: [revisions, services, configurations, routes]
    verbs: [get, list, watch]
  - apiGroups: [autoscaling.internal.knative.dev]
    resources: [podautoscalers]
    verbs: [get, list, watch]
  - apiGroups: [revisionguard.dev]
    resources: [revisionhealths]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: revision-guard-edit
  labels:
    app.kubernetes.io/name: revision-guard
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [serving.knative.dev]
    resources: [revisions]
    verbs: [patch]
