# What this chart adds to, or changes in, ../common/values.spec.yaml.
serviceClusterIPRange:
  guards: ^--service-cluster-ip-range=
  description: "The API servers' --service-cluster-ip-range: one range, or one of each family. Empty leaves the default ServiceCIDR to them."
  default: []
  maxItems: 2
  items: {type: string, pattern: '^([0-9]{1,3}(\.[0-9]{1,3}){3}|[0-9A-Fa-f]*:[0-9A-Fa-f:]+)/[0-9]{1,3}$'}
crds.install:
  description: Creates the ServiceCIDRPool CRD if the cluster lacks it. Helm never changes or deletes a CRD, and stops at one that is too old.
  default: false
dryRun:
  guards: ^--dry-run$
  description: Only logs what it would write, with read-only rights.
  default: false
resources:
  description: The request covers 100,000 Service addresses.
