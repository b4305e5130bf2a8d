{{- define "trimtab.monitoring" -}}
apiVersion: v1
kind: Service
metadata: {{- include "trimtab.metadata" . | nindent 2 }}
spec:
  # Headless, so that it installs while the Service range is full.
  clusterIP: None
  # An unready replica is the one worth scraping.
  publishNotReadyAddresses: true
  selector: {{- include "trimtab.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ int .Values.metrics.port }}, targetPort: metrics}
{{- if .Values.metrics.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "trimtab.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "trimtab.labelsWith" (list . .Values.metrics.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- include "trimtab.selector" . | nindent 6 }}
  endpoints:
    - {port: metrics, interval: {{ quote .Values.metrics.serviceMonitor.interval }}}
{{- end }}
{{- if .Values.metrics.prometheusRule.enabled }}
{{- $release := printf "namespace=%q, job=%q" .Release.Namespace (include "trimtab.name" .) }}
{{- $alerts := .Subcharts.common.Files.Get "alerts.yaml" | replace `job=~"trimtab-.*"` $release | fromYaml }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "trimtab.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "trimtab.labelsWith" (list . .Values.metrics.prometheusRule.labels) }}
spec:
  groups:
    {{- range $alerts.groups }}
    {{- if has .name (list "trimtab" (include "trimtab.controller" $)) }}
    {{- list . | toYaml | nindent 4 }}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
