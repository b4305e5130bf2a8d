# Every selector has job=~"trimtab-.*", which a chart narrows to its own release.
groups:
  - name: trimtab
    rules:
      - alert: TrimtabDown
        expr: max by (namespace, job) (up{job=~"trimtab-.*"}) == 0 or absent(up{job=~"trimtab-.*"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.job }} can be scraped."
          runbook: docs/runbook.md#trimtabdown
      - alert: TrimtabNotReady
        expr: trimtab_ready{job=~"trimtab-.*"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} is not ready."
          runbook: docs/runbook.md#trimtabnotready
      - alert: TrimtabNoLeader
        expr: max by (namespace, job) (trimtab_leader{job=~"trimtab-.*"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.job }} leads, so nothing is reconciled."
          runbook: docs/runbook.md#trimtabnoleader
      - alert: TrimtabReconcileErrors
        expr: sum by (namespace, job, queue) (rate(trimtab_reconciles_total{job=~"trimtab-.*", result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Reconciles in the queue {{ $labels.queue }} of {{ $labels.job }} keep failing."
          runbook: docs/runbook.md#trimtabreconcileerrors
      - alert: TrimtabQueueSlow
        expr: histogram_quantile(0.9, sum by (namespace, job, name, le) (rate(workqueue_queue_duration_seconds_bucket{job=~"trimtab-.*"}[5m]))) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Keys wait over 5 s in the queue {{ $labels.name }} of {{ $labels.job }}."
          runbook: docs/runbook.md#trimtabqueueslow
      - alert: TrimtabAPIErrors
        expr: sum by (namespace, job) (rate(trimtab_api_requests_total{job=~"trimtab-.*", code=~"401|403|429|5.."}[5m])) / sum by (namespace, job) (rate(trimtab_api_requests_total{job=~"trimtab-.*"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The API server refuses over a tenth of the requests of {{ $labels.job }}."
          runbook: docs/runbook.md#trimtabapierrors
      - alert: TrimtabCacheRepaired
        expr: sum by (namespace, job, resource) (increase(trimtab_cache_repairs_total{job=~"trimtab-.*"}[1h])) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The cache of {{ $labels.resource }} in {{ $labels.job }} differed from the API server."
          runbook: docs/runbook.md#trimtabcacherepaired
      - alert: TrimtabUnreadableObjects
        expr: max by (namespace, job, resource) (trimtab_unreadable_objects{job=~"trimtab-.*"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} cannot read {{ $value }} {{ $labels.resource }}, and leaves what depends on them alone."
          runbook: docs/runbook.md#trimtabunreadableobjects
      - alert: TrimtabFutileWrites
        expr: sum by (namespace, job, queue) (rate(trimtab_futile_writes_total{job=~"trimtab-.*"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Something keeps altering or undoing the writes of the queue {{ $labels.queue }} of {{ $labels.job }}."
          runbook: docs/runbook.md#trimtabfutilewrites
  - name: trimtab-endpoints
    rules:
      - alert: TrimtabEndpointsDiffer
        expr: max by (namespace, job) (trimtab_endpoints_services_differing{job=~"trimtab-.*"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The endpoints of {{ $value }} Services differ from their Pods."
          runbook: docs/runbook.md#trimtabendpointsdiffer
      - alert: TrimtabEndpointsSelectorFault
        expr: max by (namespace, job) (trimtab_endpoints_selector_faults{job=~"trimtab-.*"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The selector annotation of {{ $value }} Services does not parse, or has gone."
          runbook: docs/runbook.md#trimtabendpointsselectorfault
      - alert: TrimtabEndpointPolicyNotReady
        expr: max by (namespace, job) (trimtab_endpoints_policies{job=~"trimtab-.*", state="unready"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} EndpointPolicies are not in force, or their Services do not get the traffic that they should."
          runbook: docs/runbook.md#trimtabendpointpolicynotready
      - alert: TrimtabEndpointPolicyMissing
        expr: max by (namespace, job) (trimtab_endpoints_policies{job=~"trimtab-.*", state="missing"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Services follow an EndpointPolicy that has been deleted."
          runbook: docs/runbook.md#trimtabendpointpolicymissing
      - alert: TrimtabServicesUnkept
        expr: max by (namespace, job) (trimtab_endpoints_services_unkept{job=~"trimtab-.*"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Trimtab is in a dry run, and nobody keeps the endpoints of {{ $value }} Services."
          runbook: docs/runbook.md#trimtabservicesunkept
      - alert: TrimtabNodeOutageGuardHolds
        expr: max by (namespace, job) (trimtab_endpoints_node_outage_guard{job=~"trimtab-.*"}) > 0
        for: 0m
        labels: {severity: critical}
        annotations:
          summary: "So many Nodes are silent that their Pods are kept published unchecked."
          runbook: docs/runbook.md#trimtabnodeoutageguardholds
      - alert: TrimtabNodeCheckSuspended
        expr: max by (namespace, job) (trimtab_endpoints_node_check_suspended{job=~"trimtab-.*"}) > 0
        for: 0m
        labels: {severity: critical}
        annotations:
          summary: "So many Nodes are silent that the Node check suspects its own network, and withdraws nothing new."
          runbook: docs/runbook.md#trimtabnodechecksuspended
      - alert: TrimtabNodesUnchecked
        expr: max by (namespace, job) (trimtab_endpoints_checked_nodes{job=~"trimtab-.*", state="unjudged"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The Node check cannot reach some Ready Nodes, so it would not notice their death."
          runbook: docs/runbook.md#trimtabnodesunchecked
      - alert: TrimtabEndpointsUpstreamRunning
        expr: max by (namespace, job, controller) (trimtab_endpoints_upstream_running{job=~"trimtab-.*"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "kube-controller-manager still runs {{ $labels.controller }}, so Trimtab holds back."
          runbook: docs/runbook.md#trimtabendpointsupstreamrunning
  - name: trimtab-apiserver-endpoints
    rules:
      - alert: TrimtabAllAPIServersFailing
        expr: max by (namespace, job) (trimtab_apiserver_endpoints_all_checks_failing{job=~"trimtab-.*"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No API server passes its check, so the last good list stays."
          runbook: docs/runbook.md#trimtaballapiserversfailing
      - alert: TrimtabAPIServerDown
        expr: max by (namespace, job) (trimtab_apiserver_endpoints_servers{job=~"trimtab-.*", state="down"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "An API server fails its check."
          runbook: docs/runbook.md#trimtabapiserverdown
      - alert: TrimtabTooManyAPIServers
        expr: max by (namespace, job) (trimtab_apiserver_endpoints_too_many_servers{job=~"trimtab-.*"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "More API servers answer than --apiserver-count."
          runbook: docs/runbook.md#trimtabtoomanyapiservers
      - alert: TrimtabAddressUnresolved
        expr: max by (namespace, job) (trimtab_apiserver_endpoints_unresolved_names{job=~"trimtab-.*"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A name in --address does not resolve."
          runbook: docs/runbook.md#trimtabaddressunresolved
      - alert: TrimtabUpstreamReconcilerRunning
        expr: max by (namespace, job) (trimtab_apiserver_endpoints_upstream_running{job=~"trimtab-.*"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "An API server still runs its own endpoint reconciler, so Trimtab holds back."
          runbook: docs/runbook.md#trimtabupstreamreconcilerrunning
  - name: trimtab-servicecidr-bootstrap
    rules:
      - alert: TrimtabServiceAddressesLow
        expr: max by (namespace, job, family) (trimtab_servicecidr_family_used{job=~"trimtab-.*"} / (trimtab_servicecidr_family_size{job=~"trimtab-.*"} > 0)) > 0.9
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 90% of the {{ $labels.family }} Service addresses are taken."
          runbook: docs/runbook.md#trimtabserviceaddresseslow
      - alert: TrimtabPoolExhausted
        expr: max by (namespace, job, pool) (trimtab_servicecidr_pool_exhausted{job=~"trimtab-.*"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The ServiceCIDRPool {{ $labels.pool }} has no free block."
          runbook: docs/runbook.md#trimtabpoolexhausted
      - alert: TrimtabServiceAddressesOrphaned
        expr: max by (namespace, job, family) (trimtab_servicecidr_family_orphaned{job=~"trimtab-.*"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Some {{ $labels.family }} Service addresses lie in no live range."
          runbook: docs/runbook.md#trimtabserviceaddressesorphaned
      - alert: TrimtabDefaultRangeMismatch
        expr: max by (namespace, job) (trimtab_servicecidr_default_mismatch{job=~"trimtab-.*"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The default ServiceCIDR differs from --service-cluster-ip-range."
          runbook: docs/runbook.md#trimtabdefaultrangemismatch
  - name: trimtab-machinedeployment
    rules:
      - alert: TrimtabRolloutStalled
        expr: max by (namespace, job, deployment_namespace, deployment, machine, reason) (trimtab_machinedeployment_rollout_blocked{job=~"trimtab-.*"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.deployment_namespace }}/{{ $labels.deployment }} waits for the Machine {{ $labels.machine }}: {{ $labels.reason }}."
          runbook: docs/runbook.md#trimtabrolloutstalled
      - alert: TrimtabRolledBack
        expr: sum by (namespace, job) (increase(trimtab_machinedeployment_rollbacks_total{job=~"trimtab-.*"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A stalled rollout was rolled back."
          runbook: docs/runbook.md#trimtabrolledback
      - alert: TrimtabRolloutHeldTooLong
        expr: max by (namespace, job, policy) (trimtab_machinedeployment_policy_held_seconds{job=~"trimtab-.*"}) > 8 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "RolloutPolicy {{ $labels.policy }} has held a change for more than eight days."
          runbook: docs/runbook.md#trimtabrolloutheldtoolong
      - alert: TrimtabHeldMachineUnhealthy
        expr: max by (namespace, job, policy) (trimtab_machinedeployment_policy_unhealed_machines{job=~"trimtab-.*"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A held deployment is not healing: an unhealthy Machine has not been replaced (RolloutPolicy {{ or $labels.policy \"missing\" }})."
          runbook: docs/runbook.md#trimtabheldmachineunhealthy
      - alert: TrimtabRolloutPolicyNotReady
        expr: max by (namespace, job, policy) (trimtab_machinedeployment_policy_condition{job=~"trimtab-.*", condition="Ready"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "RolloutPolicy {{ $labels.policy }} is invalid, or the API server does not enforce its holds."
          runbook: docs/runbook.md#trimtabrolloutpolicynotready
      - alert: TrimtabRolloutPolicyStalled
        expr: max by (namespace, job, policy) (trimtab_machinedeployment_policy_condition{job=~"trimtab-.*", condition="Stalled"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A failed rollout or check holds the others of RolloutPolicy {{ $labels.policy }}."
          runbook: docs/runbook.md#trimtabrolloutpolicystalled
      - alert: TrimtabRepairHeld
        expr: max by (namespace, job, policy) (trimtab_machinedeployment_policy_repairs{job=~"trimtab-.*", state="held"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The brake of RolloutPolicy {{ $labels.policy }} keeps unhealthy Machines from being replaced."
          runbook: docs/runbook.md#trimtabrepairheld
      - alert: TrimtabHealingBlocked
        expr: max by (namespace, job, policy) (trimtab_machinedeployment_policy_condition{job=~"trimtab-.*", condition="HealingBlocked"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "RolloutPolicy {{ $labels.policy }} holds pools that cannot heal, since their control plane is a minor version ahead. Use clusterSelector."
          runbook: docs/runbook.md#trimtabhealingblocked
      - alert: TrimtabHeldDeploymentShort
        expr: max by (namespace, job, policy) (trimtab_machinedeployment_policy_missing_machines{job=~"trimtab-.*"}) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "A held deployment has fewer Nodes than replicas, and is not growing (RolloutPolicy {{ or $labels.policy \"missing\" }})."
          runbook: docs/runbook.md#trimtabhelddeploymentshort
      - alert: TrimtabRolloutPolicyMissing
        expr: max by (namespace, job) (trimtab_machinedeployment_deployments_without_policy{job=~"trimtab-.*"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A guarded Cluster or deployment has lost its RolloutPolicy, so each of its changes waits for an approval."
          runbook: docs/runbook.md#trimtabrolloutpolicymissing
      - alert: TrimtabClusterAPIManagerRunning
        expr: max by (namespace, job) (trimtab_machinedeployment_upstream_running{job=~"trimtab-.*"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Cluster API's manager is there, so Trimtab writes nothing."
          runbook: docs/runbook.md#trimtabclusterapimanagerrunning
      - alert: TrimtabWorkloadClusterUnreadable
        expr: max by (namespace, job) (trimtab_machinedeployment_workload_clusters{job=~"trimtab-.*", state="unreadable"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A workload cluster's Nodes cannot be read, so its Machines are neither checked nor drained."
          runbook: docs/runbook.md#trimtabworkloadclusterunreadable
      - alert: TrimtabClusterUnsupported
        expr: max by (namespace, job) (trimtab_machinedeployment_unsupported_clusters{job=~"trimtab-.*"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A Cluster needs Cluster API's manager, and nothing runs it."
          runbook: docs/runbook.md#trimtabclusterunsupported
