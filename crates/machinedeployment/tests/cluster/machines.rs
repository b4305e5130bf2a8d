//! A Machine's life, and what it depends on.

use super::*;

#[test]
fn r11552_deletion_goes_through_every_stage_in_order() {
    let lab = Lab::new("stages");
    lab.deploy(1, json!({}));
    let machine = lab.names(MACHINE).remove(0);
    let node = format!("stages-{machine}");
    let hooks = ["pre-drain", "pre-terminate"]
        .map(|stage| format!("{stage}.delete.hook.machine.cluster.x-k8s.io/test"));
    hooks
        .iter()
        .for_each(|hook| lab.annotate(MACHINE, &machine, hook, Some("")));
    lab.annotate(HOST, &machine, "hold", Some(""));
    lab.create(POD, fixtures::pod("guarded", "web", &node, "10.1.0.1"));
    lab.create(
        POD,
        merged(
            fixtures::pod("spared", "agent", &node, "10.1.0.2"),
            json!({ "metadata": { "labels": { "cluster.x-k8s.io/drain": "skip" } } }),
        ),
    );
    let budget = Kind::new("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
    let spec = json!({ "minAvailable": 1, "selector": { "matchLabels": { "app": "web" } } });
    let status = json!({ "observedGeneration": 1, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1, "disruptionsAllowed": 0 });
    lab.create(
        budget,
        json!({ "metadata": { "name": "web" }, "spec": spec, "status": status }),
    );
    let volumes = |list: Value| {
        SHARED.patch(
            NODE,
            &format!("{node}/status"),
            json!({ "status": { "volumesAttached": list } }),
        )
    };
    volumes(json!([{ "name": "disk", "devicePath": "" }]));
    let stage = |reason| lab.await_reason(MACHINE, &machine, "Deleting", reason);

    lab.edit(replicas(0));
    assert!(stage("WaitingForPreDrainHook").contains(&hooks[0]));
    assert!(SHARED.get(NODE, &node)["spec"]["unschedulable"].is_null());
    lab.annotate(MACHINE, &machine, &hooks[0], None);
    assert!(stage("DrainingNode").contains("disruption budget"));
    assert_eq!(SHARED.get(NODE, &node)["spec"]["unschedulable"], true);
    // A blocked drain delays no other deployment.
    lab.create(DEPLOYMENT, deployment("other", 1));
    wait_until("the other deployment", || lab.is_rolled_out("other"));
    lab.delete(budget, "web");
    wait_until("the eviction", || {
        !lab.get(POD, "guarded")["metadata"]["deletionTimestamp"].is_null()
    });
    lab.delete(POD, "guarded");
    assert!(stage("WaitingForVolumeDetach").contains("disk"));
    volumes(Value::Null);
    stage("WaitingForPreTerminateHook");
    assert!(is_living(&lab.get(HOST, &machine)));
    lab.annotate(MACHINE, &machine, &hooks[1], None);
    stage("WaitingForInfrastructureDeletion");
    assert!(!lab.get(CONFIG, &machine).is_null() && !SHARED.get(NODE, &node).is_null());
    lab.annotate(HOST, &machine, "hold", None);
    eventually(
        || {
            [
                lab.get(MACHINE, &machine),
                lab.get(CONFIG, &machine),
                SHARED.get(NODE, &node),
            ]
            .iter()
            .all(Value::is_null)
        },
        true,
    );
    assert!(is_living(&lab.get(POD, "spared")));
}

#[test]
fn what_is_missing_is_named_and_heals_when_it_appears() {
    let lab = Lab::new("missing");
    let [late, late_template] = [
        ("LateMachine", "latemachines"),
        ("LateMachineTemplate", "latemachinetemplates"),
    ]
    .map(|(name, plural)| Kind {
        name,
        plural,
        ..HOST
    });
    let kubeconfig = std::fs::read(SHARED.kubeconfig("workload")).unwrap();
    lab.delete(SECRET, "c-kubeconfig");
    lab.create(
        DEPLOYMENT,
        merged(
            deployment("md", 1),
            machine_spec(&json!({ "infrastructureRef": reference(late_template, "t") })),
        ),
    );
    assert!(
        lab.await_reason(DEPLOYMENT, "md", "Stalled", "ProviderNotFound")
            .contains("LateMachineTemplate.infrastructure")
    );
    [late, late_template]
        .into_iter()
        .for_each(|kind| drop(SHARED.create(CRD, crd(kind))));
    assert_eq!(
        lab.await_reason(DEPLOYMENT, "md", "Stalled", "TemplateNotFound"),
        "LateMachineTemplate t does not exist"
    );
    lab.create(late_template, template("t", &json!({ "future": [] })));
    let machine = wait_for("a Machine", || lab.names(MACHINE).pop());
    assert_eq!(lab.get(late, &machine)["spec"], json!({ "future": [] }));
    lab.patch(
        late,
        &machine,
        json!({ "spec": { "providerID": "late://1" } }),
    );
    lab.patch(
        late,
        &format!("{machine}/status"),
        json!({ "status": { "initialization": { "provisioned": true } } }),
    );
    let message =
        || text(&condition(&lab.get(MACHINE, &machine), "NodeReady")["message"]).to_owned();
    wait_until("the Secret to be named", || {
        message().contains("c-kubeconfig does not exist")
    });

    let mut with_program: Value = serde_json::from_slice(&kubeconfig).unwrap();
    with_program["users"][0]["user"] =
        json!({ "exec": { "apiVersion": "client.authentication.k8s.io/v1", "command": "true" } });
    lab.create(
        SECRET,
        kubeconfig_secret(with_program.to_string().as_bytes()),
    );
    wait_until("the refusal", || {
        message().contains("only inline credentials")
    });
    let elsewhere = String::from_utf8(kubeconfig.clone())
        .unwrap()
        .replace(&SHARED.servers[0].url(), "https://127.0.0.1:1");
    lab.patch(
        SECRET,
        "c-kubeconfig",
        kubeconfig_secret(elsewhere.as_bytes()),
    );
    lab.await_reason(MACHINE, &machine, "NodeReady", "ConnectionDown");
    lab.patch(SECRET, "c-kubeconfig", kubeconfig_secret(&kubeconfig));
    eventually(message, "waiting for a Node with the provider ID late://1");
}

#[test]
fn a_crashs_stray_clone_is_deleted_and_a_reserved_name_is_used() {
    let mut lab = Lab::new("strays");
    lab.deploy(1, json!({}));
    lab.trimtab.kill();
    let set = lab.list(SET).remove(0);
    let owner = json!([{ "apiVersion": SET.api_version, "kind": "MachineSet", "name": name(&set), "uid": set["metadata"]["uid"] }]);
    ["stray", "reserved"].into_iter().for_each(|clone| {
        drop(lab.create(
            CONFIG,
            json!({ "metadata": { "name": clone, "ownerReferences": owner } }),
        ));
    });
    lab.patch(
        SET,
        name(&set),
        merged(
            replicas(2),
            json!({ "metadata": { "annotations": { "trimtab.dev/creating": "reserved" } } }),
        ),
    );
    lab.edit(replicas(2));
    lab.trimtab = spawn(&SHARED, "strays", &[]);
    lab.await_rollout();
    eventually(|| lab.names(CONFIG), lab.names(MACHINE));
    assert!(lab.names(MACHINE).contains(&"reserved".to_owned()));
}

#[test]
fn the_cluster_controller_supplies_what_providers_need_and_outlasts_the_machines() {
    let lab = Lab::on(
        &SHARED,
        "alone",
        &["--controllers=machinedeployment,machineset,machine,cluster"],
    );
    let endpoint = json!({ "host": "api.example.com", "port": 6443 });
    lab.create(SITE, json!({ "metadata": { "name": "site" }, "spec": { "controlPlaneEndpoint": endpoint }, "status": { "initialization": { "provisioned": true } } }));
    let network = json!({ "serviceDomain": "example.local" });
    lab.patch(
        CLUSTER,
        "c",
        json!({ "spec": { "infrastructureRef": reference(SITE, "site"), "clusterNetwork": network } }),
    );
    lab.await_reason(CLUSTER, "c", "ControlPlaneInitialized", "Initialized");
    eventually(
        || lab.get(CLUSTER, "c")["spec"]["controlPlaneEndpoint"].take(),
        endpoint,
    );
    let cluster = lab.get(CLUSTER, "c");
    assert_eq!(
        (
            &cluster["spec"]["clusterNetwork"],
            &cluster["status"]["initialization"]["infrastructureProvisioned"]
        ),
        (&network, &json!(true))
    );
    assert_eq!(
        lab.get(SITE, "site")["metadata"]["ownerReferences"][0]["uid"],
        cluster["metadata"]["uid"]
    );
    lab.deploy(2, json!({}));
    lab.delete(CLUSTER, "c");
    eventually(|| lab.get(CLUSTER, "c"), Value::Null);
    assert_eq!(
        [DEPLOYMENT, MACHINE, HOST, SITE].map(|kind| lab.list(kind).len()),
        [0; 4]
    );
}
