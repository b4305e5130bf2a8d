//! RolloutPolicies beside the unchanged manager, with the chart's own rights and admission policies.

use std::path::PathBuf;

use super::{
    scenarios::{Fleet, Safeguards, manual},
    *,
};

const TOPOLOGIES: &str = "--feature-gates=ClusterTopology=true";
const USER: &str = "safeguards";

pub fn start() -> Management {
    let mut management = Management::start(true);
    for program in [
        Program::Manager,
        Program::ControlPlane,
        Program::Development,
    ] {
        management.run(program, &[TOPOLOGIES]);
    }
    management
}

fn chart(cluster: &Cluster, verb: &str, more: &[&str]) {
    let values =
        json!({ "safeguardsOnly": true, "crds": { "install": true }, "rbac": { "user": USER } });
    let args = [
        &[
            verb,
            "safeguards",
            "charts/machinedeployment",
            "--namespace=default",
        ],
        more,
    ]
    .concat();
    helm(Some(cluster), &args, &values).succeeded();
    cluster.wait_for_crds();
}

/// Installs the chart for a process that runs outside the cluster, and returns that one's kubeconfig.
pub fn install_chart(cluster: &Cluster) -> PathBuf {
    chart(cluster, "install", &[]);
    cluster.wait_for_hold();
    cluster.write_kubeconfig(&cluster.servers[0].url(), &cluster.credentials(USER, None))
}

pub fn create_templates(ns: &Client) {
    for (name, startup) in [("small", "1s"), ("large", "1100ms"), ("broken", "24h")] {
        ns.create(DEV_MACHINE_TEMPLATE, machine_template(name, startup));
    }
}

pub fn with_fleet(
    management: &Management,
    workload: &Workload,
    kubeconfig: PathBuf,
    play: impl FnOnce(&Fleet),
) {
    let mut machine = workload.get(DEPLOYMENT)["spec"]["template"]["spec"].take();
    machine["infrastructureRef"]["name"] = "small".into();
    play(&Fleet {
        cluster: management,
        ns: &workload.ns,
        deployment: merged(
            json!({ "spec": { "clusterName": "c", "selector": {} } }),
            machine_spec(&machine),
        ),
        template_kind: DEV_MACHINE_TEMPLATE,
        nodes: workload.client(),
        sicken: &|machine| workload.sicken(machine),
        safeguards: Safeguards::stopped(kubeconfig, "fleet"),
    });
}

pub fn create_cluster(management: &Management) -> Workload {
    let ns = management.new_namespace("fleet");
    create_templates(&ns);
    let workload = Workload::create(&ns, "c", 1, replicas(0));
    workload.await_settled();
    workload
}

pub fn play(scenarios: &[fn(&Fleet)]) {
    let management = start();
    let kubeconfig = install_chart(&management);
    with_fleet(
        &management,
        &create_cluster(&management),
        kubeconfig,
        |fleet| {
            fleet.safeguards.start();
            scenarios.iter().for_each(|scenario| scenario(fleet));
        },
    );
    let log = management.process(Program::Manager).log();
    assert!(
        log.contains("Trimtab holds"),
        "the manager was never refused"
    );
    assert!(
        !log.to_lowercase().contains("panic"),
        "the manager has panicked"
    );
    let requests = management.requests(USER);
    assert!(!requests.is_empty());
    for request in requests {
        let makes_or_deletes = ["create", "delete"].contains(&&*request.verb) && request.code < 300;
        assert!(request.resource != "secrets", "{request:?}");
        assert!(
            !makes_or_deletes || !request.resource.starts_with("machine"),
            "{request:?}"
        );
    }
}

#[test]
fn safeguards_keep_their_gates() {
    network::in_private_network(|| {
        play(&[
            scenarios::approval,
            scenarios::machine_age,
            restart,
            scenarios::order_and_soak,
            scenarios::a_bad_change,
        ]);
    });
}

#[test]
fn safeguards_let_a_held_deployment_live() {
    network::in_private_network(|| {
        play(&[
            scenarios::held_before_its_rollout,
            scenarios::held_in_mid_rollout,
            scenarios::deleted_while_held,
        ]);
    });
}

#[test]
fn safeguards_outlast_accidents() {
    network::in_private_network(|| {
        play(&[
            scenarios::accidents,
            scenarios::edits_without_trimtab,
            scenarios::released_after_a_prune,
            scenarios::pauses_and_two_policies,
        ]);
    });
}

pub fn clusterctl(args: &[&str], kubeconfigs: &[(&str, &Cluster)]) {
    let mut command = Command::new(find("clusterctl"));
    command
        .env("HOME", scratch_dir())
        .env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true")
        .args(args)
        .arg("--namespace=fleet");
    for (flag, cluster) in kubeconfigs {
        command.arg(flag).arg(cluster.kubeconfig("clusterctl"));
    }
    run(&mut command).succeeded();
}

fn restart(fleet: &Fleet) {
    fleet
        .guard("restart", manual())
        .deploy("again", 1, json!({}));
    let before = fleet.children(MACHINE, "again").remove(0);
    let args = ["alpha", "rollout", "restart", "machinedeployment/again"];
    clusterctl(&args, &[("--kubeconfig", fleet.cluster)]);
    fleet.await_reason("again", "AwaitingApproval");
    fleet.await_attempt("again");
    assert_eq!(fleet.sets("again"), ["small 1/1"]);
    fleet.rollout(&["approve", "again"]);
    eventually(|| fleet.ns.get(MACHINE, name(&before)), Value::Null);
    fleet.await_rest("again", "small 1/1");
}

#[test]
fn safeguards_upgrade_from_format_2_and_outlast_their_crd_and_their_chart() {
    network::in_private_network(|| {
        let management = start();
        let kubeconfig = install_chart(&management);
        let kinds = "validatingadmissionpolicies,validatingadmissionpolicybindings";
        management.kubectl(&["delete", kinds, "--all"]).succeeded();
        with_fleet(
            &management,
            &create_cluster(&management),
            kubeconfig,
            |fleet| {
                scenarios::upgrade_from_format_2(fleet, || chart(&management, "upgrade", &[]));
                scenarios::the_crd_is_deleted(fleet);
                let before = fleet.living("waiting");
                fleet.safeguards.kill();
                helm(
                    Some(&management),
                    &["uninstall", "safeguards", "--namespace=default"],
                    &Value::Null,
                )
                .succeeded();
                fleet.await_attempt("waiting");
                assert_eq!(fleet.living("waiting"), before);
                fleet.rollout(&["release", "--all"]);
                fleet.await_sets("waiting", "large 1/1");
                fleet.await_sets("halfway", "large 4/4");
            },
        );
    });
}

#[test]
fn safeguards_travel_with_clusterctl_move() {
    network::in_private_network(|| {
        let mut source = start();
        let mut target = Management::start(true);
        target.run(Program::Manager, &[]);
        let [from, to] = [&source, &target].map(|it| install_chart(it));
        let workload = create_cluster(&source);
        with_fleet(&source, &workload, from, |fleet| {
            fleet.safeguards.start();
            fleet
                .guard("waiting", manual())
                .deploy("waiting", 1, json!({}));
            fleet.switch("waiting", "large");
            scenarios::hold_in_mid_rollout(fleet, &fleet.guard("halfway", json!({})), "halfway");
            clusterctl(
                &["move"],
                &[("--kubeconfig", &source), ("--to-kubeconfig", &target)],
            );
            assert_eq!(fleet.ns.list(MACHINE), Vec::<Value>::new());
        });
        source.stop(Program::Development);
        target.run(Program::Development, &[]);
        let moved = Workload {
            ns: target.within("fleet"),
            name: workload.name,
        };
        let machines = sorted_names(&moved.ns.list(MACHINE));
        wait_until("the moved cluster", || {
            condition(&moved.get(CLUSTER), "Available")["status"] == "True"
        });
        with_fleet(&target, &moved, to, |fleet| {
            let see_held = || {
                fleet.await_attempt("waiting");
                eventually(|| fleet.sets("waiting"), ["small 1/1"]);
                scenarios::await_stop(fleet, "halfway", ["large 2/2", "small 3/3"]);
                assert_eq!(sorted_names(&fleet.ns.list(MACHINE)), machines);
            };
            see_held();
            fleet.safeguards.start();
            for md in ["waiting", "halfway"] {
                fleet.await_reason(md, "PolicyMissing");
            }
            see_held();
        });
    });
}

#[test]
fn safeguards_hold_a_change_of_a_cluster_class() {
    network::in_private_network(|| {
        let management = start();
        let kubeconfig = install_chart(&management);
        let ns = management.new_namespace("fleet");
        create_templates(&ns);
        let workload = Workload::from_class(&ns, "c", "small");
        with_fleet(&management, &workload, kubeconfig, |fleet| {
            hold_a_class(fleet, &workload)
        });
    });
}

fn hold_a_class(fleet: &Fleet, workload: &Workload) {
    let ns = fleet.ns;
    fleet.safeguards.start();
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
    fleet.await_reason(md, "AwaitingApproval");
    pool(2, "1h");
    eventually(counts, ["2/2"]);
    let sick = fleet.children(MACHINE, md).remove(0);
    fleet.make_sick(md, &sick);
    eventually(|| ns.get(MACHINE, name(&sick)), Value::Null);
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
}
