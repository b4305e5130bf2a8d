{{- define "trimtab-endpoints.pod" -}}
{{- if and (eq .Values.mode "annotated") (not (without .Values.controllers "mirroring")) }}
{{- fail "controllers: mirroring alone has nothing to do in mode annotated" }}
{{- end -}}
args:
  - {{ if eq .Values.mode "dry-run" }}--dry-run{{ else }}--services={{ .Values.mode }}{{ end }}
  - --controllers={{ join "," .Values.controllers }}
  - --max-endpoints-per-slice={{ int .Values.maxEndpointsPerSlice }}
{{- end }}

{{- define "trimtab-endpoints.rules" -}}
{{- $endpoints := has "endpoints" .Values.controllers }}
{{- $slices := has "endpointslice" .Values.controllers }}
{{- $mirroring := and (has "mirroring" .Values.controllers) (ne .Values.mode "annotated") -}}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
{{- if or $endpoints $slices }}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
{{- end }}
{{- if $slices }}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
{{- end }}
{{- if or $endpoints $mirroring }}
- {apiGroups: [""], resources: [endpoints], verbs: [list, watch]}
{{- end }}
{{- if or $slices $mirroring }}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
{{- end }}

{{- if ne .Values.mode "dry-run" }}
{{ include "trimtab.electionRules" . }}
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
