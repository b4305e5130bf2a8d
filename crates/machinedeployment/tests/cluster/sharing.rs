//! Beside the signs of Cluster API's manager. The manager itself is not run.

use super::*;

#[test]
fn nothing_is_written_beside_the_manager_except_what_is_handed_over() {
    let cluster = with_managers_lease();
    let lab = Lab::on(&cluster, "beside", &[]);
    let filter = json!({ "labels": { "cluster.x-k8s.io/watch-filter": "t" } });
    lab.create(
        DEPLOYMENT,
        merged(
            deployment("md", 1),
            json!({ "metadata": merged(filter.clone(), json!({ "annotations": { PAUSED: "trimtab" } })) }),
        ),
    );
    lab.create(
        DEPLOYMENT,
        merged(deployment("unmarked", 1), json!({ "metadata": filter })),
    );
    lab.create(DEPLOYMENT, deployment("upstreams", 1));
    lab.trimtab
        .wait_for_log("run beside it with --watch-filter");
    lab.trimtab.wait_idle();
    cluster.assert_no_request("beside", Request::is_write);
    assert_eq!(lab.trimtab.get("/readyz").0, 503);

    let beside = spawn(&cluster, "beside", &["--watch-filter=t"]);
    lab.await_rollout();
    let marks = |kind| lab.list(kind).remove(0)["metadata"]["annotations"][PAUSED].take();
    assert_eq!(
        [SET, MACHINE, HOST].map(marks),
        [json!("trimtab"), json!("trimtab"), Value::Null]
    );
    assert!(condition(&lab.get(DEPLOYMENT, "md"), "Paused").is_null());
    for (step, mark) in [
        (&["pause", "--full"][..], "trimtab-paused"),
        (&["resume"], "trimtab"),
        (&["resume"], "trimtab"),
    ] {
        run(Command::new(BINARY)
            .arg("rollout")
            .args(step)
            .args(["beside/md", "--kubeconfig"])
            .arg(cluster.kubeconfig("person")))
        .succeeded();
        assert_eq!([DEPLOYMENT, SET].map(marks), [mark; 2]);
    }
    drop(beside);

    let hooks = Kind::new(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
    );
    cluster.create(
        hooks,
        json!({ "metadata": { "name": "capi-validating-webhook-configuration" } }),
    );
    cluster
        .within("kube-system")
        .delete(LEASE, "controller-leader-election-capi");
    lab.trimtab
        .wait_for_log("ValidatingWebhookConfiguration capi-");
    cluster.delete(hooks, "capi-validating-webhook-configuration");
    wait_until("the manager's deployments to be taken", || {
        lab.is_rolled_out("upstreams")
    });
}

/// A cluster that shows the signs of the manager.
fn with_managers_lease() -> Cluster {
    let cluster = start_cluster();
    let lease = json!({ "metadata": { "name": "controller-leader-election-capi" }, "spec": { "holderIdentity": "capi" } });
    cluster.within("kube-system").create(LEASE, lease);
    cluster
}

#[test]
fn beside_the_manager_its_health_check_heals_trimtabs_machines_and_a_topologys_deployment_is_refused()
 {
    let cluster = with_managers_lease();
    let lab = Lab::on(&cluster, "guest", &["--watch-filter=t"]);
    let marks = json!({ "metadata": { "labels": { "cluster.x-k8s.io/watch-filter": "t" }, "annotations": { PAUSED: "trimtab" } } });
    lab.deploy(1, marks.clone());
    let check = lab.create(HEALTH_CHECK, health_check("check", "c", "md"));
    let sick = lab.names(MACHINE).remove(0);
    report_ready(&cluster, &lab.node_of(&sick), "False");
    eventually(|| lab.get(MACHINE, &sick), Value::Null);
    assert_eq!(lab.get(HEALTH_CHECK, "check"), check);

    let of_topology =
        json!({ "metadata": { "labels": { "topology.cluster.x-k8s.io/owned": "" } } });
    lab.create(
        DEPLOYMENT,
        merged(merged(deployment("classy", 1), marks), of_topology),
    );
    lab.await_reason(DEPLOYMENT, "classy", "Stalled", "TopologyOwned");
    assert_eq!(lab.list(SET).len(), 1);
}

#[test]
fn with_webhooks_only_trimtab_acts_until_it_sees_the_manager_write() {
    let cluster = with_managers_lease();
    let lab = Lab::on(&cluster, "pinned", &["--upstream-manager=webhooks-only"]);
    lab.deploy(1, json!({}));
    lab.trimtab.wait_ready();
    let status = json!({ "status": { "observedGeneration": 99 } });
    lab.call(
        "PATCH",
        &lab.path(DEPLOYMENT, "md/status?fieldManager=manager"),
        &status,
    )
    .unwrap();
    wait_until("the cause", || {
        lab.trimtab
            .get("/readyz")
            .1
            .contains("it has written to MachineDeployment pinned/md")
    });
    let reconciles = || {
        lab.trimtab.count(
            "trimtab_reconciles_total",
            &[r#"queue="machinedeployment""#],
        )
    };
    lab.trimtab.wait_idle();
    let before = reconciles();
    lab.edit(replicas(2));
    wait_until("the edit to be seen", || reconciles() > before);
    assert_eq!(lab.list(SET)[0]["spec"]["replicas"], 1);
}
