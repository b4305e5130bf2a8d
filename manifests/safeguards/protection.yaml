# `protect: true`. Each rule gives way to the annotation trimtab.dev/allow-deletion, and none needs a running Trimtab.
# Those that cover namespaces, CRDs and providers' kinds ignore their own failure. Otherwise nobody could delete any of
# those in a cluster that lacks Cluster API's CRDs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: protected-clusters.trimtab.dev
  labels: {trimtab.dev/rollout-hold: protected-clusters}
spec:
  # A pool that leaves the topology, as by a new name, is deleted with all its Machines.
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    resourceRules:
      - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [clusters], operations: [UPDATE, DELETE]}
    objectSelector:
      matchExpressions: [{key: trimtab.dev/protected, operator: Exists}]
  matchConditions:
    - name: protected
      expression: >-
        !(has(oldObject.metadata.deletionTimestamp)
        || oldObject.metadata.?annotations[?'trimtab.dev/allow-deletion'].orValue('').trim().lowerAscii() == 'true'
        || 'clusterctl.cluster.x-k8s.io/delete-for-move' in oldObject.metadata.?annotations.orValue({}))
  variables:
    - name: lost
      expression: >-
        object == null ? [] : ['machineDeployments', 'machinePools'].map(list,
        oldObject.?spec.?topology.?workers[?list].orValue([]).filter(old,
        !object.?spec.?topology.?workers[?list].orValue([]).exists(it, it.name == old.name)
        && old.?metadata.?annotations[?'trimtab.dev/allow-deletion'].orValue('').trim().lowerAscii() != 'true'))
        .filter(pools, size(pools) > 0)
  validations:
    - expression: object != null
      message: Trimtab protects this Cluster from deletion
      messageExpression: >-
        'Trimtab protects this Cluster. To delete it and all its Machines, first run `kubectl annotate cluster -n '
        + request.namespace + ' ' + oldObject.metadata.name + ' trimtab.dev/allow-deletion=true`'
    - expression: size(variables.lost) == 0
      message: Trimtab protects this Cluster's pools from deletion
      messageExpression: >-
        'Trimtab protects this Cluster, and the edit would delete its pool ' + variables.lost[0][0].name
        + '. To do that, first give the pool the annotation trimtab.dev/allow-deletion: "true" in spec.topology'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: protected-clusters.trimtab.dev
  labels: {trimtab.dev/rollout-hold: protected-clusters}
spec:
  policyName: protected-clusters.trimtab.dev
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: protected-parts.trimtab.dev
  labels: {trimtab.dev/rollout-hold: protected-parts}
spec:
  # A protected Cluster's control plane, infrastructure object, deployments and pools. Cluster API gives
  # each of them the label of its Cluster.
  failurePolicy: Ignore
  paramKind: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster}
  matchConstraints:
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: [DELETE], scope: Namespaced}
    excludeResourceRules:
      - {apiGroups: ["", apps, bootstrap.cluster.x-k8s.io], apiVersions: ["*"], resources: ["*"], operations: [DELETE]}
      - {apiGroups: [cluster.x-k8s.io], apiVersions: ["*"], resources: [clusters, machines, machinesets], operations: [DELETE]}
    objectSelector:
      matchExpressions: [{key: cluster.x-k8s.io/cluster-name, operator: Exists}]
  matchConditions:
    - name: its-part
      expression: >-
        oldObject.metadata.labels['cluster.x-k8s.io/cluster-name'] == params.metadata.name
        && (request.kind.group == 'cluster.x-k8s.io' && request.kind.kind in ['MachineDeployment', 'MachinePool']
        || ['controlPlaneRef', 'infrastructureRef'].exists(it,
        params.?spec[?it].?kind.orValue('') == request.kind.kind && params.spec[it].name == oldObject.metadata.name))
    # The edit that took its pool out of the topology has been admitted.
    - name: still-wanted
      expression: >-
        [['deployment-name', 'machineDeployments'], ['pool-name', 'machinePools']].all(it,
        !('topology.cluster.x-k8s.io/' + it[0] in oldObject.metadata.labels) || !params.?spec.?topology.hasValue()
        || params.spec.topology.?workers[?it[1]].orValue([])
        .exists(pool, pool.name == oldObject.metadata.labels['topology.cluster.x-k8s.io/' + it[0]]))
  validations:
    - expression: >-
        has(params.metadata.deletionTimestamp) || has(oldObject.metadata.deletionTimestamp)
        || params.metadata.?annotations[?'trimtab.dev/allow-deletion'].orValue('').trim().lowerAscii() == 'true'
        || oldObject.metadata.?annotations[?'trimtab.dev/allow-deletion'].orValue('').trim().lowerAscii() == 'true'
        || 'clusterctl.cluster.x-k8s.io/delete-for-move' in oldObject.metadata.?annotations.orValue({})
      message: Trimtab protects this object's Cluster from deletion
      messageExpression: >-
        'Trimtab protects the Cluster ' + params.metadata.name + '. To delete this ' + request.kind.kind
        + ' and its Machines, first give it the annotation trimtab.dev/allow-deletion=true'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: protected-parts.trimtab.dev
  labels: {trimtab.dev/rollout-hold: protected-parts}
spec:
  policyName: protected-parts.trimtab.dev
  validationActions: [Deny]
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchExpressions: [{key: trimtab.dev/protected, operator: Exists}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: protected-namespaces.trimtab.dev
  labels: {trimtab.dev/rollout-hold: protected-namespaces}
spec:
  # The API server counts a Namespace as within itself, so the parameters are the Clusters in it.
  failurePolicy: Ignore
  paramKind: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [DELETE]}
  validations:
    - expression: >-
        has(params.metadata.deletionTimestamp) || has(oldObject.metadata.deletionTimestamp)
        || params.metadata.?annotations[?'trimtab.dev/allow-deletion'].orValue('').trim().lowerAscii() == 'true'
      message: Trimtab protects a Cluster in this namespace from deletion
      messageExpression: >-
        'Trimtab protects the Cluster ' + params.metadata.name + ' in this namespace. To delete it, first run '
        + '`kubectl annotate cluster -n ' + oldObject.metadata.name + ' ' + params.metadata.name + ' trimtab.dev/allow-deletion=true`'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: protected-namespaces.trimtab.dev
  labels: {trimtab.dev/rollout-hold: protected-namespaces}
spec:
  policyName: protected-namespaces.trimtab.dev
  validationActions: [Deny]
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchExpressions: [{key: trimtab.dev/protected, operator: Exists}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: protected-deployments.trimtab.dev
  labels: {trimtab.dev/rollout-hold: protected-deployments}
spec:
  # A deployment that a policy selects by itself, and the Cluster and the namespace that would take it with them. Its
  # sets have the mark, which `kubectl replace` does not reach. Cluster API copies the deployment's annotations there.
  failurePolicy: Ignore
  paramKind: {apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineSet}
  matchConstraints:
    resourceRules:
      - {apiGroups: [cluster.x-k8s.io], apiVersions: ["*"], resources: [machinedeployments, clusters], operations: [DELETE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [DELETE]}
  variables:
    - name: deployment
      expression: params.metadata.labels[?'cluster.x-k8s.io/deployment-name'].orValue('')
    - name: isSpared
      expression: >-
        request.kind.kind == 'Cluster' && oldObject.metadata.name != params.spec.clusterName
        || request.kind.kind == 'MachineDeployment'
        && (!params.metadata.?ownerReferences.orValue([]).exists(it, it.uid == oldObject.metadata.uid)
        || oldObject.metadata.?annotations[?'trimtab.dev/allow-deletion'].orValue('').trim().lowerAscii() == 'true')
  validations:
    - expression: >-
        variables.isSpared || has(params.metadata.deletionTimestamp) || has(oldObject.metadata.deletionTimestamp)
        || params.metadata.?annotations[?'trimtab.dev/allow-deletion'].orValue('').trim().lowerAscii() == 'true'
        || 'clusterctl.cluster.x-k8s.io/delete-for-move' in oldObject.metadata.?annotations.orValue({})
      message: Trimtab protects a MachineDeployment from this deletion
      messageExpression: >-
        'Trimtab protects the MachineDeployment ' + variables.deployment + '. To delete it and its Machines, first run '
        + '`kubectl annotate machinedeployment -n ' + params.metadata.namespace + ' ' + variables.deployment
        + ' trimtab.dev/allow-deletion=true`'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: protected-deployments.trimtab.dev
  labels: {trimtab.dev/rollout-hold: protected-deployments}
spec:
  policyName: protected-deployments.trimtab.dev
  validationActions: [Deny]
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchExpressions: [{key: trimtab.dev/protected, operator: Exists}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: protected-crds.trimtab.dev
  labels: {trimtab.dev/rollout-hold: protected-crds}
spec:
  # Deleting a CRD deletes its objects with no admission. No rule can look at the Clusters of every namespace, so the
  # policy's status says which groups it needs, and the policy itself has to stay.
  failurePolicy: Ignore
  paramKind: {apiVersion: trimtab.dev/v1alpha1, kind: RolloutPolicy}
  matchConstraints:
    resourceRules:
      - {apiGroups: [apiextensions.k8s.io], apiVersions: [v1], resources: [customresourcedefinitions], operations: [DELETE]}
      - {apiGroups: [trimtab.dev], apiVersions: [v1alpha1], resources: [rolloutpolicies], operations: [DELETE]}
  matchConditions:
    - name: protects
      expression: params.spec.?protect.orValue(false) && size(params.?status.?protectedGroups.orValue([])) > 0
  variables:
    - name: isNeeded
      expression: >-
        request.kind.kind == 'RolloutPolicy' ? oldObject.metadata.name == params.metadata.name
        : oldObject.metadata.name == 'rolloutpolicies.trimtab.dev' || oldObject.spec.group in params.status.protectedGroups
  validations:
    - expression: >-
        !variables.isNeeded
        || oldObject.metadata.?annotations[?'trimtab.dev/allow-deletion'].orValue('').trim().lowerAscii() == 'true'
      message: Trimtab protects what depends on this object
      messageExpression: >-
        'Trimtab protects what RolloutPolicy ' + params.metadata.name + ' selects, which depends on this '
        + request.kind.kind + '. To delete it, first give it the annotation trimtab.dev/allow-deletion=true'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: protected-crds.trimtab.dev
  labels: {trimtab.dev/rollout-hold: protected-crds}
spec:
  policyName: protected-crds.trimtab.dev
  validationActions: [Deny]
  paramRef:
    parameterNotFoundAction: Allow
    selector: {}
