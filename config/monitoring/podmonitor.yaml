# Optional, for the Prometheus Operator. It needs metrics-protocol: prometheus in config-observability.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: revision-guard
  namespace: knative-serving
  labels:
    app.kubernetes.io/name: revision-guard
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: revision-guard
  podMetricsEndpoints:
    - port: metrics
      interval: 30s
