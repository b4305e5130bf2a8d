# The values of every chart. `cargo xtask docs` makes values.yaml, values.schema.json and docs/reference/values.md from
# this file and the chart's own. An entry is a JSON schema whose type is that of its default.
# `helm upgrade --reuse-values` leaves out every value that the installed release lacked. So mark a scalar that was added
# after the first release `optional`, and have the templates do without it.
# A value with `guards` must not be forgotten by an upgrade: see templates/_upgrade.tpl. In a chart's own file that is a
# pattern for the arguments that it makes. Its default is left out of values.yaml, so the templates supply it.
enabled:
  description: For use as a subchart. With false, nothing is installed.
  default: true
  optional: true
fullnameOverride:
  description: The name of the release's objects. Empty for the chart's and the release's names.
  default: ""
  optional: true
  pattern: ^([a-z]([a-z0-9-]{0,61}[a-z0-9])?)?$
commonLabels:
  description: More labels for every object but the CRDs.
  default: {}
  additionalProperties: {type: string}
image.repository:
  description: The image, without a tag.
  default: trimtab.dev/CONTROLLER
  pattern: ^[a-z0-9][A-Za-z0-9._:/-]*$
image.tag:
  description: Empty for the chart's appVersion.
  default: ""
  pattern: ^([A-Za-z0-9_][A-Za-z0-9._-]{0,127})?$
image.digest:
  description: Pins the image, as sha256:...
  default: ""
  pattern: ^(sha256:[0-9a-f]{64})?$
image.pullPolicy:
  description: When the kubelet pulls the image.
  default: IfNotPresent
  enum: [Always, IfNotPresent, Never]
imagePullSecrets:
  description: "Secrets for pulling the image, each as {name: NAME}."
  default: []
  items: {type: object, required: [name], additionalProperties: false, properties: {name: {type: string}}}
apiServers:
  description: "API servers in order of preference: the load balancer, then single servers. Empty for the in-cluster address."
  default: []
  items: {type: string, pattern: '^(https://)?[A-Za-z0-9.:\[\]-]+(/[A-Za-z0-9._~/-]+)?/?$'}
kubeconfig.secretName:
  guards: true
  description: A Secret with the kubeconfig of another cluster to control, such as a hosted one. No RBAC or CRD is then installed here.
  default: ""
  pattern: ^[a-z0-9.-]{0,253}$
kubeconfig.key:
  description: The kubeconfig's key in that Secret.
  default: value
  pattern: ^[A-Za-z0-9._-]+$
logLevel:
  description: A level, or a filter such as warn,trimtab_common=debug.
  default: info
  pattern: ^([a-z_:]+=)?(off|error|warn|info|debug|trace)(,([a-z_:]+=)?(off|error|warn|info|debug|trace))*$
logFormat:
  description: The form of log lines.
  default: text
  enum: [text, json]
replicas:
  description: One leads, and the others stand by with warm caches.
  default: 2
  minimum: 0
  maximum: 100
podDisruptionBudget.enabled:
  description: Lets a drain take only one replica at a time.
  default: true
resources:
  description: The container's requests and limits.
  default: {requests: {cpu: 10m, memory: 32Mi}, limits: {memory: 128Mi}}
  additionalProperties: false
  properties:
    requests: &quantities
      type: object
      additionalProperties: {type: [string, number], pattern: '^[0-9.]+([mkMGT]|[KMGT]i|e[0-9]+)?$'}
    limits: *quantities
priorityClassName:
  description: The Pods' priority class.
  default: system-cluster-critical
  pattern: ^[a-z0-9.-]{0,253}$
nodeSelector:
  description: Labels of the Nodes to run on.
  default: {}
  additionalProperties: {type: string}
tolerations:
  description: The Pods' tolerations.
  default: [{key: CriticalAddonsOnly, operator: Exists}, {key: node-role.kubernetes.io/control-plane, operator: Exists}]
  items: {type: object}
affinity:
  description: The Pods' affinity.
  default: {}
topologySpreadConstraints:
  description: How a Deployment's Pods are spread. A constraint without a labelSelector gets theirs.
  default:
    - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
    - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  items: {type: object, required: [topologyKey, maxSkew, whenUnsatisfiable]}
podLabels:
  description: More labels for the Pods.
  default: {}
  additionalProperties: {type: string}
podAnnotations:
  description: Annotations for the Pods.
  default: {}
  additionalProperties: {type: string}
podSecurityContext:
  description: The Pods' security context. A field that you set joins these, and null removes one. No user is named, so OpenShift can assign one.
  default: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
securityContext:
  description: The container's, in the same way.
  default: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
extraArgs:
  guards: true
  description: More flags, each as --name=value.
  default: []
  items: {type: string}
extraEnv:
  description: More environment variables, as in a container.
  default: []
  items: {type: object, required: [name]}
extraVolumes:
  description: More volumes.
  default: []
  items: {type: object, required: [name]}
extraVolumeMounts:
  description: Where to mount them.
  default: []
  items: {type: object, required: [name, mountPath]}
rbac.create:
  description: Grants the ServiceAccount what the other values need, and no more.
  default: true
rbac.user:
  guards: true
  description: For a hosted cluster. Installs no Pods, only the rights and any CRDs, and grants those rights to this user.
  default: ""
  optional: true
flowSchema.enabled:
  optional: true
  description: Gives requests for the Lease the priority that kube-controller-manager's have, so that a busy API server deposes no leader.
  default: false
networkPolicy.enabled:
  optional: true
  description: Installs a NetworkPolicy that lets in only the metrics port. It has no effect on Pods of the host's network.
  default: false
networkPolicy.metricsFrom:
  description: Who may reach that port, as a NetworkPolicy's peers. Empty for anybody.
  default: []
  items: {type: object}
networkPolicy.egress:
  description: A NetworkPolicy's egress rules. They must allow the API servers, DNS, and whatever is checked. Empty allows all.
  default: []
  items: {type: object}
serviceAccount.create:
  description: Creates the ServiceAccount.
  default: true
serviceAccount.name:
  description: Empty for the name of the release's other objects.
  default: ""
  pattern: ^[a-z0-9.-]{0,253}$
serviceAccount.annotations:
  description: Its annotations.
  default: {}
  additionalProperties: {type: string}
metrics.port:
  description: The port of /metrics, /healthz and /readyz.
  default: 8080
  minimum: 1024
  maximum: 65535
metrics.serviceMonitor.enabled:
  description: Has the Prometheus Operator scrape the metrics Service.
  default: false
metrics.serviceMonitor.labels:
  description: Labels by which Prometheus selects the ServiceMonitor.
  default: {}
  additionalProperties: {type: string}
metrics.serviceMonitor.interval:
  description: The time between scrapes.
  default: 30s
  pattern: ^([0-9]+(h|m|s))+$
metrics.prometheusRule.enabled:
  description: Installs this controller's alerts, for this release alone.
  default: false
metrics.prometheusRule.labels:
  description: Labels by which Prometheus selects the PrometheusRule.
  default: {}
  additionalProperties: {type: string}
