{{/* The binary's name. A parent chart's alias replaces .Chart.Name. */}}
{{- define "trimtab.controller" -}}
{{ index .Chart.Annotations "trimtab.dev/controller" }}
{{- end }}

{{/* Empty if the chart installs nothing. */}}
{{- define "trimtab.enabled" -}}
{{ if ne (toString .Values.enabled) "false" }}true{{ end }}
{{- end }}

{{/* Empty if it installs no Pods. */}}
{{- define "trimtab.runs" -}}
{{ if not .Values.rbac.user }}{{ include "trimtab.enabled" . }}{{ end }}
{{- end }}

{{/* Empty if the cluster that it is installed in is not the one to control. */}}
{{- define "trimtab.controlsThisCluster" -}}
{{ if or .Values.rbac.user (not .Values.kubeconfig.secretName) }}true{{ end }}
{{- end }}

{{/*
Every object's name. By default it begins with the chart's, so it is a valid Service name and the alerts' job=~"trimtab-.*"
finds it.
*/}}
{{- define "trimtab.name" -}}
{{- $name := .Chart.Name -}}
{{- if not (has .Release.Name (list $name (trimPrefix "trimtab-" $name) "trimtab")) -}}
{{- $name = printf "%s-%s" $name .Release.Name -}}
{{- end -}}
{{- if or (gt (len $name) 63) (contains "." $name) -}}
{{- $name = printf "%s-%s" ($name | replace "." "-" | trunc 54) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- .Values.fullnameOverride | default $name -}}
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

{{- define "trimtab.ownLabels" -}}
{{ include "trimtab.selector" . }}
app.kubernetes.io/part-of: trimtab
app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ quote .Release.Service }}
{{- end }}

{{/* Takes the root context and more labels, which cannot replace the chart's own. */}}
{{- define "trimtab.labelsWith" -}}
{{- $root := first . -}}
{{ merge (include "trimtab.ownLabels" $root | fromYaml) (last . | default dict) ($root.Values.commonLabels | default dict) | toJson }}
{{- end }}

{{- define "trimtab.labels" -}}
{{ include "trimtab.labelsWith" (list . dict) }}
{{- end }}

{{- define "trimtab.metadata" -}}
name: {{ include "trimtab.name" . | quote }}
namespace: {{ quote .Release.Namespace }}
labels: {{- include "trimtab.labels" . | nindent 2 }}
{{- end }}
