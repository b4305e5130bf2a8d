# What this chart adds to, or changes in, ../common/values.spec.yaml.
mode:
  guards: ^--services=
  description: dry-run only compares, with read-only rights. annotated keeps the Services handed over by `adopt`, and those with an EndpointPolicy. all keeps every Service.
  default: dry-run
  enum: [dry-run, annotated, all]
controllers:
  guards: ^--controllers=
  description: Which of the three controllers to run.
  default: [endpoints, endpointslice, mirroring]
  minItems: 1
  items: {enum: [endpoints, endpointslice, mirroring]}
maxEndpointsPerSlice:
  guards: ^--max-endpoints-per-slice=
  description: The most endpoints in a slice. Give it kube-controller-manager's.
  default: 100
  minimum: 1
  maximum: 1000
externalCIDRs:
  guards: ^--external-cidr=
  description: The ranges in which EndpointPolicies may publish and check outside addresses.
  default: []
  items: {type: string, pattern: '^([0-9]{1,3}(\.[0-9]{1,3}){3}|[0-9A-Fa-f]*:[0-9A-Fa-f:]+)/[0-9]{1,3}$'}
nodeOutageGuard.percent:
  guards: ^--node-outage-guard=
  description: While more than this share of the Nodes is Ready=Unknown, their Pods stay published. 0 is off.
  default: 0
  minimum: 0
  maximum: 99
nodeOutageGuard.timeout:
  optional: true
  description: The longest that the guard holds.
  default: 15m
  pattern: ^([0-9]+[smh])+$
nodeCheck.enabled:
  guards: ^--node-check$
  description: Withdraws a dead Node's Pods within 3 s. The Pods must be able to reach each kubelet's port.
  default: false
admissionPolicies:
  optional: true
  description: Outside a dry run, refuses the return of a selector that would end an EndpointPolicy, and an uninstall while Services depend on Trimtab.
  default: true
crds.install:
  optional: true
  description: Creates the EndpointPolicy CRD if the cluster lacks it. Helm never changes or deletes a CRD, and stops at one that is too old.
  default: false
rbac.editorsWritePolicies:
  optional: true
  description: Lets the built-in edit and admin roles write EndpointPolicies, and so aim a Service at any address in externalCIDRs.
  default: false
resources:
  description: The request covers 30,000 Pods, and the limit Kubernetes' 150,000.
  default: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 512Mi}}
