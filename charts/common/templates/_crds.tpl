{{/*
Creates the CRDs that the cluster lacks. They are hooks and so no part of the release: no upgrade, rollback or uninstall
can change or delete one, even after somebody has replaced it with Cluster API's own.
*/}}
{{- define "trimtab.crds" -}}
{{- if and .Values.crds.install (not .Values.kubeconfig.secretName) }}
{{- $missing := list }}
{{- $foreign := false }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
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
{{- /* The default policy would have some tools delete it before each upgrade. */}}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "hook-failed" "helm.sh/resource-policy" "keep" }}
---
{{ merge . (dict "metadata" (dict "annotations" $hook)) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
