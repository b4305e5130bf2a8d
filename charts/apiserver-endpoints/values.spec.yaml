# What this chart adds to, or changes in, ../common/values.spec.yaml.
reconciler:
  guards: ^--reconciler=
  description: lease and master-count run a DaemonSet on control-plane Nodes, each Pod announcing its Node's address. static runs a Deployment.
  default: lease
  enum: [lease, master-count, static]
securePort:
  guards: ^--secure-port=
  description: The port on which the API servers listen.
  default: 6443
  minimum: 1
  maximum: 65535
apiServerCount:
  description: "For master-count, which requires it: how many API servers there are."
  default: 0
  minimum: 0
  maximum: 1000
addresses:
  description: "For static, which requires them: the IPs and DNS names to publish."
  default: []
  items: {type: string, pattern: '^([A-Za-z0-9._-]+|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*)$'}
healthChecks:
  guards: ^--health-checks=
  description: Turn it off, for static, where the Pods cannot reach what they publish.
  default: true
dryRun:
  guards: ^--dry-run$
  description: Only logs what it would write, with read-only rights.
  default: false
authentication.clientCAFile:
  guards: ^--client-ca-file=
  description: kube-apiserver's --client-ca-file on the Node, whose folder is mounted read-only. With either file, Trimtab keeps extension-apiserver-authentication too.
  default: ""
  pattern: &path ^(/[A-Za-z0-9._/-]+)?$
authentication.requestHeaderClientCAFile:
  guards: ^--requestheader-client-ca-file=
  description: kube-apiserver's --requestheader-client-ca-file on the Node. Its other --requestheader flags go in extraArgs.
  default: ""
  pattern: *path
apiServers:
  description: API servers to prefer, such as the load balancer. Without a kubeconfig, after them comes the Node's own, or for static each of the addresses.
replicas:
  description: For static. One leads, and the others stand by.
nodeSelector:
  description: Labels of the Nodes to run on. Empty means, for the DaemonSet, node-role.kubernetes.io/control-plane.
tolerations:
  description: By default every taint, since no Node may turn ready before this has run.
  default: [{operator: Exists}]
priorityClassName:
  default: system-node-critical
metrics.port:
  description: The port of /metrics, /healthz and /readyz, on the Node's own network.
  default: 10265
