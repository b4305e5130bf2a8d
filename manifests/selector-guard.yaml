# Keeps an application's `helm upgrade` or `kubectl apply` from bringing spec.selector back to a Service that follows an
# EndpointPolicy. The chart installs the same; without it, run `kubectl apply -f manifests/selector-guard.yaml`.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: selector.trimtab.dev
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [services], operations: [UPDATE]}
  matchConditions:
    - name: gains-a-selector
      expression: size(object.spec.?selector.orValue({})) > 0 && size(oldObject.spec.?selector.orValue({})) == 0
    # Trimtab keeps this condition. It is in the status, which no manifest reaches.
    - name: follows-a-policy
      expression: oldObject.?status.?conditions.orValue([]).exists(it, it.type == 'trimtab.dev/FollowsPolicy' && it.status == 'True')
  validations:
    - expression: object.metadata.?labels[?'trimtab.dev/forget-policy'].orValue('') == 'true'
      reason: Forbidden
      messageExpression: >-
        'this Service follows an EndpointPolicy. spec.selector would end that, and send traffic to every Pod that it matches, standbys too.'
        + ' Leave spec.selector out of the manifest. To end the policy, label the Service trimtab.dev/forget-policy=true or, if it is adopted, run'
        + ' `kubectl trimtab endpoints release ' + request.namespace + '/' + request.name + '`'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: selector.trimtab.dev
spec:
  policyName: selector.trimtab.dev
  validationActions: [Deny]
