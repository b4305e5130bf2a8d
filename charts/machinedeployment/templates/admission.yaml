{{- /*
The policies by which the API server enforces a RolloutPolicy. Those that refuse outlive the release, since every held
change would start without them. The one that turns a version into an annotation goes: nobody would be left to read that.
*/}}
{{- if and (include "trimtab.enabled" .) (include "trimtab-machinedeployment.safeguards" .) (include "trimtab.controlsThisCluster" .) (not .Values.dryRun) }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
{{- $files := list }}
{{- range $path, $_ := .Files.Glob "safeguards/*.yaml" }}{{ $files = append $files $path }}{{ end }}
{{- if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}{{ $files = append $files "target-version.yaml" }}{{ end }}
{{- range $file := $files }}
{{- range $.Files.Get $file | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $labels := $object.metadata.labels }}
{{- /* With the release's name and namespace, so that several releases can share a cluster. */}}
{{- $name := printf "%s.%s.%s" (get $labels "trimtab.dev/rollout-hold") (include "trimtab.name" $) $.Release.Namespace }}
{{- $_ := set $object "metadata" (dict "name" $name "labels" (include "trimtab.labelsWith" (list $ $labels) | fromJson)) }}
{{- if hasPrefix "Validating" $object.kind }}{{ $_ := set $object.metadata "annotations" $keep }}{{ end }}
{{- if $object.spec.policyName }}{{ $_ := set $object.spec "policyName" $name }}{{ end }}
{{- /* A second release's mutation would take the first one's result for an edit. */}}
{{- if eq $object.kind "MutatingAdmissionPolicyBinding" }}
{{- $match := dict }}
{{- with $.Values.watchNamespace }}{{ $_ := set $match "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" .)) }}{{ end }}
{{- with $.Values.watchFilter }}{{ $_ := set $match "objectSelector" (dict "matchLabels" (dict "cluster.x-k8s.io/watch-filter" .)) }}{{ end }}
{{- with $match }}{{ $_ := set $object.spec "matchResources" . }}{{ end }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
