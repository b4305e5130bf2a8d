{{/*
Every object's name. It begins with the chart's, so it is a valid Service name and the alerts' job=~"trimtab-.*" finds it.
*/}}
{{- define "trimtab.name" -}}
{{- $name := .Chart.Name -}}
{{- if not (has .Release.Name (list $name (trimPrefix "trimtab-" $name) "trimtab")) -}}
{{- $name = printf "%s-%s" $name .Release.Name -}}
{{- end -}}
{{- if or (gt (len $name) 63) (contains "." $name) -}}
{{- $name = printf "%s-%s" ($name | replace "." "-" | trunc 54) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "trimtab.account" -}}
{{- if and (not .Values.serviceAccount.create) (not .Values.serviceAccount.name) -}}
{{- fail "serviceAccount.name is required when serviceAccount.create is false" -}}
{{- end -}}
{{- .Values.serviceAccount.name | default (include "trimtab.name" .) -}}
{{- end }}

{{- define "trimtab.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "trimtab.labels" -}}
{{ include "trimtab.selector" . }}
app.kubernetes.io/part-of: trimtab
app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ quote .Release.Service }}
{{- end }}

{{/* Takes the root context and more labels, which cannot replace the chart's own. */}}
{{- define "trimtab.labelsWith" -}}
{{ merge (include "trimtab.labels" (first .) | fromYaml) (last . | default dict) | toJson }}
{{- end }}

{{- define "trimtab.metadata" -}}
name: {{ include "trimtab.name" . }}
namespace: {{ quote .Release.Namespace }}
labels: {{- include "trimtab.labels" . | nindent 2 }}
{{- end }}
