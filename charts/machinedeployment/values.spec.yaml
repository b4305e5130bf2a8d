# What this chart adds to, or changes in, ../common/values.spec.yaml.
watchNamespace:
  guards: ^--namespace=
  description: Keeps to one namespace, with a Role there for its objects and Secrets. Empty for all.
  default: ""
  pattern: ^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)?$
watchFilter:
  guards: ^--watch-filter=
  description: "Beside Cluster API's manager: keeps only objects whose label cluster.x-k8s.io/watch-filter has this value."
  default: ""
  pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?)?$
clusterNames:
  description: Limits the rights to Secrets to reading these Clusters' kubeconfigs, so Trimtab then makes none and applies no resource set's. Empty grants it for every Secret, since RBAC has no patterns.
  default: []
  items: {type: string, pattern: '^[a-z0-9][a-z0-9.-]{0,62}$'}
clusterController:
  guards: ^--controllers=.*,cluster$
  description: Also runs the Cluster controller, for workers that join a control plane that exists already.
  default: false
allControllers:
  guards: ^--controllers=all$
  description: Stands in for Cluster API's core manager, with the Cluster, MachineHealthCheck and ClusterResourceSet controllers and the safeguards too.
  default: false
safeguardsOnly:
  guards: ^--controllers=safeguards$
  description: Keeps only RolloutPolicies, beside an unchanged Cluster API manager, with no right to a Secret, or to create or delete a Machine.
  default: false
prometheusURL:
  guards: ^--prometheus-url=
  description: Where the safeguards send the checks of RolloutPolicies, such as http://prometheus.monitoring:9090.
  default: ""
  pattern: ^(https?://[^@?# ]+)?$
admissionPolicy:
  optional: true
  description: Has no effect, since the admission policies are installed wherever the safeguards run. It is accepted so that `helm upgrade --reuse-values` works.
  default: false
upstreamManager:
  guards: ^--upstream-manager=
  description: Set to webhooks-only where Cluster API's manager stays, pinned to an empty namespace, to serve its webhooks.
  default: ""
  enum: ["", webhooks-only]
additionalSyncMachineLabels:
  guards: ^--additional-sync-machine-labels=
  description: Regular expressions, without commas, for the keys of more Machine labels to copy to Nodes.
  default: []
  items: {type: string, pattern: '^[^,]+$'}
additionalSyncMachineAnnotations:
  guards: ^--additional-sync-machine-annotations=
  description: The same for annotations.
  default: []
  items: {type: string, pattern: '^[^,]+$'}
crds.install:
  description: Creates the CRD of RolloutPolicy where the safeguards run, and, except with safeguardsOnly, Trimtab's CRDs for Cluster API's kinds if the cluster has none. Helm never changes or deletes a CRD, and stops at one that is too old.
  default: false
dryRun:
  guards: ^--dry-run$
  description: Only logs what it would write, with read-only rights.
  default: false
resources:
  description: The request covers 2,000 Machines.
  default: {requests: {cpu: 50m, memory: 128Mi}, limits: {memory: 512Mi}}
