# For `promtool test rules`. Each case has a faulty job that must fire its alert, and a near miss that must not.
rule_files: [alerts.yaml]
tests:
  - name: TrimtabDown
    interval: 1m
    input_series:
      - {series: 'up{job="trimtab-faulty"}', values: 0x90}
      - {series: 'up{job="trimtab-well", instance="a"}', values: 0x90}
      - {series: 'up{job="trimtab-well", instance="b"}', values: 1x90}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabDown", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabNotReady
    interval: 1m
    input_series:
      - {series: 'trimtab_ready{job="trimtab-faulty"}', values: 0x90}
      - {series: 'trimtab_ready{job="trimtab-well"}', values: 1x84 0x5}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabNotReady", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabNoLeader
    interval: 1m
    input_series:
      - {series: 'trimtab_leader{job="trimtab-faulty"}', values: 0x90}
      - {series: 'trimtab_leader{job="trimtab-well", instance="a"}', values: 0x90}
      - {series: 'trimtab_leader{job="trimtab-well", instance="b"}', values: 1x90}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabNoLeader", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabReconcileErrors
    interval: 1m
    input_series:
      - {series: 'trimtab_reconciles_total{job="trimtab-faulty", result="error"}', values: 0+2x90}
      - {series: 'trimtab_reconciles_total{job="trimtab-well", result="error"}', values: 7x90}
      - {series: 'trimtab_reconciles_total{job="trimtab-well", result="conflict"}', values: 0+9x90}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabReconcileErrors", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabQueueSlow
    interval: 1m
    input_series:
      - {series: 'workqueue_queue_duration_seconds_bucket{job="trimtab-faulty", le="5"}', values: 0+1x90}
      - {series: 'workqueue_queue_duration_seconds_bucket{job="trimtab-faulty", le="15"}', values: 0+9x90}
      - {series: 'workqueue_queue_duration_seconds_bucket{job="trimtab-faulty", le="+Inf"}', values: 0+9x90}
      - {series: 'workqueue_queue_duration_seconds_bucket{job="trimtab-well", le="5"}', values: 0+9x90}
      - {series: 'workqueue_queue_duration_seconds_bucket{job="trimtab-well", le="15"}', values: 0+9x90}
      - {series: 'workqueue_queue_duration_seconds_bucket{job="trimtab-well", le="+Inf"}', values: 0+9x90}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabQueueSlow", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabAPIErrors
    interval: 1m
    input_series:
      - {series: 'trimtab_api_requests_total{job="trimtab-faulty", code="429"}', values: 0+5x90}
      - {series: 'trimtab_api_requests_total{job="trimtab-faulty", code="200"}', values: 0+20x90}
      - {series: 'trimtab_api_requests_total{job="trimtab-well", code="500"}', values: 0+1x90}
      - {series: 'trimtab_api_requests_total{job="trimtab-well", code="409"}', values: 0+20x90}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabAPIErrors", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabEndpointsDiffer
    interval: 1m
    input_series:
      - {series: 'trimtab_endpoints_services_differing{job="trimtab-faulty"}', values: 1x90}
      - {series: 'trimtab_endpoints_services_differing{job="trimtab-well"}', values: 1x5 0x84}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabEndpointsDiffer", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabEndpointsSelectorFault
    interval: 1m
    input_series:
      - {series: 'trimtab_endpoints_selector_faults{job="trimtab-faulty"}', values: 1x90}
      - {series: 'trimtab_endpoints_selector_faults{job="trimtab-well"}', values: 1x5 0x84}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabEndpointsSelectorFault", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabEndpointPolicyNotReady
    interval: 1m
    input_series:
      - {series: 'trimtab_endpoints_policies{job="trimtab-faulty", state="unready"}', values: 1x90}
      - {series: 'trimtab_endpoints_policies{job="trimtab-well", state="failed_over"}', values: 1x90}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabEndpointPolicyNotReady", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabEndpointPolicyMissing
    interval: 1m
    input_series:
      - {series: 'trimtab_endpoints_policies{job="trimtab-faulty", state="missing"}', values: 1x90}
      - {series: 'trimtab_endpoints_policies{job="trimtab-well", state="missing"}', values: 0x87 1x2}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabEndpointPolicyMissing", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabServicesUnkept
    interval: 1m
    input_series:
      - {series: 'trimtab_endpoints_services_unkept{job="trimtab-faulty"}', values: 0x86 1x3}
      - {series: 'trimtab_endpoints_services_unkept{job="trimtab-well"}', values: 1x5 0x84}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabServicesUnkept", alertstate="firing", severity="critical"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabNodeOutageGuardHolds
    interval: 1m
    input_series:
      - {series: 'trimtab_endpoints_node_outage_guard{job="trimtab-faulty"}', values: 0x88 1x1}
      - {series: 'trimtab_endpoints_node_outage_guard{job="trimtab-well"}', values: 1x5 0x84}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabNodeOutageGuardHolds", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabNodeCheckSuspended
    interval: 1m
    input_series:
      - {series: 'trimtab_endpoints_node_check_suspended{job="trimtab-faulty"}', values: 0x88 1x1}
      - {series: 'trimtab_endpoints_node_check_suspended{job="trimtab-well"}', values: 1x5 0x84}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabNodeCheckSuspended", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabNodesUnchecked
    interval: 1m
    input_series:
      - {series: 'trimtab_endpoints_checked_nodes{job="trimtab-faulty", state="unjudged"}', values: 2x90}
      - {series: 'trimtab_endpoints_checked_nodes{job="trimtab-well", state="unjudged"}', values: 0x80 1x9}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabNodesUnchecked", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabEndpointsUpstreamRunning
    interval: 1m
    input_series:
      - {series: 'trimtab_endpoints_upstream_running{job="trimtab-faulty", controller="c"}', values: 1x90}
      - {series: 'trimtab_endpoints_upstream_running{job="trimtab-well", controller="c"}', values: 1x5 0x84}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabEndpointsUpstreamRunning", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabAllAPIServersFailing
    interval: 1m
    input_series:
      - {series: 'trimtab_apiserver_endpoints_all_checks_failing{job="trimtab-faulty"}', values: 1x90}
      - {series: 'trimtab_apiserver_endpoints_all_checks_failing{job="trimtab-well"}', values: 1x5 0x84}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabAllAPIServersFailing", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabAPIServerDown
    interval: 1m
    input_series:
      - {series: 'trimtab_apiserver_endpoints_servers{job="trimtab-faulty", state="down"}', values: 1x90}
      - {series: 'trimtab_apiserver_endpoints_servers{job="trimtab-well", state="down"}', values: 0x90}
      - {series: 'trimtab_apiserver_endpoints_servers{job="trimtab-well", state="answering"}', values: 3x90}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabAPIServerDown", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabTooManyAPIServers
    interval: 1m
    input_series:
      - {series: 'trimtab_apiserver_endpoints_too_many_servers{job="trimtab-faulty"}', values: 1x90}
      - {series: 'trimtab_apiserver_endpoints_too_many_servers{job="trimtab-well"}', values: 1x5 0x84}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabTooManyAPIServers", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabAddressUnresolved
    interval: 1m
    input_series:
      - {series: 'trimtab_apiserver_endpoints_unresolved_names{job="trimtab-faulty"}', values: 1x90}
      - {series: 'trimtab_apiserver_endpoints_unresolved_names{job="trimtab-well"}', values: 1x5 0x84}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabAddressUnresolved", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabUpstreamReconcilerRunning
    interval: 1m
    input_series:
      - {series: 'trimtab_apiserver_endpoints_upstream_running{job="trimtab-faulty"}', values: 1x90}
      - {series: 'trimtab_apiserver_endpoints_upstream_running{job="trimtab-well"}', values: 1x5 0x84}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabUpstreamReconcilerRunning", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabServiceAddressesLow
    interval: 1m
    input_series:
      - {series: 'trimtab_servicecidr_family_used{job="trimtab-faulty"}', values: 95x90}
      - {series: 'trimtab_servicecidr_family_size{job="trimtab-faulty"}', values: 100x90}
      - {series: 'trimtab_servicecidr_family_used{job="trimtab-well", family="IPv4"}', values: 85x90}
      - {series: 'trimtab_servicecidr_family_size{job="trimtab-well", family="IPv4"}', values: 100x90}
      - {series: 'trimtab_servicecidr_family_used{job="trimtab-well", family="IPv6"}', values: 1x90}
      - {series: 'trimtab_servicecidr_family_size{job="trimtab-well", family="IPv6"}', values: 0x90}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabServiceAddressesLow", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabPoolExhausted
    interval: 1m
    input_series:
      - {series: 'trimtab_servicecidr_pool_exhausted{job="trimtab-faulty", pool="p"}', values: 1x90}
      - {series: 'trimtab_servicecidr_pool_exhausted{job="trimtab-well", pool="p"}', values: 1x5 0x84}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabPoolExhausted", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabServiceAddressesOrphaned
    interval: 1m
    input_series:
      - {series: 'trimtab_servicecidr_family_orphaned{job="trimtab-faulty", family="IPv4"}', values: 1x90}
      - {series: 'trimtab_servicecidr_family_orphaned{job="trimtab-well", family="IPv4"}', values: 1x5 0x84}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabServiceAddressesOrphaned", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabDefaultRangeMismatch
    interval: 1m
    input_series:
      - {series: 'trimtab_servicecidr_default_mismatch{job="trimtab-faulty"}', values: 1x90}
      - {series: 'trimtab_servicecidr_default_mismatch{job="trimtab-well"}', values: 1x5 0x84}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabDefaultRangeMismatch", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabRolloutStalled
    interval: 1m
    input_series:
      - {series: 'trimtab_machinedeployment_rollout_blocked{job="trimtab-faulty", deployment="d"}', values: 1x90}
      - {series: 'trimtab_machinedeployment_rollout_blocked{job="trimtab-well", deployment="d"}', values: 1x5 0x84}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabRolloutStalled", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabRolledBack
    interval: 1m
    input_series:
      - {series: 'trimtab_machinedeployment_rollbacks_total{job="trimtab-faulty"}', values: 0x80 1x9}
      - {series: 'trimtab_machinedeployment_rollbacks_total{job="trimtab-well"}', values: 0x9 1x80}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabRolledBack", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabClusterAPIManagerRunning
    interval: 1m
    input_series:
      - {series: 'trimtab_machinedeployment_upstream_running{job="trimtab-faulty"}', values: 1x90}
      - {series: 'trimtab_machinedeployment_upstream_running{job="trimtab-well"}', values: 1x5 0x84}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabClusterAPIManagerRunning", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabWorkloadClusterUnreadable
    interval: 1m
    input_series:
      - {series: 'trimtab_machinedeployment_workload_clusters{job="trimtab-faulty", state="unreadable"}', values: 1x90}
      - {series: 'trimtab_machinedeployment_workload_clusters{job="trimtab-well", state="pending"}', values: 1x90}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabWorkloadClusterUnreadable", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabClusterUnsupported
    interval: 1m
    input_series:
      - {series: 'trimtab_machinedeployment_unsupported_clusters{job="trimtab-faulty"}', values: 1x90}
      - {series: 'trimtab_machinedeployment_unsupported_clusters{job="trimtab-well"}', values: 1x5 0x84}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabClusterUnsupported", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabDown, with no target at all
    interval: 1m
    input_series: [{series: 'up{job="other"}', values: 1x10}]
    promql_expr_test:
      - expr: count(ALERTS{alertname="TrimtabDown", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{}', value: 1}]
  - name: TrimtabCacheRepaired
    interval: 1m
    input_series:
      - {series: 'trimtab_cache_repairs_total{job="trimtab-faulty"}', values: 0x70 1x19}
      - {series: 'trimtab_cache_repairs_total{job="trimtab-well"}', values: 0x10 1x79}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabCacheRepaired", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabUnreadableObjects
    interval: 1m
    input_series:
      - {series: 'trimtab_unreadable_objects{job="trimtab-faulty"}', values: 1x90}
      - {series: 'trimtab_unreadable_objects{job="trimtab-well"}', values: 0x86 1x3}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabUnreadableObjects", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabFutileWrites
    interval: 1m
    input_series:
      - {series: 'trimtab_futile_writes_total{job="trimtab-faulty"}', values: 0+6x90}
      - {series: 'trimtab_futile_writes_total{job="trimtab-well"}', values: 0x85 3x4}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabFutileWrites", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabRolloutHeldTooLong
    interval: 1m
    input_series:
      - {series: 'trimtab_machinedeployment_policy_held_seconds{job="trimtab-faulty", policy="p"}', values: 700000x90}
      - {series: 'trimtab_machinedeployment_policy_held_seconds{job="trimtab-well", policy="p"}', values: 600000x90}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabRolloutHeldTooLong", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabHeldMachineUnhealthy
    interval: 1m
    input_series:
      - {series: 'trimtab_machinedeployment_policy_unhealed_machines{job="trimtab-faulty", policy="p"}', values: 1x90}
      - {series: 'trimtab_machinedeployment_policy_unhealed_machines{job="trimtab-well", policy="p"}', values: 0x85 1x4}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabHeldMachineUnhealthy", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabRolloutPolicyNotReady
    interval: 1m
    input_series:
      - {series: 'trimtab_machinedeployment_policy_condition{job="trimtab-faulty", policy="p", condition="Ready"}', values: 0x90}
      - {series: 'trimtab_machinedeployment_policy_condition{job="trimtab-well", policy="p", condition="Ready"}', values: 1x85 0x4}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabRolloutPolicyNotReady", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabRolloutPolicyStalled
    interval: 1m
    input_series:
      - {series: 'trimtab_machinedeployment_policy_condition{job="trimtab-faulty", policy="p", condition="Stalled"}', values: 1x90}
      - {series: 'trimtab_machinedeployment_policy_condition{job="trimtab-well", policy="p", condition="Stalled"}', values: 0x90}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabRolloutPolicyStalled", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabRepairHeld
    interval: 1m
    input_series:
      - {series: 'trimtab_machinedeployment_policy_repairs{job="trimtab-faulty", policy="p", state="held"}', values: 1x90}
      - {series: 'trimtab_machinedeployment_policy_repairs{job="trimtab-well", policy="p", state="held"}', values: 0x86 1x3}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabRepairHeld", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabHealingBlocked
    interval: 1m
    input_series:
      - {series: 'trimtab_machinedeployment_policy_condition{job="trimtab-faulty", policy="p", condition="HealingBlocked"}', values: 1x90}
      - {series: 'trimtab_machinedeployment_policy_condition{job="trimtab-well", policy="p", condition="HealingBlocked"}', values: 0x86 1x3}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabHealingBlocked", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabHeldDeploymentShort
    interval: 1m
    input_series:
      - {series: 'trimtab_machinedeployment_policy_missing_machines{job="trimtab-faulty", policy="p"}', values: 1x90}
      - {series: 'trimtab_machinedeployment_policy_missing_machines{job="trimtab-well", policy="p"}', values: 0x85 1x4}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabHeldDeploymentShort", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
  - name: TrimtabRolloutPolicyMissing
    interval: 1m
    input_series:
      - {series: 'trimtab_machinedeployment_deployments_without_policy{job="trimtab-faulty"}', values: 1x90}
      - {series: 'trimtab_machinedeployment_deployments_without_policy{job="trimtab-well"}', values: 0x85 1x4}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="TrimtabRolloutPolicyMissing", alertstate="firing"})
        eval_time: 89m
        exp_samples: [{labels: '{job="trimtab-faulty"}', value: 1}]
