{{- define "trimtab-servicecidr-bootstrap.pod" -}}
args:
  {{- with .Values.serviceClusterIPRange }}
  {{- if and (eq (len .) 2) (eq (contains ":" (first .)) (contains ":" (last .))) }}
  {{- fail "serviceClusterIPRange takes one range, or one IPv4 and one IPv6" }}
  {{- end }}
  - {{ print "--service-cluster-ip-range=" (join "," .) | quote }}
  {{- end }}
  {{- if .Values.dryRun }}
  - --dry-run
  {{- end }}
{{- end }}

{{- define "trimtab-servicecidr-bootstrap.rules" -}}
- {apiGroups: [networking.k8s.io], resources: [servicecidrs, ipaddresses], verbs: [list, watch]}
- {apiGroups: [networking.k8s.io], resources: [servicecidrs], resourceNames: [kubernetes], verbs: [get]}
- {apiGroups: [trimtab.dev], resources: [servicecidrpools], verbs: [list, watch]}
- {apiGroups: [""], resources: [namespaces, nodes], verbs: [list, watch]}

{{- if not .Values.dryRun }}
{{ include "trimtab.electionRules" . }}
- {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [create, patch]}
- {apiGroups: [networking.k8s.io], resources: [servicecidrs/status], verbs: [patch]}
- {apiGroups: [trimtab.dev], resources: [servicecidrpools/status], verbs: [patch]}
- {apiGroups: [""], resources: [namespaces], verbs: [create]}
# Events about objects that have no namespace go here.
- {namespace: default, apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- end }}
{{- end }}
