apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2026-03-02T09:00:00Z"
  labels:
    pod-template-hash: "6d5f7c9b84"
    serving.knative.dev/revision: shop-00002
    serving.knative.dev/revisionUID: "5c1f0a52-7d0e-4b7a-9d53-2f6e8a41c002"
    serving.knative.dev/service: shop
  name: shop-00002-deployment-6d5f7c9b84-x7k2j
  namespace: retail
  uid: "9a7e3d10-64b2-4c1d-8f0a-000000000006"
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
  nodeName: node-7
  restartPolicy: Always
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-03-02T09:00:01Z"
    status: "True"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-03-02T09:00:01Z"
    reason: ContainersNotReady
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-03-02T09:00:01Z"
    reason: ContainersNotReady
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
      running:
        startedAt: "2026-03-02T09:00:03Z"
  - image: "example.com/shop:v2"
    imageID: ""
    lastState:
      terminated:
        exitCode: 1
        finishedAt: "2026-03-02T09:00:50Z"
        message: "watch /etc/shop: inotify_add_watch: no space left on device\n"
        reason: Error
        startedAt: "2026-03-02T09:00:42Z"
    name: user-container
    ready: false
    restartCount: 2
    state:
      waiting:
        message: "back-off 20s restarting failed container=user-container"
        reason: CrashLoopBackOff
  phase: Running
  startTime: "2026-03-02T09:00:01Z"
