//! RolloutPolicies beside the unchanged manager.

use super::{scenarios::Fleet, *};

const TOPOLOGIES: &str = "--feature-gates=ClusterTopology=true";

fn start() -> Site {
    let mut management = Management::start(true);
    for program in [
        Program::Manager,
        Program::ControlPlane,
        Program::Development,
    ] {
        management.run(program, &[TOPOLOGIES]);
    }
    management.install_crds("crds/rolloutpolicies.trimtab.dev.yaml");
    let mut site = Site {
        trimtab: None,
        management,
    };
    site.start_trimtab(&["--controllers=safeguards"]);
    site
}

fn create_templates(ns: &Client) {
    for (name, startup) in [("small", "1s"), ("large", "1100ms"), ("broken", "24h")] {
        ns.create(DEV_MACHINE_TEMPLATE, machine_template(name, startup));
    }
}

fn play(scenarios: &[fn(&Fleet)]) {
    let site = start();
    let ns = site.management.new_namespace("fleet");
    create_templates(&ns);
    let workload = Workload::create(&ns, "c", 1, replicas(0));
    workload.await_settled();
    let mut machine = workload.get(DEPLOYMENT)["spec"]["template"]["spec"].take();
    machine["infrastructureRef"]["name"] = "small".into();
    let fleet = Fleet {
        ns: &ns,
        kubeconfig: site.management.kubeconfig("person"),
        etcd_url: site.management.etcd_url(),
        deployment: merged(
            json!({ "spec": { "clusterName": "c", "selector": {} } }),
            machine_spec(&machine),
        ),
        sicken: &|machine| workload.sicken(machine),
    };
    scenarios.iter().for_each(|scenario| scenario(&fleet));

    let allowed = [
        "machinedeployments",
        "machinesets",
        "controllerrevisions",
        "rolloutpolicies",
        "events",
        "leases",
    ];
    for write in site.management.writes("trimtab") {
        assert!(
            allowed.iter().any(|it| write.resource.starts_with(it)),
            "{write:?}"
        );
        assert!(
            write.resource != "machinesets" || write.verb == "patch",
            "{write:?}"
        );
    }
    assert!(
        site.management
            .requests("trimtab")
            .iter()
            .all(|it| it.resource != "secrets")
    );
}

#[test]
fn safeguards_approve_age_and_share_the_pause() {
    network::in_private_network(|| {
        play(&[
            scenarios::approval,
            scenarios::machine_age,
            scenarios::pauses,
        ])
    });
}

#[test]
fn safeguards_keep_windows_order_and_canaries() {
    network::in_private_network(|| {
        play(&[
            scenarios::windows,
            scenarios::order_and_soak,
            scenarios::a_bad_canary,
        ])
    });
}

#[test]
fn safeguards_hold_a_change_of_a_cluster_class() {
    network::in_private_network(|| {
        let site = start();
        let ns = site.management.new_namespace("fleet");
        create_templates(&ns);
        let workload = Workload::from_class(&ns, "c", "small");
        let fleet = Fleet {
            ns: &ns,
            kubeconfig: site.management.kubeconfig("person"),
            etcd_url: site.management.etcd_url(),
            deployment: json!({ "spec": { "clusterName": "c" } }),
            sicken: &|machine| workload.sicken(machine),
        };
        let tier = fleet.guard("class", json!({ "approval": "Manual" }));
        let pool = |replicas: usize, deadline: &str| {
            let annotations = json!({ "trimtab.dev/progress-deadline": deadline, "trimtab.dev/auto-rollback": "true" });
            let metadata = json!({ "labels": { "tier": "class" }, "annotations": annotations });
            let pools = json!([{ "class": "worker", "name": "pool", "replicas": replicas, "metadata": metadata }]);
            workload.patch(
                CLUSTER,
                json!({ "spec": { "topology": { "workers": { "machineDeployments": pools } } } }),
            );
        };
        pool(1, "1h");
        let md = &*wait_for("the deployment", || {
            ns.list(DEPLOYMENT).first().map(|it| name(it).to_owned())
        });
        // The topology gives each template a name of its own.
        let counts = || {
            let mut counts: Vec<_> = fleet
                .sets(md)
                .iter()
                .filter_map(|it| Some(it.split_once(' ')?.1.to_owned()))
                .collect();
            counts.sort();
            counts
        };
        eventually(counts, ["1/1"]);
        fleet.await_reason(md, "NoChange");

        workload.change_class("broken");
        assert!(
            fleet
                .await_reason(md, "AwaitingApproval")
                .contains("Trimtab resizes its set")
        );
        pool(2, "1h");
        eventually(counts, ["2/2"]);
        let sick = fleet.sicken_oldest(md);
        eventually(|| ns.get(MACHINE, &sick), Value::Null);
        eventually(
            || (fleet.children(MACHINE, md).len(), counts()),
            (2, vec!["2/2".into()]),
        );

        fleet.command(&["rollout", "approve", md]).succeeded();
        eventually(counts, ["0/1", "2/2"]);
        let bad = fleet.get(md)["spec"]["template"]["spec"].take();
        pool(2, "2s");
        fleet.await_reason(md, "ProgressDeadlineExceeded");
        assert_eq!(fleet.get(md)["spec"]["template"]["spec"], bad);
        fleet
            .command(&["rollout", "undo", md])
            .refused("belongs to a topology");

        pool(2, "1h");
        workload.change_class("large");
        fleet.await_reason(md, "AwaitingApproval");
        fleet.command(&["rollout", "approve", md]).succeeded();
        eventually(counts, ["2/2"]);
        fleet.await_reason(md, "NoChange");
        assert_eq!(tier.policy()["status"]["deployments"], 1);
    });
}
