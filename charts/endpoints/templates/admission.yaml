{{- if and (include "trimtab.enabled" .) (include "trimtab.controlsThisCluster" .) (ne (toString .Values.admissionPolicies) "false") }}
{{- $lease := "trimtab-endpoints-in-use" }}
{{- $writes := ne (include "trimtab-endpoints.mode" .) "dry-run" }}
{{- /* Going back to a dry run does not end what depends on Trimtab. */}}
{{- $dependents := "" }}
{{- if and .Release.IsUpgrade (not $writes) }}
{{- $dependents = lookup "coordination.k8s.io/v1" "Lease" .Release.Namespace $lease | dig "metadata" "annotations" "trimtab.dev/dependent-services" "" }}
{{- end }}
{{- if or $writes $dependents }}
{{- /* With the release's name and namespace, so that several releases can share a cluster. */}}
{{- $suffix := printf "%s.%s" (include "trimtab.name" .) .Release.Namespace }}
{{- $labels := include "trimtab.labels" . | fromJson }}
{{- range .Files.Get "selector-guard.yaml" | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $name := print "selector." $suffix }}
{{- $_ := set $object "metadata" (dict "name" $name "labels" $labels) }}
{{- if $object.spec.policyName }}{{ $_ := set $object.spec "policyName" $name }}{{ end }}
---
{{ toYaml $object }}
{{- end }}
{{- /*
Before an uninstall removes anything, Helm deletes whatever has its hook's name. That is the Lease on which Trimtab says what
depends on it, and the policy refuses that. It takes no Pod, so it works while Trimtab is dead. Only Helm itself runs the hook.
*/}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ $lease }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $labels }}
  annotations: {helm.sh/hook: pre-delete, helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ print "uninstall." $suffix | quote }}
  labels: {{ toJson $labels }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], resourceNames: [{{ $lease }}], operations: [DELETE]}
  variables:
    - name: marks
      expression: "has(namespaceObject.metadata.deletionTimestamp) ? {} : oldObject.metadata.?annotations.orValue({})"
  validations:
    - expression: "!('trimtab.dev/dependent-services' in variables.marks)"
      reason: Forbidden
      messageExpression: >-
        'Services depend on Trimtab (' + string(variables.marks['trimtab.dev/dependent-services']) + ' at its last count), and their endpoints would freeze.'
        + ' Run `kubectl trimtab endpoints release --all -A` first. It leaves each Service that follows an EndpointPolicy:'
        + ' release that by its name, or delete it. `helm uninstall --no-hooks` skips this check'
    {{- if $writes }}
    - expression: "!('trimtab.dev/keeps-all-services' in variables.marks)"
      reason: Forbidden
      message: >-
        Trimtab keeps every Service, and their endpoints would freeze. Turn kube-controller-manager's controllers on again, upgrade
        this release to mode=annotated, and run `kubectl trimtab endpoints release --all -A`. `helm uninstall --no-hooks` skips this check
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ print "uninstall." $suffix | quote }}
  labels: {{ toJson $labels }}
spec:
  policyName: {{ print "uninstall." $suffix | quote }}
  validationActions: [Deny]
{{- end }}
{{- end }}
{{- end }}
