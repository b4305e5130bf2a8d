{{- if include "trimtab.enabled" . }}
{{- if not .Values.safeguardsOnly }}
{{ include "trimtab.crds" . }}
{{- end }}
{{- if include "trimtab-machinedeployment.safeguards" . }}
{{ include "trimtab.crdsIn" (set (omit . "Folder") "Folder" "policy-definitions") }}
{{- end }}
{{- end }}
