//! RolloutPolicies over Trimtab's own machine controllers, with the safeguards in a process of their own.

use super::{
    scenarios::{Fleet, Safeguards, assert_has, manual},
    *,
};

const POLICY_CRD: &str = "crds/rolloutpolicies.trimtab.dev.yaml";
const MACHINES: &str = "--controllers=machinedeployment,machineset,machine,machinehealthcheck";

/// The other tests' cluster lacks the CRD, and so shows that `all` runs without it.
pub static GUARDED: LazyLock<Cluster> = LazyLock::new(|| {
    let cluster = start_cluster();
    cluster.install_crds(POLICY_CRD);
    cluster.install_hold();
    cluster
});

/// The safeguards' own process is not started.
pub fn with_fleet(cluster: &Cluster, lab: &Lab, scenario: impl FnOnce(&Fleet)) {
    let user = format!("{}-safeguards", lab.namespace());
    scenario(&Fleet {
        cluster,
        ns: lab,
        deployment: deployment("", 0),
        template_kind: HOST_TEMPLATE,
        nodes: cluster.within(""),
        sicken: &|machine| report_ready(cluster, &lab.node_of(name(machine)), "False"),
        safeguards: Safeguards::stopped(cluster.kubeconfig(&user), lab.namespace()),
    });
}

pub fn play(namespace: &str, scenario: impl FnOnce(&Fleet)) {
    let lab = Lab::on(&GUARDED, namespace, &[MACHINES]);
    with_fleet(&GUARDED, &lab, |fleet| {
        fleet.safeguards.start();
        scenario(fleet);
        wait_until("a restart that writes nothing", || {
            let successor = spawn(
                &GUARDED,
                namespace,
                &["--controllers=safeguards", "--dry-run"],
            );
            successor.wait_idle();
            successor.count("trimtab_writes_total", &[]) == 0
        });
    });
    // They obey the marks, and never leave it to admission. The API server's own cache may have yet to see a mark, so
    // an allowed set can be refused just before it is made.
    let requests = GUARDED.requests(namespace);
    assert!(!requests.is_empty());
    let mut refused = Vec::new();
    for request in requests.iter().filter(|it| it.verb == "create") {
        match request.code {
            422 => refused.push(&request.name),
            201 => refused.retain(|name| **name != request.name),
            _ => {}
        }
    }
    assert_eq!(refused, Vec::<&String>::new());
}

#[test]
fn a_change_waits_for_approval_with_every_controller_in_one_process() {
    let lab = Lab::on(&GUARDED, "approval", &["--controllers=all"]);
    let hosts = lab.watch(HOST);
    with_fleet(&GUARDED, &lab, scenarios::approval);
    lab.assert_settled_on(&GUARDED);
    let made = hosts.drain().filter(|seen| seen.change == "ADDED");
    let sizes: Vec<_> = made
        .map(|mut seen| seen.object["spec"]["size"].take())
        .collect();
    assert_eq!(sizes, ["small", "large"], "a Machine slipped through");
}

#[test]
fn a_held_deployment_scales_and_heals_although_its_template_is_pruned() {
    play("life", scenarios::held_before_its_rollout);
}

#[test]
fn a_rollout_holds_when_its_window_closes_and_still_scales_and_heals() {
    play("windows", scenarios::held_in_mid_rollout);
}

#[test]
fn a_held_deployment_can_be_deleted_and_its_templates_are_let_go() {
    play("doomed", |fleet| {
        scenarios::deleted_while_held(fleet);
        eventually(
            || fleet.ns.get(HOST_TEMPLATE, "small")["metadata"]["finalizers"].take(),
            Value::Null,
        );
    });
}

#[test]
fn deployments_take_turns_in_order_and_soak() {
    play("order", scenarios::order_and_soak);
    let table = GUARDED
        .kubectl(&["get", "rolloutpolicies", "order"])
        .succeeded();
    assert_has(&table, &["WAITING", "True"]);
}

#[test]
fn a_bad_template_stops_where_it_first_stalls() {
    play("canary", scenarios::a_bad_change);
}

#[test]
fn an_old_machine_is_replaced_through_the_gates() {
    play("age", scenarios::machine_age);
}

#[test]
fn only_what_every_policy_allows_goes_ahead_and_a_pause_is_its_users() {
    play("pauses", scenarios::pauses_and_two_policies);
}

#[test]
fn no_accident_starts_a_change() {
    play("accidents", |fleet| {
        scenarios::accidents(fleet);
        assert_eq!(
            fleet.ns.get(HOST_TEMPLATE, "small")["metadata"]["finalizers"],
            Value::Null
        );
    });
}

#[test]
fn a_release_takes_no_template_from_its_deployment() {
    play("pruned", scenarios::released_after_a_prune);
}

#[test]
fn a_second_edit_needs_its_own_approval_without_trimtab_too() {
    play("second", scenarios::edits_without_trimtab);
}

#[test]
fn what_format_2_paused_stays_held_and_so_does_what_loses_its_crd() {
    let cluster = start_cluster();
    cluster.install_crds(POLICY_CRD);
    let lab = Lab::on(&cluster, "upgrade", &[MACHINES]);
    with_fleet(&cluster, &lab, |fleet| {
        scenarios::upgrade_from_format_2(fleet, || cluster.install_hold());
        let await_ready_reason = |reason: &str| {
            let ready =
                || condition(&cluster.get(ROLLOUT_POLICY, "upgrade"), "Ready")["reason"].clone();
            eventually(ready, reason);
        };
        let warn_only = r#"{"spec": {"validationActions": ["Warn"]}}"#;
        let binding = "validatingadmissionpolicybinding/machines.trimtab.dev";
        cluster
            .kubectl(&["patch", binding, "-p", warn_only])
            .succeeded();
        await_ready_reason("AdmissionPolicyMissing");
        // A policy that is there but matches nothing shows only when it is tried.
        let nowhere =
            r#"{"spec": {"matchResources": {"namespaceSelector": {"matchLabels": {"a": "b"}}}}}"#;
        let other = "validatingadmissionpolicybinding/new-sets.trimtab.dev";
        cluster
            .kubectl(&["patch", other, "-p", nowhere])
            .succeeded();
        cluster
            .kubectl(&["patch", binding, "-p", &warn_only.replace("Warn", "Deny")])
            .succeeded();
        await_ready_reason("AdmissionPolicyNotInForce");
        // Trimtab's own controllers hold all the same.
        scenarios::the_crd_is_deleted(fleet);
    });
}

/// Sends by hand what Cluster API's manager would, since Trimtab's own controllers never do.
#[test]
fn the_api_server_refuses_each_step_that_is_not_allowed() {
    play("admission", |fleet| {
        fleet
            .guard("admission", manual())
            .deploy("md", 1, json!({}));
        fleet.switch("md", "large");
        fleet.await_reason("md", "AwaitingApproval");
        let old = fleet.children(SET, "md").remove(0);
        let send = |method, path: String, body: &Value| {
            let answer = fleet.ns.call(method, &format!("{path}?dryRun=All"), body);
            answer.err().map(|it| it.message).unwrap_or_default()
        };
        let marks = json!({ "trimtab.dev/rollout-policies": "admission" });
        let metadata =
            json!({ "name": "new", "labels": old["metadata"]["labels"], "annotations": marks });
        let new = json!({ "apiVersion": SET.api_version, "kind": SET.name, "metadata": metadata, "spec": old["spec"] });
        let create = |more| send("POST", SET.path("admission"), &merged(new.clone(), more));
        let patch = |change| send("PATCH", fleet.ns.path(SET, name(&old)), &change);
        let large = machine_spec(&json!({ "infrastructureRef": { "name": "large" } }));
        let reason_and_command = [
            "needs approval of change",
            "`kubectl trimtab rollout approve admission/md",
        ];
        wait_until("the reason", || {
            create(large.clone()).contains("needs approval")
        });
        assert_has(&create(large.clone()), &reason_and_command);
        let revision = "machinedeployment.clusters.x-k8s.io/revision";
        assert_has(
            &patch(scenarios::annotated(revision, "7")),
            &reason_and_command,
        );
        let unmarked =
            json!({ "trimtab.dev/rollout-record": null, "trimtab.dev/rollout-policies": null });
        assert_has(
            &patch(json!({ "metadata": { "annotations": unmarked } })),
            &["rollout release"],
        );

        // What `clusterctl move` sends, and a set of another deployment.
        assert_eq!(
            create(scenarios::annotated("trimtab.dev/rollout-record", "{}")),
            ""
        );
        let finalizer = json!({ "metadata": { "finalizers": ["cluster.x-k8s.io/machineset"] } });
        assert_eq!(create(finalizer), "");
        let mut moved = old.clone();
        moved["metadata"]["annotations"] =
            json!({ "clusterctl.cluster.x-k8s.io/delete-for-move": "" });
        wait_until("the move's own patch", || {
            moved["metadata"]["resourceVersion"] =
                fleet.ns.get(SET, name(&old))["metadata"]["resourceVersion"].take();
            send("PUT", fleet.ns.path(SET, name(&old)), &moved).is_empty()
        });
        assert_eq!(
            create(
                json!({ "metadata": { "labels": { "cluster.x-k8s.io/deployment-name": "other" } } })
            ),
            ""
        );

        // An allowance is for one template. Without one, no set is made from it.
        fleet.switch("md", "absent");
        fleet.rollout(&["approve", "md"]);
        let absent = machine_spec(&json!({ "infrastructureRef": { "name": "absent" } }));
        eventually(|| create(absent.clone()), "");
        for other in [
            machine_spec(&json!({ "version": "v1.34.1" })),
            machine_spec(&json!({ "failureDomain": "b" })),
            machine_spec(&json!({ "bootstrap": { "configRef": { "name": "other" } } })),
            large,
        ] {
            assert_has(&create(merged(absent.clone(), other)), &["Trimtab holds"]);
        }
        let unguarded = merged(new.clone(), json!({ "metadata": { "annotations": null } }));
        let refusal = send("POST", SET.path("admission"), &merged(unguarded, absent));
        assert_has(&refusal, &["Trimtab holds"]);
        fleet.switch("md", "small");
        fleet.await_reason("md", "NoChange");
    });
}

#[test]
fn without_the_right_to_list_policies_it_is_unready() {
    GUARDED.new_namespace("unentitled");
    let groups = [
        "",
        "apps",
        "admissionregistration.k8s.io",
        "cluster.x-k8s.io",
    ];
    let rules = json!([{ "apiGroups": groups, "resources": ["*"], "verbs": ["*"] }]);
    let role = GUARDED.restricted_kubeconfig("unentitled", &rules);
    let args = [
        "--leader-elect=false",
        "--namespace=unentitled",
        "--controllers=safeguards",
    ];
    let trimtab = Controller::spawn(BINARY, &role, &args);
    let cause = r#"cannot list resource "rolloutpolicies""#;
    wait_until(
        cause,
        || matches!(trimtab.get("/readyz"), (503, body) if body.contains(cause)),
    );
}

#[test]
fn a_mistake_is_refused_by_name_and_the_manuals_example_is_not() {
    let window = |field: &str, value: Value| json!({ "windows": [merged(json!({ "start": "22:00", "duration": "6h" }), json!({ field: value }))] });
    let expression = |it: Value| json!({ "selector": { "matchExpressions": [it] } });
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
        (
            json!({ "progressDeadline": "1 hour" }),
            "spec.progressDeadline",
        ),
        (json!({ "selector": null }), "spec.selector"),
        (json!({ "clusterSelector": {} }), "either spec.selector or"),
        (
            json!({ "freezes": [{ "from": "2027-11-25", "until": "2027-11-30T00:00:00Z" }] }),
            "spec.freezes[0].from",
        ),
        (
            json!({ "freezes": [{ "from": "2027-11-30T00:00:00Z", "until": "2027-11-30T00:00:00+01:00" }] }),
            "before until",
        ),
        (
            json!({ "checks": [{ "name": "a" }] }),
            "spec.checks[0].query",
        ),
        (json!({ "repair": {} }), "give maxConcurrent"),
        (
            json!({ "repair": { "stopAbovePercent": 101 } }),
            "spec.repair.stopAbovePercent",
        ),
        (
            json!({ "selector": { "matchLabels": { "tier": "w " } } }),
            "spec.selector.matchLabels.tier",
        ),
        (
            json!({ "selector": { "matchLabels": { "ti er": "w" } } }),
            "not a label's name",
        ),
        (
            json!({ "namespaceSelector": { "matchLabels": { "a": "-" } } }),
            "spec.namespaceSelector",
        ),
        (
            expression(json!({ "key": "a", "operator": "in", "values": ["b"] })),
            "operator",
        ),
        (
            expression(json!({ "key": "a", "operator": "In" })),
            "need values",
        ),
        (
            expression(json!({ "key": "a", "operator": "Exists", "values": ["b"] })),
            "take none",
        ),
        (
            expression(json!({ "key": "/a", "operator": "Exists" })),
            "key",
        ),
        (
            expression(json!({ "key": "a", "operator": "In", "values": ["b,c"] })),
            "values[0]",
        ),
    ] {
        let policy = json!({ "metadata": { "name": "wrong" }, "spec": merged(json!({ "selector": {} }), spec) });
        let refusal = format!(
            "{:?}",
            GUARDED.try_create(ROLLOUT_POLICY, policy).unwrap_err()
        );
        assert!(refusal.contains(cause), "{refusal}");
    }
    let read = |page: &str| std::fs::read_to_string(tools::workspace().join(page)).unwrap();
    let pages = read("docs/rollout-policy.md") + &read("docs/repair-and-protection.md");
    let blocks = pages.split("```yaml\n").skip(1);
    let examples: Vec<_> = blocks.filter_map(|it| it.split("```").next()).collect();
    let file = scratch_dir().join("policies.yaml");
    std::fs::write(&file, examples.join("---\n")).unwrap();
    let created = GUARDED.kubectl(&["create", "--dry-run=server", "-f", file.to_str().unwrap()]);
    assert_eq!(created.succeeded().lines().count(), 3);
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
