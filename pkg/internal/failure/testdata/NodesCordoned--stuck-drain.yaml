apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2026-03-02T09:00:00Z"
  labels:
    pod-template-hash: "6d5f7c9b84"
    serving.knative.dev/revision: shop-00002
    serving.knative.dev/revisionUID: "5c1f0a52-7d0e-4b7a-9d53-2f6e8a41c002"
    serving.knative.dev/service: shop
  name: shop-00002-deployment-6d5f7c9b84-x7k2k
  namespace: retail
  uid: "9a7e3d10-64b2-4c1d-8f0a-000000000007"
spec:
  containers:
  - image: "example.com/shop:v2"
    name: user-container
    resources:
      limits:
        ephemeral-storage: "2Mi"
        memory: "128Mi"
      requests:
        cpu: "1"
    terminationMessagePolicy: FallbackToLogsOnError
  - image: "example.com/queue:v1"
    name: queue-proxy
    resources:
      requests:
        cpu: "25m"
  restartPolicy: Always
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-03-02T09:00:00Z"
    message: "0/3 nodes are available: 1 Insufficient cpu, 2 node(s) were unschedulable. preemption: 0/3 nodes are available: 1 No preemption victims found for incoming pod, 2 Preemption is not helpful for scheduling."
    reason: Unschedulable
    status: "False"
    type: PodScheduled
  phase: Pending
