{{- define "trimtab-apiserver-endpoints.pod" -}}
{{- $reconciler := .Values.reconciler | default "lease" }}
{{- $port := .Values.securePort | default 6443 | int }}
{{- $checks := ne (toString .Values.healthChecks) "false" }}
{{- $static := eq $reconciler "static" }}
{{- if ne $static (not (empty .Values.addresses)) }}
{{- fail "addresses is required when reconciler is static, and must be empty otherwise" }}
{{- end }}
{{- if ne (eq $reconciler "master-count") (gt (int .Values.apiServerCount) 0) }}
{{- fail "apiServerCount is required when reconciler is master-count, and must be 0 otherwise" }}
{{- end }}
{{- if not (or $static $checks) }}
{{- fail "healthChecks can be false only when reconciler is static" }}
{{- end }}
{{- $files := dict "client-ca-file" (.Values.authentication).clientCAFile "requestheader-client-ca-file" (.Values.authentication).requestHeaderClientCAFile -}}
# The Pod network may need the Service that this controller keeps, unless that is another cluster's.
hostNetwork: {{ not (and $static .Values.kubeconfig.secretName) }}
daemonSet: {{ not $static }}
args:
  - --reconciler={{ $reconciler }}
  - --secure-port={{ $port }}
  {{- range .Values.addresses }}
  - {{ print "--address=" . | quote }}
  {{- else }}
  - --advertise-address=$(HOST_IP)
  {{- end }}
  {{- with int .Values.apiServerCount }}
  - --apiserver-count={{ . }}
  {{- end }}
  {{- if not $checks }}
  - --health-checks=false
  {{- end }}
  {{- if .Values.dryRun }}
  - --dry-run
  {{- end }}
  {{- range $flag, $path := $files }}
  {{- if $path }}
  - --{{ $flag }}={{ $path }}
  {{- end }}
  {{- end }}
{{- if not .Values.kubeconfig.secretName }}
# Never the in-cluster address, which leads nowhere until this controller has written.
apiServers:
  {{- range .Values.apiServers }}
  - {{ quote . }}
  {{- end }}
  {{- range .Values.addresses }}
  - "https://{{ if contains ":" . }}[{{ . }}]{{ else }}{{ . }}{{ end }}:{{ $port }}"
  {{- else }}
  - "https://[$(HOST_IP)]:{{ $port }}"
  {{- end }}
{{- end }}
{{- if not $static }}
nodeSelector: {node-role.kubernetes.io/control-plane: ""}
env:
  - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
{{- end }}
{{- /* Folders, since the mount of a single file keeps the old content once that is replaced by a rename. */}}
{{- $paths := list }}
{{- range values $files | compact }}{{ $paths = append $paths (dir .) | uniq | sortAlpha }}{{ end }}
{{- if or (has "/" $paths) (has "/etc" $paths) }}{{ fail "authentication: a CA file's folder is mounted, so it cannot be / or /etc" }}{{ end }}
{{- $users := list (.Values.podSecurityContext).runAsUser (.Values.securityContext).runAsUser | toStrings }}
{{- if and $paths (has "0" $users) }}{{ fail "authentication: a CA file's folder is mounted, and root could read the keys in it: do not set runAsUser to 0" }}{{ end }}
volumes:
  {{- range $number, $path := $paths }}
  - {name: ca-{{ $number }}, hostPath: {path: {{ quote $path }}, type: Directory}}
  {{- end }}
volumeMounts:
  {{- range $number, $path := $paths }}
  - {name: ca-{{ $number }}, mountPath: {{ quote $path }}, readOnly: true}
  {{- end }}
{{- end }}

{{- define "trimtab-apiserver-endpoints.rules" -}}
{{- $reconciler := .Values.reconciler | default "lease" }}
{{- $static := eq $reconciler "static" }}
{{- $authentication := .Values.authentication | default dict | values | compact -}}
- {namespace: default, apiGroups: [""], resources: [services], resourceNames: [kubernetes], verbs: [get, list, watch]}
- {namespace: default, apiGroups: [""], resources: [endpoints], resourceNames: [kubernetes], verbs: [list, watch]}
- {namespace: default, apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes, kubernetes-trimtab], verbs: [list, watch]}
# It gives the address of a Service that must be made again.
- {apiGroups: [networking.k8s.io], resources: [servicecidrs], resourceNames: [kubernetes], verbs: [get]}
{{- if not $static }}
- {namespace: {{ quote .Release.Namespace }}, apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
{{- end }}
{{- if $authentication }}
- {namespace: kube-system, apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [list, watch]}
{{- end }}

{{- if not .Values.dryRun }}
- {namespace: default, apiGroups: [""], resources: [services, endpoints], verbs: [create]}
- {namespace: default, apiGroups: [""], resources: [endpoints], resourceNames: [kubernetes], verbs: [patch]}
- {namespace: default, apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create]}
- {namespace: default, apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes, kubernetes-trimtab], verbs: [patch, delete]}
- {namespace: default, apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- if $static }}
{{ include "trimtab.electionRules" . }}
{{- else }}
# Each process has a Lease of its own, with a random name.
- {namespace: {{ quote .Release.Namespace }}, apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch, delete]}
{{- end }}
{{- if $authentication }}
- {namespace: kube-system, apiGroups: [""], resources: [configmaps], verbs: [create]}
- {namespace: kube-system, apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [update]}
{{- end }}
{{- end }}
{{- end }}
