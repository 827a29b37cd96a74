# Version 1 of the ConfigMap, with every key set. Never edit it: later versions must still read it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: config-revision-guard
  namespace: knative-serving
data:
  _example: |
    mode: "enforce"
  mode: dry-run
  max-failures: "4"
  max-restarts: "0"
  max-failure-rate: 2/s
  failure-window: 1h30m
  stable-after: 45s
  retry-delay: 10s
  max-retry-delay: 5m
  max-retries: "7"
  keep-failed-pods: all
  cause-kinds: OutOfCPU=transient, NodePressureEvicted=permanent, CrashLoop=benign
  excluded-namespaces: |
    kube-system
    sandbox
