{{- if include "trimtab.runs" . }}
{{ include "trimtab.workload" . }}
{{- end }}
