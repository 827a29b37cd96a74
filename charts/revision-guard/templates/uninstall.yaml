{{- /* A hold outlives the controller. This stops it and releases everything, with the guard's own image and rights. */}}
{{- $template := (include "revision-guard.deployment" . | fromYaml).spec.template }}
{{- $namespace := include "revision-guard.namespace" . }}
{{- $container := omit (first $template.spec.containers) "env" "ports" "lifecycle" "startupProbe" "livenessProbe" "readinessProbe" }}
{{- $_ := set $container "name" "shutdown" }}
{{- $_ := set $container "args" (list "plugin" "shutdown" "--knative-namespace" $namespace) }}
apiVersion: batch/v1
kind: Job
metadata:
  name: revision-guard-uninstall
  namespace: {{ quote $namespace }}
  labels:
    app.kubernetes.io/name: revision-guard
  annotations:
    helm.sh/hook: pre-delete
    # A failed Job stays, for its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  # Helm gives up after five minutes. The guard must not be stopped later, by a pod that starts late.
  activeDeadlineSeconds: 270
  template:
    metadata:
      labels:
        # Under the controller's name it would wait for its own end.
        app.kubernetes.io/name: revision-guard-uninstall
        # A sidecar would keep the Job from ending.
        sidecar.istio.io/inject: "false"
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      restartPolicy: Never
      containers: {{- list $container | toYaml | nindent 8 }}
      {{- omit $template.spec "containers" "affinity" | toYaml | nindent 6 }}
