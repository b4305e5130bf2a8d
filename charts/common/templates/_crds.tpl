{{/*
Creates the CRDs that the cluster lacks. Under Helm they are hooks and so no part of the release: no upgrade, rollback or
uninstall can change or delete one, even after somebody has replaced it with Cluster API's own. Helm deletes no CRD that is
a hook, but Argo CD does, under every delete policy. So where the chart is only rendered, they are plain objects that
are marked never to be pruned, and each sync brings the new fields of those in the group trimtab.dev.
*/}}
{{- define "trimtab.crds" -}}
{{- include "trimtab.crdsIn" (set (omit . "Folder") "Folder" "definitions") }}
{{- end }}

{{/* The same for the chart's folder `.Folder`. If the cluster has somebody else's CRD for one of its kinds, none is created. */}}
{{- define "trimtab.crdsIn" -}}
{{- include "trimtab.refuseOldCRDs" . }}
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
{{- if and (eq $crd.spec.group "trimtab.dev") (not (lookup "v1" "Namespace" "" "kube-system")) }}
{{- $missing = append $missing $crd }}
{{- else if not (or $installed $served) }}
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

{{/*
Stops a release whose own CRDs in the cluster lack one of its fields, since the API server would drop that field. An
installer that may make neither roles nor CRDs may be unable to read them, and is not asked to.
*/}}
{{- define "trimtab.refuseOldCRDs" -}}
{{- if and (or .Values.rbac.create (.Values.crds).install) (include "trimtab.controlsThisCluster" .) }}
{{- range $path, $_ := .Files.Glob (print .Folder "/*.yaml") }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $installed := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $isOwnGroup := eq $crd.spec.group "trimtab.dev" }}
{{- if and $installed (or $isOwnGroup (dig "metadata" "labels" "trimtab.dev/crd" "" $installed)) }}
{{- $schemas := list (first $crd.spec.versions).schema.openAPIV3Schema (first $installed.spec.versions).schema.openAPIV3Schema }}
{{- with include "trimtab.missingFields" (append $schemas "") | trim | splitList " " | first }}
{{- fail (printf "the cluster's CRD %s is older than this chart, and would drop the field %s. Nothing was changed. First run `kubectl apply -f %s` in the new sources, or `kubectl apply -f %s/%s/` after `helm pull --untar` of this chart" $crd.metadata.name . (ternary "crds/" "crds/cluster-api/" $isOwnGroup) (include "trimtab.controller" $) $.Folder) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes two schemas and their path. Gives the paths that only the first has, with spaces between. */}}
{{- define "trimtab.missingFields" -}}
{{- $wanted := index . 0 }}
{{- $present := index . 1 }}
{{- $path := index . 2 }}
{{- range $name, $field := ($wanted.items | default $wanted).properties }}
{{- $known := ($present.items | default $present).properties | default dict }}
{{- if hasKey $known $name }}
{{- include "trimtab.missingFields" (list $field (get $known $name) (print $path "." $name)) }}
{{- else }}
{{- print $path "." $name " " }}
{{- end }}
{{- end }}
{{- end }}
