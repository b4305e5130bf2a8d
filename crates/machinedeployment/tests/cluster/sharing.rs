//! Beside the signs of Cluster API's manager. The manager itself is not run.

use super::*;

#[test]
fn nothing_is_written_beside_the_manager_except_what_is_handed_over() {
    let cluster = start_cluster();
    let lease = json!({ "metadata": { "name": "controller-leader-election-capi" }, "spec": { "holderIdentity": "capi" } });
    cluster.within("kube-system").create(LEASE, lease);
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
    assert_eq!(
        (cluster.writes("beside"), lab.trimtab.get("/readyz").0),
        (vec![], 503)
    );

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
