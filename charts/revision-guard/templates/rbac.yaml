{{ include "revision-guard.file" (list . "100-admission-policy.yaml") }}
---
{{ include "revision-guard.file" (list . "200-rbac.yaml") }}
{{- if .Values.rbac.aggregate }}
---
{{ include "revision-guard.file" (list . "201-plugin-rbac.yaml") }}
{{- end }}
{{- if .Values.rbac.publicRead }}
---
{{ include "revision-guard.file" (list . "202-public-rbac.yaml") }}
{{- end }}
{{- if .Values.nodeQuarantine.enabled }}
---
{{ include "revision-guard.file" (list . "node-quarantine/100-admission-policy.yaml") }}
---
{{ include "revision-guard.file" (list . "node-quarantine/200-rbac.yaml") }}
{{- end }}
