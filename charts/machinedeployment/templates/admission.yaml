{{- /*
The policies by which the API server enforces a RolloutPolicy. They outlive the release, since every held change would
start without them.
*/}}
{{- if and (include "trimtab.enabled" .) (include "trimtab-machinedeployment.safeguards" .) (include "trimtab.controlsThisCluster" .) (not .Values.dryRun) }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
{{- range .Files.Get "rollout-hold.yaml" | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $labels := $object.metadata.labels }}
{{- /* With the release's name and namespace, so that several releases can share a cluster. */}}
{{- $name := printf "%s.%s.%s" (get $labels "trimtab.dev/rollout-hold") (include "trimtab.name" $) $.Release.Namespace }}
{{- $_ := set $object "metadata" (dict "name" $name "annotations" $keep "labels" (include "trimtab.labelsWith" (list $ $labels) | fromJson)) }}
{{- if $object.spec.policyName }}{{ $_ := set $object.spec "policyName" $name }}{{ end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
