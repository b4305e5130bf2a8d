{{- if include "trimtab.enabled" . }}
{{ include "trimtab.crds" . }}
{{- end }}
