# What this chart adds to, or changes in, ../common/values.spec.yaml.
mode:
  description: dry-run only compares, with read-only rights. annotated keeps the Services handed over by `adopt`. all keeps every Service.
  default: dry-run
  enum: [dry-run, annotated, all]
controllers:
  description: Which of the three controllers to run.
  default: [endpoints, endpointslice, mirroring]
  minItems: 1
  items: {enum: [endpoints, endpointslice, mirroring]}
maxEndpointsPerSlice:
  description: The most endpoints in a slice. Give it kube-controller-manager's.
  default: 100
  minimum: 1
  maximum: 1000
resources:
  description: The request covers 30,000 Pods, and the limit Kubernetes' 150,000.
  default: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 512Mi}}
