//! Stale caches, a deposed leader, a silent workload cluster, and fields from the future.

use trimtab_lab::proxy::{Balancer, Fault, Gate, Link, Meddler};

use super::*;

#[test]
fn a_lagging_successor_and_a_leader_that_wakes_create_no_machine_twice() {
    let mut lab = Lab::new("deposed");
    lab.trimtab.kill();
    let gate = Gate::default();
    let held = gate.clone();
    let meddler = Meddler::start(
        &Client::new(&SHARED.kubeconfig("deposed-successor")),
        move |_, url| {
            if url.contains("/machines?watch") {
                Fault::Hold(held.clone())
            } else {
                Fault::None
            }
        },
    );
    let start = |args: &[&str]| {
        Controller::start(
            BINARY,
            &SHARED.kubeconfig("deposed"),
            &[&["-n=deposed", "--leader-elect-namespace=deposed"], args].concat(),
        )
    };
    let leader = start(&[]);
    let watch = lab.watch(MACHINE);
    wait_until("a leader", || leader.leads());
    lab.trimtab = start(&["--api-server", &meddler.url]);
    gate.shut(true);
    lab.deploy(3, json!({}));
    leader.signal(Signal::STOP);
    lab.edit(replicas(4));
    // On a slow machine it finds its watch silent before it gets the Lease, and then does not lead.
    wait_until("the successor to notice its lag", || {
        let conflicts = &[r#"result="conflict""#];
        lab.trimtab.count("trimtab_reconciles_total", conflicts) > 1
            || lab.trimtab.log().contains("the watch has gone silent")
    });
    SHARED.assert_no_request("deposed-successor", Request::is_write);
    gate.shut(false);
    lab.await_rollout();
    leader.signal(Signal::CONT);
    leader.wait_for_log("standing by");
    let changes: Vec<_> = watch
        .drain()
        .map(|seen| seen.change)
        .filter(|change| change != "MODIFIED")
        .collect();
    assert_eq!(
        (changes, lab.list(HOST).len()),
        (vec!["ADDED".to_owned(); 4], 4)
    );
}

#[test]
fn a_silent_workload_cluster_delays_no_other_and_keeps_its_conditions() {
    let lab = Lab::new("silent");
    let balancer = Balancer::start([127, 0, 0, 1].into(), &[SHARED.servers[0].address]);
    let kubeconfig = |url: &str| {
        std::fs::read(
            SHARED.write_kubeconfig(url, &SHARED.credentials("workload", Some("system:masters"))),
        )
        .unwrap()
    };
    lab.patch(
        SECRET,
        "c-kubeconfig",
        kubeconfig_secret(&kubeconfig(&balancer.url())),
    );
    lab.create(
        CLUSTER,
        json!({ "metadata": { "name": "d" }, "spec": { "paused": false } }),
    );
    lab.create(
        SECRET,
        merged(
            kubeconfig_secret(&kubeconfig(&SHARED.servers[0].url())),
            json!({ "metadata": { "name": "d-kubeconfig" } }),
        ),
    );
    lab.deploy(3, json!({}));
    let machines = lab.names(MACHINE);
    balancer.set(Link::Silent);
    lab.edit(replicas(1));
    lab.create(
        DEPLOYMENT,
        merged(
            merged(
                deployment("other", 2),
                machine_spec(&json!({ "clusterName": "d" })),
            ),
            json!({ "spec": { "clusterName": "d" } }),
        ),
    );
    wait_until("the other cluster's deployment", || {
        lab.is_rolled_out("other")
    });
    lab.await_reason(MACHINE, &machines[0], "Deleting", "DrainingNode");
    assert_eq!(
        condition(&lab.get(MACHINE, &machines[2]), "Available")["status"],
        "True"
    );
    balancer.set(Link::Open);
    wait_until("the drains to finish", || lab.is_rolled_out("md"));
}

#[test]
fn an_unreadable_deployment_is_stalled_and_stops_no_other_even_after_a_restart() {
    let mut lab = Lab::new("undecodable");
    lab.deploy(2, json!({}));
    let machines = lab.names(MACHINE);
    let surge = |amount: u64| json!({ "spec": { "rollout": { "strategy": { "type": "RollingUpdate", "rollingUpdate": { "maxSurge": amount } } } } });
    lab.edit(merged(surge(3_000_000_000), replicas(3)));
    lab.await_reason(DEPLOYMENT, "md", "Stalled", "Unreadable");
    lab.trimtab.kill();
    lab.trimtab = spawn(&SHARED, "undecodable", &[]);
    lab.create(DEPLOYMENT, deployment("other", 1));
    wait_until("the other deployment", || lab.is_rolled_out("other"));
    lab.trimtab.wait_for_log("undecodable/md");
    assert_eq!(lab.trimtab.count("trimtab_unreadable_objects", &[]), 1);
    assert_eq!(lab.names(MACHINE)[..2], machines);
    assert_eq!(lab.names(MACHINE).len(), 3);

    lab.edit(surge(1));
    wait_until("the deployment to go on", || lab.is_rolled_out("md"));
    assert!(condition(&lab.get(DEPLOYMENT, "md"), "Stalled").is_null());
    assert_eq!(lab.trimtab.count("trimtab_unreadable_objects", &[]), 0);
}

#[test]
fn a_deadline_that_overflows_is_an_invalid_annotation() {
    let lab = Lab::new("overflow");
    lab.deploy(1, json!({}));
    lab.edit(json!({ "metadata": { "annotations": { "trimtab.dev/progress-deadline": "18446744073709551615s 1000ms" } } }));
    lab.await_reason(DEPLOYMENT, "md", "Stalled", "InvalidAnnotation");
    assert_eq!(lab.trimtab.count("trimtab_reconcile_panics_total", &[]), 0);
}

#[test]
fn unknown_fields_survive_and_reach_the_machines() {
    let cluster = start_cluster();
    for kind in [DEPLOYMENT, SET, MACHINE] {
        let crd = format!("{}.cluster.x-k8s.io", kind.plural);
        let mut versions = cluster.get(CRD, &crd)["spec"]["versions"].take();
        let open = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
        versions
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|version| version["schema"] = open.clone());
        cluster.patch(CRD, &crd, json!({ "spec": { "versions": versions } }));
    }
    let lab = Lab::on(&cluster, "future", &[]);
    lab.deploy(
        1,
        merged(
            machine_spec(&json!({ "future": { "a": 1 } })),
            json!({ "spec": { "future": 2 } }),
        ),
    );
    let machine = lab.names(MACHINE).remove(0);
    lab.patch(
        MACHINE,
        &format!("{machine}/status"),
        json!({ "status": { "future": 3 } }),
    );
    lab.edit(machine_spec(
        &json!({ "deletion": { "nodeDrainTimeoutSeconds": 7 } }),
    ));
    eventually(
        || {
            condition(&lab.get(MACHINE, &machine), "Ready")["observedGeneration"]
                == lab.get(MACHINE, &machine)["metadata"]["generation"]
                && lab.get(MACHINE, &machine)["spec"]["deletion"]["nodeDrainTimeoutSeconds"] == 7
        },
        true,
    );
    let stored = lab.get(MACHINE, &machine);
    assert_eq!(
        [
            &stored["spec"]["future"]["a"],
            &lab.get(DEPLOYMENT, "md")["spec"]["future"],
            &stored["status"]["future"]
        ],
        [1, 2, 3]
    );
}
