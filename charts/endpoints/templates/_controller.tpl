{{- define "trimtab-endpoints.mode" -}}
{{ .Values.mode | default "dry-run" }}
{{- end }}

{{- define "trimtab-endpoints.controllers" -}}
{{ .Values.controllers | default (list "endpoints" "endpointslice" "mirroring") | join "," }}
{{- end }}

{{- define "trimtab-endpoints.pod" -}}
{{- $mode := include "trimtab-endpoints.mode" . }}
{{- $controllers := include "trimtab-endpoints.controllers" . | splitList "," }}
{{- if and (eq $mode "annotated") (not (without $controllers "mirroring")) }}
{{- fail "controllers: mirroring alone has nothing to do in mode annotated" }}
{{- end -}}
args:
  - {{ if eq $mode "dry-run" }}--dry-run{{ else }}--services={{ $mode }}{{ end }}
  - --controllers={{ join "," $controllers }}
  - --max-endpoints-per-slice={{ int (.Values.maxEndpointsPerSlice | default 100) }}
  {{- range .Values.externalCIDRs }}
  - {{ print "--external-cidr=" . | quote }}
  {{- end }}
  {{- if (.Values.nodeCheck).enabled }}
  - --node-check
  {{- end }}
  {{- with .Values.nodeOutageGuard }}
  {{- if .percent }}
  - --node-outage-guard={{ int .percent }}
  - --node-outage-timeout={{ .timeout | default "15m" }}
  {{- end }}
  {{- end }}
{{- end }}

{{- define "trimtab-endpoints.rules" -}}
{{- $mode := include "trimtab-endpoints.mode" . }}
{{- $controllers := include "trimtab-endpoints.controllers" . | splitList "," }}
{{- $endpoints := has "endpoints" $controllers }}
{{- $slices := has "endpointslice" $controllers }}
{{- $nodeCheck := (.Values.nodeCheck).enabled }}
{{- $mirroring := and (has "mirroring" $controllers) (ne $mode "annotated") -}}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
{{- if or $endpoints $slices }}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
{{- end }}
{{- if or $slices $nodeCheck (.Values.nodeOutageGuard).percent }}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
{{- end }}
{{- if $slices }}
- {apiGroups: [trimtab.dev], resources: [endpointpolicies], verbs: [list, watch]}
{{- end }}
{{- if or $slices $nodeCheck }}
# Only those that a policy names are read, and the Nodes' while one is silent.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
{{- end }}
{{- if or $endpoints $mirroring }}
- {apiGroups: [""], resources: [endpoints], verbs: [list, watch]}
{{- end }}
{{- if or $slices $mirroring }}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
{{- end }}

{{- if ne $mode "dry-run" }}
{{ include "trimtab.electionRules" . }}
# A standby watches the leader's renewals.
- {namespace: {{ quote .Release.Namespace }}, apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [trimtab-endpoints], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- if or $endpoints $slices }}
# A new leader reads past its cache before it takes traffic from a Pod.
- {apiGroups: [""], resources: [pods, services], verbs: [get]}
{{- end }}
{{- if $endpoints }}
- {apiGroups: [""], resources: [endpoints], verbs: [create, update, delete]}
{{- end }}
{{- if or $slices $mirroring }}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, update, delete]}
{{- end }}
{{- if $slices }}
- {apiGroups: [trimtab.dev], resources: [endpointpolicies/status], verbs: [patch]}
# For the condition and the Lease that the admission policies read.
- {apiGroups: [""], resources: [services/status], verbs: [patch]}
- {namespace: {{ quote .Release.Namespace }}, apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [trimtab-endpoints-in-use], verbs: [get, patch]}
{{- end }}
{{- if $nodeCheck }}
- {namespace: {{ quote .Release.Namespace }}, apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [trimtab-endpoints-node-check], verbs: [get, patch]}
{{- end }}
# For clusters that police owner references.
{{- if $slices }}
- {apiGroups: [""], resources: [services/finalizers], verbs: [update]}
{{- end }}
{{- if $mirroring }}
- {apiGroups: [""], resources: [endpoints/finalizers], verbs: [update]}
{{- end }}
{{- if and $endpoints (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
# OpenShift asks for this before an Endpoints may list an address of the Pod network.
- {apiGroups: [""], resources: [endpoints/restricted], verbs: [create]}
{{- end }}
{{- if and (or $slices $mirroring) (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices/restricted], verbs: [create]}
{{- end }}
{{- end }}
{{- end }}

{{/* Adds policies to the built-in roles. Whoever can write one can aim a Service at any address in externalCIDRs. */}}
{{- define "trimtab-endpoints.userRoles" -}}
{{- if and .Values.rbac.create (include "trimtab.controlsThisCluster" .) }}
{{- $verbs := dict "view" (list "get" "list" "watch") }}
{{- if .Values.rbac.editorsWritePolicies }}
{{- $_ := set $verbs "edit" (list "create" "update" "patch" "delete" "deletecollection") }}
{{- end }}
{{- range $role, $granted := $verbs }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s:%s:%s" (include "trimtab.name" $) $.Release.Namespace $role | quote }}
  labels: {{ include "trimtab.labels" $ | fromJson | merge (dict (print "rbac.authorization.k8s.io/aggregate-to-" $role) "true") | toJson }}
rules:
  - {apiGroups: [trimtab.dev], resources: [endpointpolicies], verbs: {{ toJson $granted }}}
{{- end }}
{{- end }}
{{- end }}
