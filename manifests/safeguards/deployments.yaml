# How the API server holds the rollout of a MachineDeployment. The chart installs the same; without it, run
# `kubectl apply -f manifests/safeguards/`. Only sets that Trimtab has marked are affected.
# Deleting these starts every held change at once: use `kubectl trimtab rollout release` first.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: new-sets.trimtab.dev
  labels: {trimtab.dev/rollout-hold: new-sets}
spec:
  # A new set is refused unless each guarded set of its deployment admits its template.
  failurePolicy: Fail
  paramKind: {apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineSet}
  matchConstraints:
    matchPolicy: Equivalent
    resourceRules:
      - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [machinesets], operations: [CREATE]}
    objectSelector:
      matchExpressions: [{key: cluster.x-k8s.io/deployment-name, operator: Exists}]
  variables:
    - name: deployment
      expression: object.metadata.labels['cluster.x-k8s.io/deployment-name']
    - name: marks
      expression: params.metadata.?annotations.orValue({})
    - name: own
      expression: object.metadata.?annotations.orValue({})
    - name: isGuarded
      expression: >-
        params.metadata.labels['cluster.x-k8s.io/deployment-name'] == variables.deployment
        && !has(params.metadata.deletionTimestamp)
        && ('trimtab.dev/rollout-record' in variables.marks || 'trimtab.dev/rollout-policies' in variables.marks)
    # Or restored: it has had a life before. The manager makes a set with neither a record nor a finalizer.
    - name: isMoved
      expression: >-
        'trimtab.dev/rollout-record' in variables.own
        || 'trimtab.dev/rollout-policies' in variables.own
        && 'cluster.x-k8s.io/machineset' in object.metadata.?finalizers.orValue([])
        && request.options.?fieldManager.orValue('') != 'trimtab-machinedeployment'
    - name: machine
      expression: object.spec.template.spec
    - name: version
      expression: string(variables.machine.?version.orValue(''))
    - name: step
      expression: >-
        ['new', variables.version.startsWith('v') ? variables.version.substring(1) : variables.version,
        string(variables.machine.infrastructureRef.apiGroup),
        string(variables.machine.infrastructureRef.kind),
        string(variables.machine.infrastructureRef.name),
        string(variables.machine.bootstrap.?configRef.?apiGroup.orValue('')),
        string(variables.machine.bootstrap.?configRef.?kind.orValue('')),
        string(variables.machine.bootstrap.?configRef.?name.orValue('')),
        string(variables.machine.bootstrap.?dataSecretName.orValue('')),
        string(variables.machine.?failureDomain.orValue(''))].join('/')
    - name: key
      expression: request.namespace + '/' + variables.deployment
  validations:
    # A set that is admitted must be guarded in its turn.
    - expression: >-
        !variables.isGuarded || variables.isMoved
        || 'trimtab.dev/rollout-policies' in variables.own
        && variables.marks[?'trimtab.dev/rollout-admits'].orValue('') == variables.step
      message: Trimtab holds this rollout, see the deployment's condition RolloutHeld
      messageExpression: >-
        'Trimtab holds the rollout of ' + variables.key + ': '
        + variables.marks[?'trimtab.dev/rollout-waits-for'].orValue('no RolloutPolicy has allowed this change')
        + '. See it with `kubectl trimtab rollout approve ' + variables.key
        + ' --dry-run`, or end the guard with `kubectl trimtab rollout release ' + variables.key + '`'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: new-sets.trimtab.dev
  labels: {trimtab.dev/rollout-hold: new-sets}
spec:
  policyName: new-sets.trimtab.dev
  validationActions: [Deny]
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchExpressions: [{key: cluster.x-k8s.io/deployment-name, operator: Exists}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sets.trimtab.dev
  labels: {trimtab.dev/rollout-hold: sets}
spec:
  # An old set becomes the current one only if it admits that, and a guarded set keeps a mark.
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    resourceRules:
      - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [machinesets], operations: [UPDATE]}
  matchConditions:
    - name: guarded
      expression: >-
        has(oldObject.metadata.annotations) && !has(oldObject.metadata.deletionTimestamp)
        && ('trimtab.dev/rollout-record' in oldObject.metadata.annotations
        || 'trimtab.dev/rollout-policies' in oldObject.metadata.annotations)
    - name: not-being-moved
      expression: "!('clusterctl.cluster.x-k8s.io/delete-for-move' in object.metadata.?annotations.orValue({}))"
  variables:
    - name: before
      expression: oldObject.metadata.annotations
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: revision
      expression: variables.before[?'machinedeployment.clusters.x-k8s.io/revision'].orValue('')
    - name: key
      expression: >-
        request.namespace + '/' + oldObject.metadata.?labels[?'cluster.x-k8s.io/deployment-name'].orValue('NAME')
  validations:
    - expression: >-
        variables.revision == ''
        || variables.after[?'machinedeployment.clusters.x-k8s.io/revision'].orValue('') == variables.revision
        || variables.before[?'trimtab.dev/rollout-admits'].orValue('') == 'return'
      message: Trimtab holds the return to this set, see the deployment's condition RolloutHeld
      messageExpression: >-
        'Trimtab holds the return of ' + variables.key + ' to this set: '
        + variables.before[?'trimtab.dev/rollout-waits-for'].orValue('no RolloutPolicy has allowed this change')
        + '. See it with `kubectl trimtab rollout approve ' + variables.key
        + ' --dry-run`, or end the guard with `kubectl trimtab rollout release ' + variables.key + '`'
    - expression: >-
        'trimtab.dev/rollout-record' in variables.after || 'trimtab.dev/rollout-policies' in variables.after
        || 'trimtab.dev/released-change' in variables.after
        || request.options.?fieldManager.orValue('') == 'trimtab-machinedeployment'
      message: Trimtab holds this set's marks, and only `kubectl trimtab rollout release` removes them
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sets.trimtab.dev
  labels: {trimtab.dev/rollout-hold: sets}
spec:
  policyName: sets.trimtab.dev
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: machines.trimtab.dev
  labels: {trimtab.dev/rollout-hold: machines}
spec:
  # In mid-rollout, a held set keeps its healthy Machines. The set has the mark, and not the Machine, so that the
  # deletion of the set, its deployment or its Cluster needs no help from Trimtab.
  failurePolicy: Fail
  paramKind: {apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineSet}
  matchConstraints:
    matchPolicy: Equivalent
    resourceRules:
      - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [machines], operations: [DELETE]}
    objectSelector:
      matchExpressions: [{key: cluster.x-k8s.io/deployment-name, operator: Exists}]
  variables:
    - name: own
      expression: oldObject.metadata.?annotations.orValue({})
    - name: key
      expression: request.namespace + '/' + oldObject.metadata.labels['cluster.x-k8s.io/deployment-name']
  validations:
    - expression: >-
        !oldObject.metadata.?ownerReferences.orValue([]).exists(owner, owner.uid == params.metadata.uid)
        || has(params.metadata.deletionTimestamp) || has(oldObject.metadata.deletionTimestamp)
        || !has(oldObject.spec.providerID)
        || 'cluster.x-k8s.io/delete-machine' in variables.own
        || 'clusterctl.cluster.x-k8s.io/delete-for-move' in variables.own
        || oldObject.?status.?conditions.orValue([]).exists(it, it.type == 'HealthCheckSucceeded' && it.status == 'False')
      message: Trimtab holds this Machine's rollout, see the deployment's condition RolloutHeld
      messageExpression: >-
        'Trimtab holds the rollout of ' + variables.key + ': '
        + params.metadata.?annotations[?'trimtab.dev/rollout-waits-for'].orValue('no RolloutPolicy allows it')
        + '. To delete this Machine all the same, first run `kubectl annotate machine -n ' + request.namespace + ' '
        + oldObject.metadata.name + ' cluster.x-k8s.io/delete-machine=yes`. To end the guard, run '
        + '`kubectl trimtab rollout release ' + variables.key + '`'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: machines.trimtab.dev
  labels: {trimtab.dev/rollout-hold: machines}
spec:
  policyName: machines.trimtab.dev
  validationActions: [Deny]
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchExpressions: [{key: trimtab.dev/rollout-held, operator: Exists}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: growth.trimtab.dev
  labels: {trimtab.dev/rollout-hold: growth}
spec:
  # A set that has just been moved or restored has no status. The manager then overlooks the Machines that the set is
  # kept from deleting, and would make more than maxSurge allows.
  failurePolicy: Fail
  paramKind: {apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineSet}
  matchConstraints:
    matchPolicy: Equivalent
    resourceRules:
      - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [machinesets], operations: [UPDATE]}
    objectSelector:
      matchExpressions: [{key: cluster.x-k8s.io/deployment-name, operator: Exists}]
  matchConditions:
    - name: grows
      expression: object.spec.?replicas.orValue(0) > oldObject.spec.?replicas.orValue(0)
    # Trimtab counts the Machines themselves.
    - name: not-by-trimtab
      expression: request.options.?fieldManager.orValue('') != 'trimtab-machinedeployment'
  variables:
    - name: label
      expression: "'cluster.x-k8s.io/deployment-name'"
    - name: most
      expression: object.metadata.?annotations[?'machinedeployment.clusters.x-k8s.io/max-replicas'].orValue('')
  validations:
    - expression: >-
        params.metadata.uid == object.metadata.uid
        || params.metadata.labels[?variables.label] != object.metadata.?labels[?variables.label]
        || !variables.most.matches('^[0-9]{1,9}$')
        || params.?status.?replicas.hasValue() && object.spec.replicas + params.status.replicas <= int(variables.most)
      message: Trimtab holds this set's growth, since the old set's Machines may already fill the deployment's maxSurge
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: growth.trimtab.dev
  labels: {trimtab.dev/rollout-hold: growth}
spec:
  policyName: growth.trimtab.dev
  validationActions: [Deny]
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchExpressions: [{key: trimtab.dev/rollout-held, operator: Exists}]
