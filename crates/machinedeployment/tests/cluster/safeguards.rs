//! RolloutPolicies over Trimtab's own controllers.

use super::{scenarios::Fleet, *};

const POLICY_CRD: &str = "crds/rolloutpolicies.trimtab.dev.yaml";

/// The other tests' cluster lacks the CRD, and so shows that `all` runs without it.
pub static GUARDED: LazyLock<Cluster> = LazyLock::new(|| {
    let cluster = start_cluster();
    cluster.install_crds(POLICY_CRD);
    cluster
});

fn with_fleet(cluster: &Cluster, lab: &Lab, scenario: impl FnOnce(&Fleet)) {
    scenario(&Fleet {
        ns: lab,
        kubeconfig: cluster.kubeconfig("person"),
        etcd_url: cluster.etcd_url(),
        deployment: deployment("", 0),
        sicken: &|machine| report_ready(cluster, &lab.node_of(name(machine)), "False"),
    });
}

fn play(namespace: &str, scenario: impl FnOnce(&Fleet)) -> Lab {
    let lab = Lab::on(&GUARDED, namespace, &["--controllers=all"]);
    with_fleet(&GUARDED, &lab, scenario);
    lab.assert_settled_on(&GUARDED);
    lab
}

#[test]
fn a_change_waits_for_approval_while_its_deployment_scales_and_heals() {
    play("approval", scenarios::approval);
}

#[test]
fn a_rollout_holds_when_its_window_closes_and_goes_on_in_the_next() {
    play("windows", scenarios::windows);
}

#[test]
fn deployments_take_turns_in_order_and_soak() {
    let lab = play("order", scenarios::order_and_soak);
    let idle = || {
        lab.trimtab.count(
            "trimtab_machinedeployment_policy_deployments",
            &["order", "idle"],
        )
    };
    eventually(idle, 2);
    let table = GUARDED
        .kubectl(&["get", "rolloutpolicies", "order"])
        .succeeded();
    assert!(
        table.contains("WAITING") && table.contains("True"),
        "{table}"
    );
}

#[test]
fn a_bad_template_stops_at_the_canary() {
    play("canary", scenarios::a_bad_canary);
}

#[test]
fn an_old_machine_is_replaced_through_the_gates() {
    play("age", scenarios::machine_age);
}

#[test]
fn only_what_every_policy_allows_lifts_a_pause_and_never_somebody_elses() {
    let lab = play("pauses", |fleet| {
        let hosts = fleet.ns.watch(HOST);
        scenarios::pauses(fleet);
        let mut sizes: Vec<_> = hosts
            .drain()
            .filter(|seen| seen.change == "ADDED")
            .map(|seen| text(&seen.object["spec"]["size"]).to_owned())
            .collect();
        sizes.dedup();
        assert_eq!(sizes, ["small", "large"], "a Machine slipped through");
    });
    assert_eq!(
        lab.trimtab
            .count("trimtab_machinedeployment_pauses_restored_total", &[]),
        1
    );
}

#[test]
fn a_hold_outlasts_trimtab_and_a_lost_right_until_it_is_lifted_by_hand() {
    let lab = Lab::on(&GUARDED, "down", &[]);
    with_fleet(&GUARDED, &lab, |fleet| {
        let safeguards = spawn(&GUARDED, "down", &["--controllers=safeguards"]);
        fleet
            .guard("down", json!({ "approval": "Manual" }))
            .deploy("md", 1, json!({}));
        safeguards.kill();
        fleet.switch("md", "large");
        lab.edit(replicas(2));
        eventually(|| fleet.sets("md"), ["small 2/2"]);

        let groups = [
            "",
            "apps",
            "apiextensions.k8s.io",
            "admissionregistration.k8s.io",
            "coordination.k8s.io",
        ];
        let providers = ["", "addons.", "runtime.", "bootstrap.", "infrastructure."]
            .map(|it| format!("{it}cluster.x-k8s.io"));
        let rules = json!([{ "apiGroups": groups, "resources": ["*"], "verbs": ["*"] }, { "apiGroups": providers, "resources": ["*"], "verbs": ["*"] }]);
        lab.trimtab.kill();
        let args = [
            "--leader-elect=false",
            "--namespace=down",
            "--controllers=all",
        ];
        let role = GUARDED.restricted_kubeconfig("unentitled", &rules);
        let unentitled = Controller::spawn(BINARY, &role, &args);
        let cause = r#"cannot list resource "rolloutpolicies""#;
        wait_until(
            cause,
            || matches!(unentitled.get("/readyz"), (503, body) if body.contains(cause)),
        );
        assert_eq!(fleet.sets("md"), ["small 2/2"]);
        unentitled.kill();

        // The manual's steps.
        let page =
            std::fs::read_to_string(tools::workspace().join("docs/rollout-policy.md")).unwrap();
        let patch = page
            .split("--type=merge -p '")
            .nth(1)
            .and_then(|it| it.split('\'').next())
            .unwrap();
        lab.edit(serde_json::from_str(patch).unwrap());
        let _without_safeguards = spawn(&GUARDED, "down", &[]);
        eventually(|| fleet.sets("md"), ["large 2/2"]);
        fleet
            .command(&["rollout", "status", "md", "--timeout=1m"])
            .succeeded();
    });
}

#[test]
fn a_mistake_is_refused_by_name_and_the_manuals_example_is_not() {
    let window = |field: &str, value: Value| json!({ "windows": [merged(json!({ "start": "22:00", "duration": "6h" }), json!({ field: value }))] });
    for (spec, cause) in [
        (
            window("timeZone", json!("Europe/Berln")),
            "spec.windows[0].timeZone",
        ),
        (window("start", json!("25:00")), "spec.windows[0].start"),
        (window("start", json!(1320)), "spec.windows[0].start"),
        (window("duration", json!("6")), "spec.windows[0].duration"),
        (
            window("days", json!(["Saturday"])),
            "spec.windows[0].days[0]",
        ),
        (json!({ "soak": "half an hour" }), "spec.soak"),
        (json!({ "maxMachineAge": "1M" }), "spec.maxMachineAge"),
        (json!({ "maxConcurrent": 0 }), "spec.maxConcurrent"),
        (json!({ "approval": "manual" }), "spec.approval"),
        (json!({ "selector": null }), "spec.selector"),
    ] {
        let policy = json!({ "metadata": { "name": "wrong" }, "spec": merged(json!({ "selector": {} }), spec) });
        let refusal = format!(
            "{:?}",
            GUARDED.try_create(ROLLOUT_POLICY, policy).unwrap_err()
        );
        assert!(refusal.contains(cause), "{refusal}");
    }
    let page = std::fs::read_to_string(tools::workspace().join("docs/rollout-policy.md")).unwrap();
    let example = page
        .split("```yaml\n")
        .nth(1)
        .and_then(|it| it.split("```").next())
        .unwrap();
    let file = scratch_dir().join("policy.yaml");
    std::fs::write(&file, example).unwrap();
    GUARDED
        .kubectl(&["create", "--dry-run=server", "-f", file.to_str().unwrap()])
        .succeeded();
}

#[test]
fn the_safeguards_by_name_are_unready_without_their_crd() {
    let trimtab = spawn(&SHARED, "default", &["--controllers=safeguards"]);
    trimtab.wait_until("name the CRD", || {
        trimtab
            .get("/readyz")
            .1
            .contains("rolloutpolicies.trimtab.dev is not installed")
    });
}
