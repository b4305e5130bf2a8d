# Turns an edit of a guarded Cluster's version into the annotation trimtab.dev/target-version. Without this the edit is
# refused. It needs Kubernetes 1.36. The chart installs it where it can; without the chart, run
# `kubectl apply -f manifests/target-version.yaml`.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: target-version.trimtab.dev
  labels: {trimtab.dev/rollout-hold: target-version}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    matchPolicy: Equivalent
    resourceRules:
      - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [clusters], operations: [UPDATE]}
    objectSelector:
      matchExpressions: [{key: trimtab.dev/rollout-guarded, operator: Exists}]
  matchConditions:
    - name: has-a-version
      expression: >-
        oldObject.?spec.?topology.?version.hasValue() && object.?spec.?topology.?version.hasValue()
        && has(oldObject.metadata.annotations) && 'trimtab.dev/rollout-record' in object.metadata.?annotations.orValue({})
  variables:
    - name: writer
      expression: string(request.options.?fieldManager.orValue(''))
    - name: isTrimtab
      expression: variables.writer == 'trimtab-machinedeployment'
    - name: isEdited
      expression: object.spec.topology.version != oldObject.spec.topology.version
    # That is left to be refused, as it would be without Trimtab.
    - name: isLowered
      expression: >-
        isSemver(object.spec.topology.version, true) && isSemver(oldObject.spec.topology.version, true)
        && semver(object.spec.topology.version, true).isLessThan(semver(oldObject.spec.topology.version, true))
    - name: marks
      expression: object.metadata.annotations
    # Such a writer sends the version each time, so the old one means that it has taken its edit back.
    - name: sendsAll
      expression: >-
        variables.writer == 'kubectl-client-side-apply'
        || dyn(object).metadata.?managedFields.orValue([]).exists(it, it.manager == variables.writer && it.operation == 'Apply')
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.isEdited && !variables.isLowered && !variables.isTrimtab ? [
          JSONPatch{op: 'add', path: '/metadata/annotations/trimtab.dev~1target-version', value: object.spec.topology.version},
          JSONPatch{op: 'add', path: '/metadata/annotations/trimtab.dev~1target-version-by', value: variables.writer},
          JSONPatch{op: 'replace', path: '/spec/topology/version', value: oldObject.spec.topology.version}]
          : !variables.isEdited && variables.sendsAll && 'trimtab.dev/target-version' in variables.marks
          && variables.marks[?'trimtab.dev/target-version'] == oldObject.metadata.annotations[?'trimtab.dev/target-version']
          && variables.marks[?'trimtab.dev/target-version-by'] == optional.of(variables.writer) ? [
          JSONPatch{op: 'remove', path: '/metadata/annotations/trimtab.dev~1target-version'},
          JSONPatch{op: 'remove', path: '/metadata/annotations/trimtab.dev~1target-version-by'}]
          : []
    # Written from here, the field keeps its owner, whose next server-side apply then meets no conflict.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.isTrimtab && 'trimtab.dev/allowed-version' in variables.marks
          && !('trimtab.dev/allowed-version' in oldObject.metadata.annotations) ? [
          JSONPatch{op: 'replace', path: '/spec/topology/version', value: variables.marks['trimtab.dev/allowed-version']}]
          : []
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: target-version.trimtab.dev
  labels: {trimtab.dev/rollout-hold: target-version}
spec:
  policyName: target-version.trimtab.dev
