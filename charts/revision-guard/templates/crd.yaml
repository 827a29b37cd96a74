{{- /* Helm would never upgrade it in crds/. */ -}}
{{ include "revision-guard.file" (list . "100-crd.yaml") }}
