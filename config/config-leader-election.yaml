# Knative's own lease lasts 60s, and a storm that nobody guards for that long makes hundreds of pods.
apiVersion: v1
kind: ConfigMap
metadata:
  name: config-revision-guard-leader-election
  namespace: knative-serving
  labels:
    app.kubernetes.io/name: revision-guard
data:
  lease-duration: 6s
  renew-deadline: 4s
  retry-period: 1s
