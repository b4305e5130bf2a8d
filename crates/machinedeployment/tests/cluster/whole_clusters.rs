//! RolloutPolicies over whole Clusters, with checks, freezes, the brake on repair and protection.
//!
//! Nothing here runs a topology or a control plane, so their steps are sent by hand. The suite `cluster-api` has the real ones.

use std::{fs, path::PathBuf};

use jiff::{SignedDuration, Timestamp};

use super::{
    safeguards::{GUARDED, play, with_fleet},
    scenarios::{Fleet, annotated, assert_has, manual, tiered},
    *,
};

const TARGET: &str = "trimtab.dev/target-version";

/// Clusters of one deployment each, which has their name. The first is the canary.
fn create_clusters(fleet: &Fleet, tier: &str, names: &[&str]) {
    for name in names {
        create_cluster_with_pool(fleet.cluster, fleet.ns, name, &json!({ "tier": tier }), 1);
    }
    fleet.ns.patch(
        CLUSTER,
        names[0],
        annotated("trimtab.dev/rollout-order", "-1"),
    );
    for name in names {
        fleet.await_rest(name, "small 1/1");
        fleet.await_cluster(name, "NoChange");
    }
}

#[test]
fn a_cluster_has_one_approval_and_one_turn_and_a_bad_canary_stops_the_rest() {
    play("whole", |fleet| {
        let tier = fleet.guard_clusters("whole", manual());
        create_clusters(fleet, "whole", &["zeta", "alpha"]);
        fleet
            .ns
            .create(DEPLOYMENT, deployment_in("zeta", "second", 1));
        fleet.await_rest("second", "small 1/1");
        for name in ["alpha", "zeta", "second"] {
            fleet.switch(name, "broken");
            fleet.await_reason(name, "AwaitingCluster");
        }
        fleet
            .command(&["rollout", "approve", "second"])
            .refused("rollout approve whole/cluster/zeta");
        let shown = fleet.rollout(&["approve", "--all"]);
        assert_eq!(
            shown.matches("spec.size: small -> broken").count(),
            1,
            "{shown}"
        );
        for name in ["zeta", "second"] {
            eventually(|| fleet.sets(name), ["broken 0/1", "small 1/1"]);
        }
        tier.edit(json!({ "progressDeadline": "2s" }));
        assert_has(
            &fleet.await_cluster("alpha", "EarlierRolloutFailed"),
            &["whole/cluster/zeta has stalled"],
        );
        tier.edit(json!({ "progressDeadline": null }));
        assert_eq!(
            fleet.command(&["rollout", "status", "cluster/zeta"]).code,
            1
        );
        let table = fleet.rollout(&["status"]);
        let rows: Vec<_> = table
            .lines()
            .map(|it| it.split_whitespace().take(6).collect::<Vec<_>>().join(" "))
            .collect();
        assert_eq!(
            rows[1..],
            [
                "whole/cluster/zeta whole v1.33.0 - 1 Stalled",
                "whole/cluster/alpha whole v1.33.0 - 2 EarlierRolloutFailed"
            ]
        );
        assert_eq!(
            fleet
                .safeguards
                .count("policy_queue_place", &["whole/cluster/alpha"]),
            2
        );
        let status = tier.policy()["status"].take();
        assert_eq!([&status["clusters"], &status["deployments"]], [2, 3]);

        // Undone in the canary, the change is still kept from the others.
        for name in ["zeta", "second"] {
            fleet.switch(name, "small");
        }
        tier.await_trouble("Stalled", "Withdrawn");
        fleet.switch("alpha", "large");
        fleet.rollout(&["approve", "cluster/alpha"]);
        fleet.await_cluster("alpha", "EarlierRolloutFailed");
        assert_eq!(fleet.sets("alpha"), ["small 1/1"]);
        fleet.rollout(&["resume", "cluster/zeta"]);
        fleet.rollout(&["status", "cluster/alpha", "--timeout=2m"]);
        fleet.await_rest("alpha", "large 1/1");

        // It stays guarded without its policy and without Trimtab, until it is released.
        tier.delete();
        fleet.await_cluster("alpha", "PolicyMissing");
        fleet.safeguards.kill();
        fleet.switch("alpha", "small");
        fleet.await_attempt("alpha");
        assert_eq!(fleet.sets("alpha"), ["large 1/1"]);
        assert_has(
            &fleet.rollout(&["release", "cluster/alpha"]),
            &["large -> small"],
        );
        fleet.await_sets("alpha", "small 1/1");
        fleet.safeguards.start();
        eventually(
            || fleet.ns.get(CLUSTER, "alpha")["metadata"]["annotations"].take(),
            Value::Null,
        );
    });
}

/// A real Prometheus, in which `up{cluster=NAME}` is 0 for the Clusters that are said to be in trouble.
struct Prometheus {
    process: Child,
    targets: PathBuf,
    url: String,
}

impl Prometheus {
    fn start() -> Self {
        let folder = scratch_dir();
        let targets = folder.join("targets.json");
        fs::write(&targets, "[]").unwrap();
        let job = json!({ "job_name": "clusters", "file_sd_configs": [{ "files": [targets] }] });
        let config = json!({ "global": { "scrape_interval": "1s" }, "scrape_configs": [job] });
        fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
        let address = format!("127.0.0.1:{}", network::free_port());
        let mut command = Command::new(tools::find("prometheus"));
        let process = Child::spawn(
            command
                .current_dir(&folder)
                .arg(format!("--web.listen-address={address}")),
        );
        Self {
            process,
            targets,
            url: format!("http://{address}"),
        }
    }

    /// Waits until it has trouble in just these.
    fn set_troubled(&self, clusters: &[&str]) {
        // Its own address, but a path that it does not serve.
        let target = |name| json!({ "targets": [self.url.trim_start_matches("http://")], "labels": { "cluster": name, "__metrics_path__": "/none" } });
        fs::write(
            &self.targets,
            clusters.iter().map(target).collect::<Value>().to_string(),
        )
        .unwrap();
        self.process.wait_until("have just those", || {
            let answer = network::http_get(&format!("{}/api/v1/query?query=up", self.url));
            let answer = answer.and_then(|(_, body)| serde_json::from_str::<Value>(&body).ok());
            answer.is_some_and(|it| {
                items(&it["data"]["result"])
                    .map(|it| text(&it["metric"]["cluster"]))
                    .eq(clusters.iter().copied())
            })
        });
    }
}

fn freeze(from_hours: i64, until: Timestamp) -> Value {
    let from = Timestamp::now() + SignedDuration::from_hours(from_hours);
    json!({ "freezes": [{ "from": from, "until": until, "reason": "sales week" }] })
}

#[test]
fn checks_and_freezes_stop_the_fleet() {
    let prometheus = Prometheus::start();
    // As a pattern, this would match the canary's name if a dot were not just a dot.
    prometheus.set_troubled(&["can-ary"]);
    play("checks", |fleet| {
        let tier = fleet.guard_clusters("checks", json!({ "soak": "1h" }));
        create_clusters(fleet, "checks", &["can.ary", "prod"]);
        let check = |query: &str| json!({ "checks": [{ "name": "up", "query": query }] });
        tier.edit(check(r#"up{cluster="$clustr"} == 0"#));
        assert_has(
            &tier.await_trouble("Ready", "InvalidSpec"),
            &["spec.checks[0].query", "clustr"],
        );
        tier.edit(check(r#"up{cluster=~"$cluster"} =="#));
        tier.await_trouble("Ready", "NoPrometheus");
        fleet.safeguards.kill();
        let flag = format!("--prometheus-url={}", prometheus.url);
        fleet.safeguards.start_with(&[&flag]);

        tier.edit(freeze(-1, "2999-01-01T00:00:00Z".parse().unwrap()));
        tier.await_ready("True");
        for name in ["prod", "can.ary"] {
            fleet.switch(name, "large");
            assert_has(
                &fleet.await_cluster(name, "Frozen"),
                &["until 2999-01-01T00:00:00Z: sales week"],
            );
        }
        assert_has(
            &fleet.rollout(&["status"]),
            &["Frozen   2999-01-01T00:00:00Z"],
        );
        tier.edit(freeze(-1, Timestamp::now() + SignedDuration::from_secs(2)));
        assert_has(
            &fleet.await_cluster("can.ary", "CheckFailed"),
            &["cannot be made", "parse error"],
        );
        fleet.await_cluster("prod", "CheckFailed");
        assert_eq!(fleet.sets("can.ary"), ["small 1/1"]);

        tier.edit(check(r#"up{cluster=~"$cluster"} == 0"#));
        fleet.await_cluster("prod", "Soaking");
        prometheus.set_troubled(&["can.ary"]);
        assert_has(
            &tier.await_trouble("Stalled", "CheckFailed"),
            &["checks/cluster/can.ary is in its soak", "can[.]ary"],
        );
        tier.edit(json!({ "soak": "1s" }));
        eventually(
            || tier.policy()["status"]["observedGeneration"].take(),
            tier.policy()["metadata"]["generation"].take(),
        );
        fleet.await_cluster("prod", "EarlierRolloutFailed");

        prometheus.process.signal(Signal::STOP);
        wait_until("the silence to show", || {
            tier.await_trouble("Stalled", "CheckFailed")
                .contains("no answer from")
        });
        assert_eq!(fleet.sets("prod"), ["small 1/1"]);
        prometheus.process.signal(Signal::CONT);
        prometheus.set_troubled(&[]);
        fleet.await_rest("prod", "large 1/1");
        eventually(|| tier.policy()["status"]["queue"].take(), Value::Null);
        tier.edit(json!({ "checks": null }));
    });
}

#[test]
fn repair_is_braked() {
    play("brake", scenarios::brake_on_repair);
}

#[test]
fn what_is_protected_is_deleted_only_when_that_is_allowed() {
    // No other test could delete a CRD in this cluster.
    let cluster = start_cluster();
    cluster.install_crds("crds/rolloutpolicies.trimtab.dev.yaml");
    cluster.install_hold();
    let lab = Lab::on(
        &cluster,
        "protect",
        &["--controllers=machinedeployment,machineset,machine,cluster"],
    );
    with_fleet(&cluster, &lab, |fleet| {
        fleet.safeguards.start();
        scenarios::protected_deployment(fleet);
        scenarios::protected_cluster(fleet);
        scenarios::deletion_runs_to_its_end(fleet);
    });
}

/// The Cluster `t`, as a topology and a control plane's provider would leave it.
struct Topology<'a>(&'a Client);

impl Topology<'_> {
    fn member(name: &str, version: &str) -> Value {
        let mut spec = deployment_in("t", "", 0)["spec"]["template"]["spec"].take();
        spec["version"] = version.into();
        let labels =
            json!({ "cluster.x-k8s.io/control-plane": "", "cluster.x-k8s.io/cluster-name": "t" });
        json!({ "apiVersion": MACHINE.api_version, "kind": MACHINE.name, "metadata": { "name": name, "labels": labels }, "spec": spec })
    }

    fn create(&self) {
        let ns = self.0;
        let metadata = json!({ "name": "t", "labels": { "cluster.x-k8s.io/cluster-name": "t" } });
        ns.create(
            CONTROL_PLANE,
            json!({ "metadata": metadata, "spec": { "replicas": 1, "version": "v1.33.0" } }),
        );
        let pools = json!([{ "class": "worker", "name": "pool" }]);
        let topology = json!({ "classRef": { "name": "class" }, "version": "v1.33.0", "workers": { "machineDeployments": pools } });
        let spec =
            json!({ "controlPlaneRef": reference(CONTROL_PLANE, "t"), "topology": topology });
        ns.create(
            CLUSTER,
            merged(
                tiered("topology"),
                json!({ "metadata": { "name": "t" }, "spec": spec }),
            ),
        );
        ns.create(MACHINE, Self::member("first", "v1.33.0"));
        self.report("True", "2026-01-01T00:00:00Z", "", 1);
    }

    fn report(&self, up_to_date: &str, since: &str, message: &str, replicas: usize) {
        let stamp = |kind: &str| json!({ "type": kind, "status": up_to_date, "reason": "Test", "message": message, "lastTransitionTime": since });
        let status = json!({ "nodeRef": { "name": "first" }, "conditions": [stamp("UpToDate")] });
        self.0
            .patch(MACHINE, "first/status", json!({ "status": status }));
        wait_until("the Cluster's status", || {
            let stored = self.0.get(CLUSTER, "t");
            let kept =
                items(&stored["status"]["conditions"]).filter(|it| it["type"] == "RolloutHeld");
            let conditions: Value = kept
                .cloned()
                .chain([stamp("ControlPlaneMachinesUpToDate")])
                .collect();
            let status = json!({ "conditions": conditions, "controlPlane": { "replicas": replicas, "desiredReplicas": 1 } });
            let patch = json!({ "metadata": { "resourceVersion": stored["metadata"]["resourceVersion"] }, "status": status });
            self.0.try_patch(CLUSTER, "t/status", patch).is_ok()
        });
    }

    /// Waits until the API server admits a new member and the first one's deletion, or holds them.
    #[track_caller]
    fn await_admitted(&self, fleet: &Fleet, expected: [bool; 2]) {
        let creation = || {
            let path = format!("{}?dryRun=All", MACHINE.path(self.0.namespace()));
            let answer = self.0.call("POST", &path, &Self::member("next", "v1.33.0"));
            answer.err().map(|it| it.message).unwrap_or_default()
        };
        let is_admitted = |refusal: String| {
            assert!(
                refusal.is_empty() || refusal.contains("Trimtab holds the control plane"),
                "{refusal}"
            );
            refusal.is_empty()
        };
        eventually(
            || {
                [
                    creation(),
                    fleet.refusal_to_delete(&self.0.path(MACHINE, "first")),
                ]
                .map(is_admitted)
            },
            expected,
        );
    }
}

#[test]
fn the_api_server_holds_a_control_plane_and_a_version() {
    // No machine controller runs, so each status stays as it is written.
    let lab = Lab::on(&GUARDED, "topology", &["--controllers=clusterresourceset"]);
    with_fleet(&GUARDED, &lab, |fleet| {
        let ns = fleet.ns;
        let topology = Topology(ns);
        topology.create();
        fleet.safeguards.start();
        let tier = fleet.guard_clusters("topology", manual());
        topology.await_admitted(fleet, [false, true]);
        let pool = json!({ "clusterName": "t", "template": { "spec": Topology::member("", "v1.33.0")["spec"] } });
        ns.create(
            MACHINE_POOL,
            json!({ "metadata": { "name": "loose" }, "spec": pool }),
        );
        assert_has(
            &tier.await_trouble("Uncovered", "NotHoldable"),
            &["MachinePool topology/loose"],
        );

        // Nobody has edited anything, as after an upgrade of the provider.
        topology.report("False", "2026-01-02T00:00:00Z", "", 1);
        fleet.await_cluster("t", "AwaitingApproval");
        topology.await_admitted(fleet, [false, false]);
        for (message, replicas, expected) in [
            ("", 0, [true, false]),
            ("", 2, [false, true]),
            ("Certificates will expire soon", 1, [true, true]),
        ] {
            topology.report("False", "2026-01-02T00:00:00Z", message, replicas);
            topology.await_admitted(fleet, expected);
        }
        topology.report("False", "2026-01-03T00:00:00Z", "", 1);
        topology.await_admitted(fleet, [false, false]);
        fleet.rollout(&["approve", "cluster/t"]);
        topology.await_admitted(fleet, [true, true]);
        fleet.safeguards.kill();
        topology.report("False", "2026-01-04T00:00:00Z", "", 1);
        topology.await_admitted(fleet, [false, false]);
        topology.report("True", "2026-01-05T00:00:00Z", "", 1);

        let edit = json!({ "spec": { "topology": { "version": "v1.34.0" } } });
        let refusal = ns.try_patch(CLUSTER, "t", edit).unwrap_err().message;
        assert_has(&refusal, &["trimtab.dev/target-version=v1.34.0"]);
        ns.patch(CLUSTER, "t", annotated(TARGET, "1.34"));
        fleet.safeguards.start();
        assert_has(
            &fleet.await_cluster("t", "InvalidTarget"),
            &["give a whole version"],
        );
        ns.patch(CLUSTER, "t", annotated(TARGET, " 1.34.0\n"));
        fleet.await_cluster("t", "AwaitingApproval");
        let version = || ns.get(CLUSTER, "t")["spec"]["topology"]["version"].take();
        assert_eq!(version(), "v1.33.0");
        fleet.rollout(&["approve", "cluster/t"]);
        eventually(version, "v1.34.0");
    });
}
