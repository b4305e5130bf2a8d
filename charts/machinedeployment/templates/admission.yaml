{{- if and (include "trimtab.enabled" .) .Values.admissionPolicy (not .Values.dryRun) }}
{{- if not (include "trimtab-machinedeployment.safeguards" .) }}{{ fail "admissionPolicy needs safeguardsOnly or allControllers: nothing else could lift a pause that it protects" }}{{ end }}
{{- if not (include "trimtab.controlsThisCluster" .) }}{{ fail "admissionPolicy can be installed only in the cluster that Trimtab controls" }}{{ end }}
{{- $name := printf "%s.%s" (include "trimtab.name" .) .Release.Namespace }}
{{- $user := .Values.rbac.user | default (printf "system:serviceaccount:%s:%s" .Release.Namespace (include "trimtab.account" .)) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # A request in another version is converted to this one first.
    matchPolicy: Equivalent
    resourceRules:
      - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [machinedeployments], operations: [UPDATE]}
    {{- with .Values.watchNamespace }}
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}}
    {{- end }}
    {{- with .Values.watchFilter }}
    objectSelector: {matchLabels: {cluster.x-k8s.io/watch-filter: {{ quote . }}}}
    {{- end }}
  matchConditions:
    - name: under-a-rollout-policy
      expression: has(oldObject.metadata.annotations) && 'trimtab.dev/rollout-policies' in oldObject.metadata.annotations
    - name: left-unpaused
      expression: "!object.spec.?paused.orValue(false)"
    - name: not-by-trimtab
      expression: {{ printf "request.userInfo.username != %s" (toJson $user) | toJson }}
  variables:
    - {name: machine, expression: object.spec.template.spec}
    - {name: oldMachine, expression: oldObject.spec.template.spec}
  validations:
    - expression: "!oldObject.spec.?paused.orValue(false)"
      message: >-
        a RolloutPolicy decides when spec.paused is lifted: leave the field out of the manifest, or run
        `trimtab-machinedeployment rollout resume NAME` to end a pause of your own
    - expression: >-
        'trimtab.dev/first-machines' in oldObject.metadata.annotations
        || variables.machine.?version == variables.oldMachine.?version
        && variables.machine.?infrastructureRef == variables.oldMachine.?infrastructureRef
        && variables.machine.?bootstrap == variables.oldMachine.?bootstrap
        && variables.machine.?failureDomain == variables.oldMachine.?failureDomain
        && object.spec.?rollout.?after == oldObject.spec.?rollout.?after
      message: >-
        a rollout is under way, and this edit would join it before any RolloutPolicy has allowed it: wait for its end, or run
        `trimtab-machinedeployment rollout pause NAME`, edit, and `rollout resume NAME`
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
{{- end }}
