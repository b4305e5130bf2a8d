{{/*
Refuses an upgrade that forgets a value. With any --set or --values, and without --reuse-values, Helm puts every other value
back to its default. So a value that has `guards` in values.spec.yaml has no default in values.yaml, and one that is absent
may not take an argument from the running Pods. Where the chart is only rendered, nothing can be looked up or forgotten.
*/}}
{{- define "trimtab.refuseForgottenValues" -}}
{{- if and .Release.IsUpgrade (include "trimtab.enabled" .) }}
{{- $forgotten := dict }}
{{- $container := include "trimtab.runningContainer" . | fromJson }}
{{- $running := $container.args | default list }}
{{- $own := include (print (include "trimtab.controller" .) ".pod") . | fromYaml }}
{{- $next := concat ($own.args | default list) (.Values.extraArgs | default list) }}
{{- $spec := .Files.Get "values.spec.yaml" | fromYaml }}
{{- $isExtra := false }}
{{- range $argument := $running }}
{{- if has $argument $next }}
{{- else if $isExtra }}
{{- $_ := set $forgotten "extraArgs" (regexReplaceAll "=.*" $argument "") }}
{{- else if hasPrefix "--kubeconfig=" $argument }}
{{- $_ := set $forgotten "kubeconfig.secretName" $argument }}
{{- else }}
{{- range $path, $entry := $spec }}
{{- if and $entry.guards (regexMatch $entry.guards $argument) }}{{ $_ := set $forgotten $path $argument }}{{ end }}
{{- end }}
{{- end }}
{{- /* The last argument that the chart makes itself. */}}
{{- $isExtra = or $isExtra (hasPrefix "--log-format=" $argument) }}
{{- end }}
{{- if and (not $running) .Values.rbac.create (include "trimtab.controlsThisCluster" .) }}
{{- $forgotten = include "trimtab.valuesBehindRights" . | fromJson }}
{{- end }}
{{- $named := list }}
{{- range $path, $evidence := $forgotten }}
{{- $keys := splitList "." $path }}
{{- $parent := $.Values }}
{{- range initial $keys }}{{ $parent = index $parent . | default dict }}{{ end }}
{{- if not (hasKey $parent (last $keys)) }}{{ $named = append $named (printf "%s (now %s)" $path $evidence) }}{{ end }}
{{- end }}
{{- /* No registry serves the default of the sources. */}}
{{- $isUnserved := and (hasPrefix "trimtab.dev/" .Values.image.repository) (ne .Values.image.pullPolicy "Never") }}
{{- if and $isUnserved $container.image (not (hasPrefix "trimtab.dev/" $container.image)) }}
{{- $named = append $named (printf "image.repository (now %s; for an image that the Nodes have loaded, set image.pullPolicy=Never)" $container.image) }}
{{- end }}
{{- with $named }}
{{- fail (printf "this upgrade forgets %s. Add --reuse-values, or give each of these, even if you want its default. An empty list is --set-json 'NAME=[]'" (join ", " .)) }}
{{- end }}
{{- end }}
{{- end }}

{{/* The controller's container in the release's Pods, as JSON. Its labels find it, since its name may be the forgotten value. */}}
{{- define "trimtab.runningContainer" -}}
{{- $selector := include "trimtab.selector" . | fromYaml }}
{{- $container := dict }}
{{- range $kind := eq (include "trimtab.controller" .) "trimtab-apiserver-endpoints" | ternary (list "Deployment" "DaemonSet") (list "Deployment") }}
{{- range (lookup "apps/v1" $kind $.Release.Namespace "").items }}
{{- if deepEqual .spec.selector.matchLabels $selector }}
{{- range .spec.template.spec.containers }}
{{- if eq .name "controller" }}{{ $container = . }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $container }}
{{- end }}

{{/* For a release without Pods, which only grants rights to rbac.user: the values that its role shows to be set. */}}
{{- define "trimtab.valuesBehindRights" -}}
{{- $name := printf "%s:%s" (include "trimtab.name" .) .Release.Namespace }}
{{- $values := dict }}
{{- range (lookup "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "" $name).subjects }}
{{- if eq .kind "User" }}{{ $_ := set $values "rbac.user" .name }}{{ end }}
{{- end }}
{{- if and $values (eq (include "trimtab.controller" .) "trimtab-endpoints") }}
{{- range (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" $name).rules }}
{{- if has "create" .verbs }}{{ $_ := set $values "mode" "one that writes" }}{{ end }}
{{- end }}
{{- end }}
{{- toJson $values }}
{{- end }}
