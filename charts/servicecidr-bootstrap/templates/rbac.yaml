{{- if include "trimtab.enabled" . }}
{{ include "trimtab.rbac" . }}
{{- end }}
