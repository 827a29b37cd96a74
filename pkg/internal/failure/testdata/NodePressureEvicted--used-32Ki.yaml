apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2026-03-02T09:00:00Z"
  labels:
    pod-template-hash: "6d5f7c9b84"
    serving.knative.dev/revision: shop-00002
    serving.knative.dev/revisionUID: "5c1f0a52-7d0e-4b7a-9d53-2f6e8a41c002"
    serving.knative.dev/service: shop
  name: shop-00002-deployment-6d5f7c9b84-x7k2h
  namespace: retail
  uid: "9a7e3d10-64b2-4c1d-8f0a-000000000005"
spec:
  containers:
  - image: "example.com/shop:v2"
    name: user-container
    resources:
      limits:
        memory: "128Mi"
      requests:
        cpu: "1"
    terminationMessagePolicy: FallbackToLogsOnError
  - image: "example.com/queue:v1"
    name: queue-proxy
    resources:
      requests:
        cpu: "25m"
  nodeName: node-7
  restartPolicy: Always
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-03-02T09:00:50Z"
    message: "The node was low on resource: ephemeral-storage. Threshold quantity: 15Gi, available: 14Gi. Container user-container was using 32Ki, request is 0, has larger consumption of ephemeral-storage. "
    reason: TerminationByKubelet
    status: "True"
    type: DisruptionTarget
  - lastProbeTime: null
    lastTransitionTime: "2026-03-02T09:00:01Z"
    status: "True"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-03-02T09:00:50Z"
    reason: PodCompleted
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-03-02T09:00:50Z"
    reason: PodCompleted
    status: "False"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2026-03-02T09:00:00Z"
    status: "True"
    type: PodScheduled
  containerStatuses:
  - image: "example.com/queue:v1"
    imageID: ""
    lastState: {}
    name: queue-proxy
    ready: false
    restartCount: 0
    state:
      terminated:
        exitCode: 0
        finishedAt: "2026-03-02T09:00:50Z"
        reason: Completed
        startedAt: "2026-03-02T09:00:42Z"
  - image: "example.com/shop:v2"
    imageID: ""
    lastState: {}
    name: user-container
    ready: false
    restartCount: 0
    state:
      terminated:
        exitCode: 0
        finishedAt: "2026-03-02T09:00:50Z"
        reason: Completed
        startedAt: "2026-03-02T09:00:42Z"
  phase: Succeeded
  startTime: "2026-03-02T09:00:01Z"
