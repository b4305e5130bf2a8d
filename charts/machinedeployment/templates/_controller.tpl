{{- define "controller.pod" -}}
args:
  - --controllers=machinedeployment,machineset,machine{{ if .Values.clusterController }},cluster{{ end }}
  {{- with .Values.watchNamespace }}
  - --namespace={{ . }}
  {{- end }}
  {{- with .Values.watchFilter }}
  - --watch-filter={{ . }}
  {{- end }}
  {{- if .Values.dryRun }}
  - --dry-run
  {{- end }}
{{- end }}

{{- define "controller.rules" -}}
{{- $scope := printf "namespace: %q" .Values.watchNamespace }}
{{- $own := printf "%s, apiGroups: [cluster.x-k8s.io]" $scope }}
{{- $providers := printf `%s, apiGroups: [infrastructure.cluster.x-k8s.io, bootstrap.cluster.x-k8s.io], resources: ["*"]` $scope -}}
- { {{ $own }}, resources: [machinedeployments, machinesets, machines, clusters, machinedrainrules], verbs: [list, watch]}
- { {{ $own }}, resources: [machines], verbs: [get]}
- { {{ $providers }}, verbs: [get, list, watch]}
- { {{ $scope }}, apiGroups: [controlplane.cluster.x-k8s.io], resources: ["*"], verbs: [list, watch]}
- { {{ $scope }}, apiGroups: [apps], resources: [controllerrevisions], verbs: [list, watch]}
- { {{ $scope }}, apiGroups: [""], resources: [secrets], verbs: [list, watch]
  {{- with .Values.clusterNames }}, resourceNames: [{{ range . }}{{ print . "-kubeconfig" | quote }}, {{ end }}]{{ end }}}
# A provider's CRD says which contract it follows.
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
# These show whether Cluster API's own manager is there.
- {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations], verbs: [list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [controller-leader-election-capi], verbs: [list, watch]}

{{- if not .Values.dryRun }}
{{ include "trimtab.electionRules" . }}
- { {{ $scope }}, apiGroups: [""], resources: [events], verbs: [create, patch]}
- { {{ $own }}, resources: [machinesets, machines], verbs: [create, patch, delete]}
- { {{ $own }}, resources: [machinedeployments, machinedeployments/status, machinesets/status, machines/status], verbs: [patch]}
- { {{ $scope }}, apiGroups: [apps], resources: [controllerrevisions], verbs: [create, patch, delete]}
- { {{ $providers }}, verbs: [create, patch, delete]}
# For clusters that police owner references. There, giving a deployment an owner takes the right to delete it.
- { {{ $own }}, resources: [machinedeployments/finalizers, machinesets/finalizers, machines/finalizers], verbs: [update]}
- { {{ $own }}, resources: [machinedeployments], verbs: [delete]}
{{- if .Values.clusterController }}
- { {{ $own }}, resources: [clusters, clusters/status], verbs: [patch]}
- { {{ $own }}, resources: [clusters/finalizers], verbs: [update]}
{{- end }}
{{- end }}
{{- end }}
