{{/*
The ServiceAccount and its roles. A chart defines "<its name>.rules": a list of RBAC rules, each with a `namespace`
unless it is for the whole cluster.
*/}}
{{- define "trimtab.rbac" -}}
{{- include "trimtab.refuseForgottenValues" . }}
{{- if and .Values.serviceAccount.create (not .Values.rbac.user) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "trimtab.account" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}
{{- if and .Values.rbac.create (include "trimtab.controlsThisCluster" .) }}
{{- $scopes := dict }}
{{- range include (print (include "trimtab.controller" .) ".rules") . | fromYamlArray }}
{{- $scope := .namespace | default "" }}
{{- $_ := set $scopes $scope (append (get $scopes $scope | default list) (omit . "namespace")) }}
{{- end }}
{{- /* With the release's namespace, since roles outside it must not clash with another release's. */}}
{{- $name := printf "%s:%s" (include "trimtab.name" .) .Release.Namespace }}
{{- range $namespace, $rules := $scopes }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $metadata := dict "name" $name "labels" (include "trimtab.labels" $ | fromJson) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  {{- with $.Values.rbac.user }}
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: {{ toJson . }}}
  {{- else }}
  - {kind: ServiceAccount, name: {{ include "trimtab.account" $ | quote }}, namespace: {{ quote $.Release.Namespace }}}
  {{- end }}
{{- end }}
{{- end }}
{{- if and (.Values.flowSchema).enabled (include "trimtab.controlsThisCluster" .) }}
---
# The priority level of kube-controller-manager's Lease. Its precedence comes just after that of the built-in schema.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ printf "%s.%s" (include "trimtab.name" .) .Release.Namespace | quote }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 110
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        {{- with .Values.rbac.user }}
        - {kind: User, user: {name: {{ toJson . }}}}
        {{- else }}
        - kind: ServiceAccount
          serviceAccount: {name: {{ include "trimtab.account" . | quote }}, namespace: {{ quote .Release.Namespace }}}
        {{- end }}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update], namespaces: [{{ quote .Release.Namespace }}]}
{{- end }}
{{- end }}

{{/* Leader election. RBAC cannot limit a create to one name. */}}
{{- define "trimtab.electionRules" -}}
- {namespace: {{ quote .Release.Namespace }}, apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {namespace: {{ quote .Release.Namespace }}, apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "trimtab.controller" . }}], verbs: [get, update]}
{{- end }}
