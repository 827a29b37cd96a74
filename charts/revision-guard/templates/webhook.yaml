{{ include "revision-guard.file" (list . "300-webhook.yaml") }}
