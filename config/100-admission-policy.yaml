# RBAC can grant only the right to patch a whole object. These policies narrow the guard's rights to
# pods and to its webhook's configuration. Their file comes first, so that they are there before the rights are.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: revision-guard-pods
  labels:
    app.kubernetes.io/name: revision-guard
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods]
  matchConditions:
    # Any namespace will do: Kustomize moves the ServiceAccount and its rights, but would not edit this.
    - name: by-revision-guard
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:revision-guard$')
  variables:
    - name: gate
      expression: "'revisionguard.dev/backoff'"
    # Each of these is a pair, before and after. Maps are compared key by key, so a field that a later
    # Kubernetes adds is covered too.
    - name: metadata
      expression: "[dyn(oldObject.metadata), dyn(object.metadata)]"
    - name: specs
      expression: "[dyn(oldObject.spec), dyn(object.spec)]"
    - name: gates
      expression: variables.specs.map(s, s.?schedulingGates.orValue([]).map(g, g.name))
    - name: affinities
      expression: variables.specs.map(s, s.?affinity.orValue({}))
    - name: nodeAffinities
      expression: variables.affinities.map(a, a.?nodeAffinity.orValue({}))
    # The required terms, without the nodes that they rule out by name. Kubernetes itself lets nobody
    # take a requirement away, or add a term beside others.
    - name: unsteered
      expression: >-
        variables.nodeAffinities.map(a, a.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([])
        .map(t, t.?matchExpressions.orValue([]) + t.?matchFields.orValue([]).filter(f, f.operator != 'NotIn'))
        .filter(requirements, size(requirements) > 0))
  validations:
    - message: Revision Guard may not change a pod's metadata
      reason: Forbidden
      expression: >-
        variables.metadata.all(one, one.all(key, key in ['generation', 'managedFields'] ||
        variables.metadata.all(other, key in other && other[key] == one[key])))
    - message: Revision Guard may change nothing in a pod's spec but its own gate and the node affinity
      reason: Forbidden
      expression: >-
        variables.specs.all(one, one.all(key, key in ['affinity', 'schedulingGates'] ||
        variables.specs.all(other, key in other && other[key] == one[key]))) &&
        variables.affinities.all(one, one.all(key, key == 'nodeAffinity' ||
        variables.affinities.all(other, key in other && other[key] == one[key])))
    - message: Revision Guard may open no gate but its own
      reason: Forbidden
      expression: variables.gates[0].filter(g, g != variables.gate) == variables.gates[1].filter(g, g != variables.gate)
    - message: Revision Guard may steer only a pod that has its gate
      reason: Forbidden
      expression: variables.gate in variables.gates[0] || variables.nodeAffinities[0] == variables.nodeAffinities[1]
    - message: Revision Guard may change a node affinity only to rule out nodes by name
      reason: Forbidden
      expression: >-
        variables.unsteered[0] == variables.unsteered[1] &&
        variables.nodeAffinities.all(one, one.all(key, key == 'requiredDuringSchedulingIgnoredDuringExecution' ||
        variables.nodeAffinities.all(other, key in other && other[key] == one[key])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: revision-guard-pods
  labels:
    app.kubernetes.io/name: revision-guard
spec:
  policyName: revision-guard-pods
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: revision-guard-webhook
  labels:
    app.kubernetes.io/name: revision-guard
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [mutatingwebhookconfigurations]
  matchConditions:
    - name: by-revision-guard
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:revision-guard$')
  variables:
    - name: metadata
      expression: "[dyn(oldObject.metadata), dyn(object.metadata)]"
    - name: webhooks
      expression: "[dyn(oldObject).?webhooks.orValue([]), dyn(object).?webhooks.orValue([])]"
    # A pair, before and after, for each webhook.
    - name: pairs
      expression: variables.webhooks[0].map(w, [w] + variables.webhooks[1].filter(other, other.name == w.name))
  validations:
    - message: Revision Guard may not change the metadata of its webhook's configuration
      reason: Forbidden
      expression: >-
        variables.metadata.all(one, one.all(key, key in ['generation', 'managedFields'] ||
        variables.metadata.all(other, key in other && other[key] == one[key])))
    - message: Revision Guard may neither add nor remove a webhook
      reason: Forbidden
      expression: variables.webhooks[0].map(w, w.name) == variables.webhooks[1].map(w, w.name)
    - message: Revision Guard may change nothing in its webhook but the CA bundle
      reason: Forbidden
      expression: >-
        variables.pairs.all(pair,
        pair.all(one, one.all(key, key == 'clientConfig' ||
        pair.all(other, key in other && other[key] == one[key]))) &&
        pair.all(one, one.clientConfig.all(key, key == 'caBundle' ||
        pair.all(other, key in other.clientConfig && other.clientConfig[key] == one.clientConfig[key]))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: revision-guard-webhook
  labels:
    app.kubernetes.io/name: revision-guard
spec:
  policyName: revision-guard-webhook
  validationActions: [Deny]
