{{/*
Creates the CRDs that the cluster lacks. Under Helm they are hooks and so no part of the release: no upgrade, rollback or
uninstall can change or delete one, even after somebody has replaced it with Cluster API's own. Helm deletes no CRD that is
a hook, but Argo CD does, under every delete policy. So where the chart is only rendered, they are plain objects that
are marked never to be pruned.
*/}}
{{- define "trimtab.crds" -}}
{{- include "trimtab.crdsIn" (set (omit . "Folder") "Folder" "definitions") }}
{{- end }}

{{/* The same for the chart's folder `.Folder`. If the cluster has somebody else's CRD for one of its kinds, none is created. */}}
{{- define "trimtab.crdsIn" -}}
{{- if and (.Values.crds).install (include "trimtab.controlsThisCluster" .) }}
{{- $missing := list }}
{{- $foreign := false }}
{{- range $path, $_ := .Files.Glob (print .Folder "/*.yaml") }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $installed := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- /* `helm template` cannot look anything up, but may be told what is served. */}}
{{- $served := false }}
{{- range $.Capabilities.APIVersions }}
{{- if and (hasPrefix (print $crd.spec.group "/") .) (hasSuffix (print "/" $crd.spec.names.kind) .) }}{{ $served = true }}{{ end }}
{{- end }}
{{- if not (or $installed $served) }}
{{- $missing = append $missing $crd }}
{{- else if not (dig "metadata" "labels" "trimtab.dev/crd" "" $installed) }}
{{- $foreign = true }}
{{- end }}
{{- end }}
{{- if not $foreign }}
{{- range $missing }}
{{- $marks := dict "helm.sh/resource-policy" "keep" }}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
{{- $_ := set $marks "helm.sh/hook" "pre-install,pre-upgrade" }}
{{- else }}
{{- $_ := set $marks "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- $_ := set $marks "argocd.argoproj.io/compare-options" "IgnoreExtraneous" }}
{{- end }}
---
{{ merge . (dict "metadata" (dict "annotations" $marks)) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
