{{/*
The Deployment or DaemonSet. A chart defines "<its name>.pod" with what is its own: `args`, and optionally `env`,
`apiServers`, `volumes`, `volumeMounts`, `nodeSelector`, `hostNetwork` and `daemonSet`. Subcharts share one set of
template names, so each chart's must differ.

Users' values go through toJson. toYaml can leave a Unicode line separator bare, and what follows it is not indented.
*/}}
{{- define "trimtab.workload" -}}
{{- $own := include (print (include "trimtab.controller" .) ".pod") . | fromYaml -}}
{{- /* The defaults of values.spec.yaml again, for an upgrade with --reuse-values from a release that lacked these values. */ -}}
{{- $podSecurity := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") -}}
{{- $security := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
{{- $selector := include "trimtab.selector" . | fromYaml -}}
apiVersion: apps/v1
kind: {{ if $own.daemonSet }}DaemonSet{{ else }}Deployment{{ end }}
metadata: {{- include "trimtab.metadata" . | nindent 2 }}
spec:
  {{- if not $own.daemonSet }}
  replicas: {{ int .Values.replicas }}
  {{- if $own.hostNetwork }}
  # A new Pod needs the host port that an old one holds.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  {{- end }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{ include "trimtab.labelsWith" (list . .Values.podLabels) }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "trimtab.account" . | quote }}
      automountServiceAccountToken: {{ not .Values.kubeconfig.secretName }}
      # A Service named trimtab-something would otherwise set TRIMTAB_* variables.
      enableServiceLinks: false
      {{- if $own.hostNetwork }}
      hostNetwork: true
      # The cluster's DNS needs the kubernetes Service.
      dnsPolicy: Default
      {{- end }}
      securityContext: {{ ternary .Values.podSecurityContext $podSecurity (kindIs "map" .Values.podSecurityContext) | toJson }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") (.Values.nodeSelector | default $own.nodeSelector | default dict) | toJson }}
      {{- range $field, $value := pick .Values "priorityClassName" "imagePullSecrets" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if and .Values.topologySpreadConstraints (not $own.daemonSet) }}
      topologySpreadConstraints:
        {{- range .Values.topologySpreadConstraints }}
        - {{ set (deepCopy .) "labelSelector" (.labelSelector | default (dict "matchLabels" $selector)) | toJson }}
        {{- end }}
      {{- end }}
      {{- $volumes := concat ($own.volumes | default list) (.Values.extraVolumes | default list) }}
      {{- $mounts := concat ($own.volumeMounts | default list) (.Values.extraVolumeMounts | default list) }}
      {{- with .Values.kubeconfig.secretName }}
      {{- $items := dict "key" $.Values.kubeconfig.key "path" "config" | list }}
      {{- $volumes = append $volumes (dict "name" "kubeconfig" "secret" (dict "secretName" . "items" $items)) }}
      {{- $mounts = append $mounts (dict "name" "kubeconfig" "mountPath" "/etc/trimtab" "readOnly" true) }}
      {{- end }}
      {{- with $volumes }}
      volumes: {{ toJson . }}
      {{- end }}
      containers:
        - name: controller
          {{- with .Values.image }}
          image: "{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}"
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            {{- range $own.args }}
            - {{ quote . }}
            {{- end }}
            {{- range $own.apiServers | default .Values.apiServers }}
            - {{ print "--api-server=" . | quote }}
            {{- end }}
            {{- if .Values.kubeconfig.secretName }}
            - --kubeconfig=/etc/trimtab/config
            {{- end }}
            - --http-address=:{{ int .Values.metrics.port }}
            - {{ print "--log-level=" .Values.logLevel | quote }}
            - --log-format={{ .Values.logFormat }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with concat ($own.env | default list) (.Values.extraEnv | default list) }}
          env: {{ toJson . }}
          {{- end }}
          {{- with $mounts }}
          volumeMounts: {{ toJson . }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ int .Values.metrics.port }}}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 5
          resources: {{ .Values.resources | default dict | toJson }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{ ternary .Values.securityContext $security (kindIs "map" .Values.securityContext) | toJson }}
{{- if (.Values.networkPolicy).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "trimtab.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: {{ int .Values.metrics.port }}}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
  # Allowing all is not the same as no rule, in a namespace that denies by default.
  egress: {{ .Values.networkPolicy.egress | default (list dict) | toJson }}
{{- end }}
{{- if and .Values.podDisruptionBudget.enabled (not $own.daemonSet) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "trimtab.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
{{- end }}
{{- end }}
