# How the API server holds a Cluster's version and its control plane. Only Clusters that Trimtab has marked are affected.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: clusters.trimtab.dev
  labels: {trimtab.dev/rollout-hold: clusters}
spec:
  # Once its version is written, no hold leaves a cluster able to heal. So only Trimtab writes it.
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    resourceRules:
      - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [clusters], operations: [UPDATE]}
    objectSelector:
      matchExpressions: [{key: trimtab.dev/rollout-guarded, operator: Exists}]
  matchConditions:
    - name: not-by-trimtab
      expression: request.options.?fieldManager.orValue('') != 'trimtab-machinedeployment'
    - name: not-going
      expression: >-
        !has(oldObject.metadata.deletionTimestamp)
        && !('clusterctl.cluster.x-k8s.io/delete-for-move' in object.metadata.?annotations.orValue({}))
  variables:
    - name: version
      expression: string(object.?spec.?topology.?version.orValue(''))
  validations:
    - expression: >-
        !oldObject.?spec.?topology.?version.hasValue() || oldObject.spec.topology.version == variables.version
      message: Trimtab holds this Cluster's version, ask for it with the annotation trimtab.dev/target-version
      messageExpression: >-
        'Trimtab holds the version of this Cluster, and writes it at its turn. Leave spec.topology.version at '
        + oldObject.spec.topology.version + ', and run `kubectl annotate --overwrite cluster -n ' + request.namespace + ' '
        + object.metadata.name + ' trimtab.dev/target-version=' + variables.version + '`'
    - expression: >-
        ['rollout-guarded', 'protected', 'repair-brake'].all(it,
        !('trimtab.dev/' + it in oldObject.metadata.?labels.orValue({})) || 'trimtab.dev/' + it in object.metadata.?labels.orValue({}))
        && ['rollout-record', 'control-plane-admits'].all(it,
        !('trimtab.dev/' + it in oldObject.metadata.?annotations.orValue({})) || 'trimtab.dev/' + it in object.metadata.?annotations.orValue({}))
      message: >-
        Trimtab holds this Cluster's marks, which this edit would remove. Use `kubectl apply` in place of `replace`,
        or end the guard with `kubectl trimtab rollout release cluster/NAME`
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: clusters.trimtab.dev
  labels: {trimtab.dev/rollout-hold: clusters}
spec:
  policyName: clusters.trimtab.dev
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: control-planes.trimtab.dev
  labels: {trimtab.dev/rollout-hold: control-planes}
spec:
  # A control plane makes a Machine beyond its size, or deletes a healthy one within it, only to roll out. The counts
  # are the Cluster's own, so scaling and healing need no help from Trimtab.
  failurePolicy: Fail
  paramKind: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster}
  matchConstraints:
    matchPolicy: Equivalent
    resourceRules:
      - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [machines], operations: [CREATE, DELETE]}
      # The provider's machine comes first. It would be made and deleted at each try, which can break `clusterctl move`.
      - {apiGroups: [infrastructure.cluster.x-k8s.io], apiVersions: ["*"], resources: ["*"], operations: [CREATE]}
    objectSelector:
      matchExpressions: [{key: cluster.x-k8s.io/control-plane, operator: Exists}]
  matchConditions:
    - name: held
      expression: >-
        request.kind.kind.endsWith('Machine')
        && (object == null ? oldObject : object).metadata.labels[?'cluster.x-k8s.io/cluster-name'].orValue('') == params.metadata.name
        && 'trimtab.dev/control-plane-admits' in params.metadata.?annotations.orValue({})
        && !has(params.metadata.deletionTimestamp) && !params.spec.?paused.orValue(false)
  variables:
    - name: machine
      expression: "object == null ? oldObject : object"
    - name: own
      expression: variables.machine.metadata.?annotations.orValue({})
    - name: admits
      expression: params.metadata.annotations['trimtab.dev/control-plane-admits'].split(' ')
    # A mark names a rollout by the time at which the Machines became outdated, and so is of no use to the next one.
    - name: isAdmitted
      expression: >-
        params.?status.?conditions.orValue([]).exists(it,
        it.type == 'TopologyReconciled' && it.reason == 'ClusterUpgrading' && 'upgrade' in variables.admits
        || it.type == 'ControlPlaneMachinesUpToDate' && it.status == 'False'
        && (it.lastTransitionTime in variables.admits || it.message.contains('Certificates will expire')))
    - name: excess
      expression: >-
        params.?status.?controlPlane.?replicas.hasValue() && has(params.status.controlPlane.desiredReplicas)
        ? params.status.controlPlane.replicas - params.status.controlPlane.desiredReplicas : 0
    # One that has a provider's ID is being restored.
    - name: mayCome
      expression: >-
        variables.excess < 0 || variables.machine.?spec.?providerID.hasValue()
        || 'controlplane.cluster.x-k8s.io/remediation-for' in variables.own
    - name: conditions
      expression: variables.machine.?status.?conditions.orValue([])
    - name: mayGo
      expression: >-
        variables.excess > 0 || has(variables.machine.metadata.deletionTimestamp)
        || 'cluster.x-k8s.io/delete-machine' in variables.own
        || 'clusterctl.cluster.x-k8s.io/delete-for-move' in variables.own
        || !variables.conditions.exists(it, it.type == 'UpToDate' && it.status == 'False')
        || variables.conditions.exists(it, it.type == 'HealthCheckSucceeded' && it.status == 'False')
    - name: key
      expression: request.namespace + '/cluster/' + params.metadata.name
  validations:
    - expression: "variables.isAdmitted || (object == null ? variables.mayGo : variables.mayCome)"
      message: Trimtab holds this control plane's rollout, see the Cluster's condition RolloutHeld
      messageExpression: >-
        'Trimtab holds the control plane of ' + variables.key + ': '
        + params.metadata.annotations[?'trimtab.dev/rollout-waits-for'].orValue('no RolloutPolicy has allowed this change')
        + '. See it with `kubectl trimtab rollout approve ' + variables.key
        + ' --dry-run`, or end the guard with `kubectl trimtab rollout release ' + variables.key + '`'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: control-planes.trimtab.dev
  labels: {trimtab.dev/rollout-hold: control-planes}
spec:
  policyName: control-planes.trimtab.dev
  validationActions: [Deny]
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchExpressions: [{key: trimtab.dev/rollout-guarded, operator: Exists}]
