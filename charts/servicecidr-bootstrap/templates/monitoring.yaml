{{- if include "trimtab.runs" . }}
{{ include "trimtab.monitoring" . }}
{{- end }}
