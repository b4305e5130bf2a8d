{{- if include "trimtab.enabled" . }}
{{ include "trimtab.rbac" . }}
{{- include "trimtab-endpoints.userRoles" . }}
{{- end }}
