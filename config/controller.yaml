apiVersion: apps/v1
kind: Deployment
metadata:
  name: revision-guard
  namespace: knative-serving
  labels:
    app.kubernetes.io/name: revision-guard
spec:
  # The node that starts a storm may be the leader's, so a standby keeps the counts too.
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: revision-guard
  template:
    metadata:
      labels:
        app.kubernetes.io/name: revision-guard
    spec:
      serviceAccountName: revision-guard
      enableServiceLinks: false
      # Only the guard lifts its taint, so that taint must never keep the guard from running.
      tolerations:
        - key: status-taint.cluster-autoscaler.kubernetes.io/revision-guard
          operator: Exists
          effect: NoSchedule
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: revision-guard
      # The image names its user. OpenShift assigns another, and refuses a pod that fixes one.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: ko://revisionguard.dev/revision-guard/cmd/controller
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: SYSTEM_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: CONFIG_LOGGING_NAME
              value: config-logging
            - name: CONFIG_OBSERVABILITY_NAME
              value: config-observability
            - name: CONFIG_LEADERELECTION_NAME
              value: config-revision-guard-leader-election
            # The oldest that Knative 1.19 runs on. The library's own floor is that of Knative 1.21.
            - name: KUBERNETES_MIN_VERSION
              value: v1.32.0
            # The heap is mostly caches, and little is allocated once they are full.
            - name: GOGC
              value: "20"
          ports:
            - name: probes
              containerPort: 8080
            - name: metrics
              containerPort: 9090
            - name: https-webhook
              containerPort: 8443
          # The API server must stop calling a pod before it goes, or new pods wait out the webhook's timeout.
          lifecycle:
            preStop:
              sleep:
                seconds: 5
          # Sized for 2,000 revisions and 20,000 pods: see docs/performance.md. The guard asks for
          # ephemeral storage so that it is not the first to be evicted from a full node.
          resources:
            requests:
              cpu: 100m
              memory: 192Mi
              ephemeral-storage: 50Mi
            limits:
              memory: 1Gi
          # The probes answer only once the caches have synced.
          startupProbe:
            httpGet:
              path: /health
              port: probes
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet:
              path: /health
              port: probes
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readiness
              port: probes
            # A replica that hangs costs each new pod a second until it leaves the webhook's Service.
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
