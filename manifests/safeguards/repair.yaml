# The brake on repair. A Machine that is due for repair may be deleted only once Trimtab has allowed that, on the Machine
# itself. So the limits hold however many turn sick at once, and while Trimtab is down.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: worker-repair.trimtab.dev
  labels: {trimtab.dev/rollout-hold: worker-repair}
spec:
  # Any set of the deployment will do, since a new one may have yet to be marked.
  failurePolicy: Fail
  paramKind: {apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineSet}
  matchConstraints:
    matchPolicy: Equivalent
    resourceRules:
      - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [machines], operations: [DELETE]}
    objectSelector:
      matchExpressions: [{key: cluster.x-k8s.io/deployment-name, operator: Exists}]
  matchConditions:
    - name: braked
      expression: >-
        params.metadata.labels[?'cluster.x-k8s.io/deployment-name'] == oldObject.metadata.labels[?'cluster.x-k8s.io/deployment-name']
        && !has(params.metadata.deletionTimestamp) && !has(oldObject.metadata.deletionTimestamp)
  validations:
    - expression: >-
        ['HealthCheckSucceeded', 'OwnerRemediated'].exists(name,
        !oldObject.?status.?conditions.orValue([]).exists(it, it.type == name && it.status == 'False'))
        || ['trimtab.dev/repair-allowed', 'cluster.x-k8s.io/delete-machine', 'clusterctl.cluster.x-k8s.io/delete-for-move']
        .exists(key, key in oldObject.metadata.?annotations.orValue({}))
      message: Trimtab holds this Machine's repair, see the RolloutPolicy's condition RepairHeld
      messageExpression: >-
        'Trimtab holds the repair of this Machine until its RolloutPolicy has room for it. To replace it all the same, run '
        + '`kubectl annotate machine -n ' + request.namespace + ' ' + oldObject.metadata.name + ' cluster.x-k8s.io/delete-machine=yes`'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: worker-repair.trimtab.dev
  labels: {trimtab.dev/rollout-hold: worker-repair}
spec:
  policyName: worker-repair.trimtab.dev
  validationActions: [Deny]
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchExpressions: [{key: trimtab.dev/repair-brake, operator: Exists}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: control-plane-repair.trimtab.dev
  labels: {trimtab.dev/rollout-hold: control-plane-repair}
spec:
  # A control plane has no set, so its Cluster has the mark.
  failurePolicy: Fail
  paramKind: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster}
  matchConstraints:
    matchPolicy: Equivalent
    resourceRules:
      - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [machines], operations: [DELETE]}
    objectSelector:
      matchExpressions: [{key: cluster.x-k8s.io/control-plane, operator: Exists}]
  matchConditions:
    - name: braked
      expression: >-
        params.metadata.name == oldObject.spec.clusterName
        && !has(params.metadata.deletionTimestamp) && !has(oldObject.metadata.deletionTimestamp)
  validations:
    - expression: >-
        ['HealthCheckSucceeded', 'OwnerRemediated'].exists(name,
        !oldObject.?status.?conditions.orValue([]).exists(it, it.type == name && it.status == 'False'))
        || ['trimtab.dev/repair-allowed', 'cluster.x-k8s.io/delete-machine', 'clusterctl.cluster.x-k8s.io/delete-for-move']
        .exists(key, key in oldObject.metadata.?annotations.orValue({}))
      message: Trimtab holds this Machine's repair, see the RolloutPolicy's condition RepairHeld
      messageExpression: >-
        'Trimtab holds the repair of this Machine until its RolloutPolicy has room for it. To replace it all the same, run '
        + '`kubectl annotate machine -n ' + request.namespace + ' ' + oldObject.metadata.name + ' cluster.x-k8s.io/delete-machine=yes`'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: control-plane-repair.trimtab.dev
  labels: {trimtab.dev/rollout-hold: control-plane-repair}
spec:
  policyName: control-plane-repair.trimtab.dev
  validationActions: [Deny]
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchExpressions: [{key: trimtab.dev/repair-brake, operator: Exists}]
