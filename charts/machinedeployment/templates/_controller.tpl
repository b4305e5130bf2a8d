{{/* Not empty if the safeguards run. */}}
{{- define "trimtab-machinedeployment.safeguards" -}}
{{- if or .Values.safeguardsOnly .Values.allControllers }}true{{ end }}
{{- end }}

{{- define "trimtab-machinedeployment.pod" -}}
args:
  {{- if .Values.safeguardsOnly }}
  {{- if or .Values.allControllers .Values.clusterController .Values.upstreamManager }}{{ fail "safeguardsOnly runs no other controller, so allControllers, clusterController and upstreamManager cannot be set" }}{{ end }}
  - --controllers=safeguards
  {{- else if .Values.allControllers }}
  - --controllers=all
  {{- else }}
  - --controllers=machinedeployment,machineset,machine{{ if .Values.clusterController }},cluster{{ end }}
  {{- end }}
  {{- with .Values.upstreamManager }}
  {{- if $.Values.watchFilter }}{{ fail "upstreamManager and watchFilter cannot both be set: the manager either stands aside or keeps what is not handed over" }}{{ end }}
  - --upstream-manager={{ . }}
  {{- end }}
  {{- range .Values.additionalSyncMachineLabels }}
  - {{ print "--additional-sync-machine-labels=" . | replace "$" "$$" | quote }}
  {{- end }}
  {{- range .Values.additionalSyncMachineAnnotations }}
  - {{ print "--additional-sync-machine-annotations=" . | replace "$" "$$" | quote }}
  {{- end }}
  {{- with .Values.watchNamespace }}
  - --namespace={{ . }}
  {{- end }}
  {{- with .Values.watchFilter }}
  - --watch-filter={{ . }}
  {{- end }}
  {{- with .Values.prometheusURL }}
  - {{ print "--prometheus-url=" . | replace "$" "$$" | quote }}
  {{- end }}
  {{- if .Values.dryRun }}
  - --dry-run
  {{- end }}
{{- end }}

{{- define "trimtab-machinedeployment.rules" -}}
{{- if include "trimtab-machinedeployment.safeguards" . }}
- {apiGroups: [trimtab.dev], resources: [rolloutpolicies], verbs: [list, watch]}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]{{ with .Values.watchNamespace }}, resourceNames: [{{ quote . }}]{{ end }}}
- {apiGroups: [admissionregistration.k8s.io], resources: [validatingadmissionpolicies, validatingadmissionpolicybindings], verbs: [list, watch]}
- {namespace: {{ .Values.watchNamespace | default "" | quote }}, apiGroups: [cluster.x-k8s.io], resources: [clusterclasses], verbs: [list, watch]}
{{- if not .Values.dryRun }}
- {apiGroups: [trimtab.dev], resources: [rolloutpolicies/status], verbs: [patch]}
{{- end }}
{{- end }}
{{ include (ternary "trimtab-machinedeployment.safeguardRules" "trimtab-machinedeployment.machineRules" (eq true (.Values.safeguardsOnly | default false))) . }}
{{- end }}

{{/* No Secret, and no right to create or delete a Machine. */}}
{{- define "trimtab-machinedeployment.safeguardRules" -}}
{{- $scope := printf "namespace: %q" (.Values.watchNamespace | default "") }}
{{- $own := printf "%s, apiGroups: [cluster.x-k8s.io]" $scope }}
{{- $providers := printf `%s, apiGroups: [infrastructure.cluster.x-k8s.io, bootstrap.cluster.x-k8s.io], resources: ["*"]` $scope -}}
- { {{ $own }}, resources: [machinedeployments, machinesets, machines, clusters, machinepools], verbs: [list, watch]}
# For the finalizer that keeps a template in use from being pruned. RBAC has no pattern for "every kind of template".
- { {{ $providers }}, verbs: [get, list{{ if not .Values.dryRun }}, patch{{ end }}]}
# Some hosted control planes are in this group.
- { {{ $scope }}, apiGroups: [infrastructure.cluster.x-k8s.io], resources: ["*"], verbs: [watch]}
# The patch is an annotation, which has a provider try again once its rollout is allowed.
- { {{ $scope }}, apiGroups: [controlplane.cluster.x-k8s.io], resources: ["*"], verbs: [list, watch{{ if not .Values.dryRun }}, patch{{ end }}]}
- { {{ $scope }}, apiGroups: [apps], resources: [controllerrevisions], verbs: [list, watch]}
{{- if not .Values.dryRun }}
{{ include "trimtab.electionRules" . }}
- { {{ $scope }}, apiGroups: [""], resources: [events], verbs: [create, patch]}
- { {{ $own }}, resources: [machinedeployments, machinedeployments/status, machinesets, machines, clusters, clusters/status], verbs: [patch]}
# Only as a dry run, to see the admission policies refuse it.
- { {{ $own }}, resources: [machinesets], verbs: [create]}
- { {{ $scope }}, apiGroups: [apps], resources: [controllerrevisions], verbs: [create, patch, delete]}
# For clusters that police owner references.
- { {{ $own }}, resources: [machinedeployments/finalizers], verbs: [update]}
{{- end }}
{{- end }}

{{- define "trimtab-machinedeployment.machineRules" -}}
{{- $scope := printf "namespace: %q" (.Values.watchNamespace | default "") }}
{{- $own := printf "%s, apiGroups: [cluster.x-k8s.io]" $scope }}
{{- $addons := printf "%s, apiGroups: [addons.cluster.x-k8s.io]" $scope }}
{{- $controlPlanes := printf `%s, apiGroups: [controlplane.cluster.x-k8s.io], resources: ["*"]` $scope }}
{{- $all := .Values.allControllers }}
{{- $cluster := or $all .Values.clusterController }}
{{- $providers := printf `%s, apiGroups: [infrastructure.cluster.x-k8s.io, bootstrap.cluster.x-k8s.io], resources: ["*"]` $scope -}}
- { {{ $own }}, resources: [machinedeployments, machinesets, machines, clusters, machinedrainrules], verbs: [list, watch]}
- { {{ $own }}, resources: [machines], verbs: [get]}
- { {{ $providers }}, verbs: [get, list, watch]}
- { {{ $controlPlanes }}, verbs: [list, watch]}
- { {{ $scope }}, apiGroups: [apps], resources: [controllerrevisions], verbs: [list, watch]}
- { {{ $scope }}, apiGroups: [""], resources: [secrets], verbs: [list, watch]
  {{- with .Values.clusterNames }}, resourceNames: [{{ range . }}{{ print . "-kubeconfig" | quote }}, {{ end }}]{{ end }}}
{{- if or $all .Values.watchFilter }}
- { {{ $own }}, resources: [machinehealthchecks], verbs: [list, watch]}
{{- end }}
{{- if $cluster }}
- { {{ $controlPlanes }}, verbs: [get]}
# A Cluster with either of these is left alone.
- { {{ $own }}, resources: [machinepools], verbs: [list, watch]}
- {apiGroups: [runtime.cluster.x-k8s.io], resources: [extensionconfigs], verbs: [list, watch]}
{{- end }}
{{- if $all }}
- { {{ $own }}, resources: [clusters], verbs: [get]}
- { {{ $addons }}, resources: [clusterresourcesets, clusterresourcesetbindings], verbs: [list, watch]}
- { {{ $scope }}, apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
{{- if not .Values.clusterNames }}
- { {{ $scope }}, apiGroups: [""], resources: [secrets], verbs: [get]}
{{- end }}
{{- end }}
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
{{- if $cluster }}
- { {{ $own }}, resources: [clusters, clusters/status], verbs: [patch]}
- { {{ $controlPlanes }}, verbs: [patch, delete]}
{{- end }}
{{- if $all }}
- { {{ $own }}, resources: [machinehealthchecks, machinehealthchecks/status], verbs: [patch]}
- { {{ $addons }}, resources: [clusterresourcesets, clusterresourcesets/status], verbs: [patch]}
- { {{ $addons }}, resources: [clusterresourcesetbindings], verbs: [create, patch, delete]}
# The three deletes are likewise only for giving these an owner.
- { {{ $own }}, resources: [machinehealthchecks], verbs: [delete]}
- { {{ $scope }}, apiGroups: [""], resources: [configmaps], verbs: [patch, delete]}
{{- if not .Values.clusterNames }}
- { {{ $scope }}, apiGroups: [""], resources: [secrets], verbs: [create, patch, delete]}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
