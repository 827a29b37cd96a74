# The guard fills in the Secret's data and the caBundle, and renews both. Neither is here, so that no
# apply or GitOps sync can put an old one back.
apiVersion: v1
kind: Secret
metadata:
  name: revision-guard-webhook
  namespace: knative-serving
  labels:
    app.kubernetes.io/name: revision-guard
---
apiVersion: v1
kind: Service
metadata:
  name: revision-guard-webhook
  namespace: knative-serving
  labels:
    app.kubernetes.io/name: revision-guard
spec:
  selector:
    app.kubernetes.io/name: revision-guard
  ports:
    - name: https-webhook
      port: 443
      # By name, so that a pod of a release with no webhook is no endpoint.
      targetPort: https-webhook
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: revision-guard-webhook
  labels:
    app.kubernetes.io/name: revision-guard
webhooks:
  - name: pods.revisionguard.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: revision-guard-webhook
        namespace: knative-serving
        path: /pods
    # Without an answer, a pod is made as on stock Knative.
    failurePolicy: Ignore
    timeoutSeconds: 1
    sideEffects: None
    objectSelector:
      matchExpressions:
        - key: serving.knative.dev/revisionUID
          operator: Exists
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
        scope: Namespaced
      # The guard checks that the webhook is reached with a dry run of a Lease that has this label.
      - apiGroups: [coordination.k8s.io]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [leases]
        scope: Namespaced
