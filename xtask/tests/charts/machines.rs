//! The scenarios of the chart `machinedeployment`.

use trimtab_lab::provider::{self, *};

use super::{release::Release, rights::Audit, scenarios::repeat_event, *};

#[test]
fn machinedeployment_rolls_machines_that_outlive_it() {
    in_private_network(|| {
        let cluster = Cluster::start();
        install_provider(&cluster);
        cluster.create(CRD, crd(EXTENSION));
        let release = Release::install(&cluster, "machinedeployment", &Value::Null);
        let unready = release.start_pod();
        unready.wait_for_log("crds.install=true");
        wait_until("the missing CRD to be named", || {
            unready
                .get("/readyz")
                .1
                .contains("machines.cluster.x-k8s.io is not installed")
        });
        drop(unready);
        release.upgrade(&json!({ "crds": { "install": true } }));
        cluster.wait_for_crds();
        await_admission(&cluster);
        roll_machines(&release, "everywhere", Scope::Machines);

        release.upgrade(&json!({ "clusterController": true, "watchNamespace": cluster.new_namespace("narrow").namespace(), "clusterNames": ["c", "hosted"] }));
        roll_machines(&release, "narrow", Scope::Clusters);

        cluster.create(CRD, crd(CLUSTER_CLASS));
        release.upgrade(&json!({ "allControllers": true, "clusterController": false, "crds": { "install": true }, "watchNamespace": cluster.new_namespace("whole").namespace(), "clusterNames": [] }));
        cluster.wait_for_crds();
        cluster.wait_for_hold();
        roll_machines(&release, "whole", Scope::All);

        release.upgrade(&json!({ "dryRun": true, "allControllers": false, "watchNamespace": "" }));
        let audit = Audit::begin(&release);
        let trimtab = release.run_pod();
        trimtab.wait_idle();
        audit.expect_read_only();
        let living = || {
            cluster
                .list(MACHINE)
                .iter()
                .filter(|it| it["metadata"]["deletionTimestamp"].is_null())
                .count()
        };
        let before = living();
        release.uninstall();
        assert!(before > 0 && living() == before);
    });
}

/// The admission plugin learns of new kinds every 30 s, and until then refuses them as owners.
fn await_admission(cluster: &Cluster) {
    let rules =
        json!([{ "apiGroups": ["", "cluster.x-k8s.io"], "resources": ["*"], "verbs": ["*"] }]);
    let prober = Client::new(&cluster.restricted_kubeconfig("prober", &rules));
    let owner = |kind: Kind| json!({ "apiVersion": kind.api_version, "kind": kind.name, "name": "a", "uid": kind.name, "blockOwnerDeletion": true });
    let owners = [DEPLOYMENT, SET, MACHINE, CLUSTER].map(owner);
    let object = json!({ "metadata": { "name": "probe", "ownerReferences": owners } });
    wait_until("admission to know the kinds", || {
        prober
            .within("default")
            .try_create(CONFIG_MAP, object.clone())
            .is_ok()
    });
}

/// Which controllers a release runs.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Scope {
    Machines,
    Clusters,
    All,
}

/// Only an admission plugin asks for these, which the audit log does not show.
fn owner_rights(scope: Scope) -> Vec<&'static str> {
    let mut rights = vec![
        "delete machinedeployments",
        "update machinedeployments/finalizers",
        "update machines/finalizers",
        "update machinesets/finalizers",
    ];
    if scope == Scope::All {
        rights.extend([
            "delete configmaps",
            "delete machinehealthchecks",
            "delete secrets",
        ]);
    }
    rights.sort_unstable();
    rights
}

/// Creates a policy; and a health check and a resource set, each of which gives something an owner.
fn begin_addons(ns: &Client, name: &str) {
    create_policy(ns, name);
    ns.create(HEALTH_CHECK, health_check(name, "c", name));
    ns.create(CONFIG_MAP, manifests(name, ns.namespace(), "set"));
    ns.create(
        SECRET,
        json!({ "metadata": { "name": name }, "type": "addons.cluster.x-k8s.io/resource-set" }),
    );
    let resources = ["ConfigMap", "Secret"].map(|kind| json!({ "kind": kind, "name": name }));
    ns.create(
        RESOURCE_SET,
        merged(
            resource_set(name, "ApplyOnce"),
            json!({ "spec": { "resources": resources } }),
        ),
    );
}

fn finish_addons(ns: &Client, name: &str) {
    wait_until("their owners", || {
        [HEALTH_CHECK, CONFIG_MAP, SECRET]
            .iter()
            .all(|kind| ns.get(*kind, name)["metadata"]["ownerReferences"].is_array())
    });
    eventually(
        || ns.get(CONFIG_MAP, &format!("{name}-settings"))["data"]["value"].take(),
        "set",
    );
}

/// Makes and deletes a Cluster that has a control plane and, if Trimtab may make its kubeconfig, one that has none.
fn live_and_die(cluster: &Cluster, ns: &Client, scope: Scope) {
    ns.create(CONTROL_PLANE, json!({ "metadata": { "name": "hosted" } }));
    ns.create(CLUSTER, json!({ "metadata": { "name": "hosted" }, "spec": { "controlPlaneRef": reference(CONTROL_PLANE, "hosted") } }));
    wait_until("its owner", || {
        ns.get(CONTROL_PLANE, "hosted")["metadata"]["ownerReferences"].is_array()
    });
    ns.patch(
        CONTROL_PLANE,
        "hosted",
        json!({ "metadata": { "finalizers": ["example.com/hold"] } }),
    );
    ns.delete(CLUSTER, "hosted");
    wait_until("its deletion", || {
        ns.get(CONTROL_PLANE, "hosted")["metadata"]["deletionTimestamp"].is_string()
    });
    ns.patch(
        CONTROL_PLANE,
        "hosted",
        json!({ "metadata": { "finalizers": null } }),
    );
    eventually(|| ns.get(CLUSTER, "hosted"), Value::Null);
    if scope == Scope::All {
        create_bare_cluster(cluster, ns, "bare");
        wait_until("its kubeconfig", || {
            !ns.get(SECRET, "bare-kubeconfig").is_null()
        });
        ns.create(
            BINDING,
            json!({ "metadata": { "name": "gone" }, "spec": { "clusterName": "gone" } }),
        );
        eventually(|| ns.get(BINDING, "gone"), Value::Null);
    }
}

fn roll_machines(release: &Release, namespace: &str, scope: Scope) {
    let cluster = release.cluster;
    let _ = cluster.try_create(
        kinds::NAMESPACE,
        json!({ "metadata": { "name": namespace } }),
    );
    cluster
        .within(release::NAMESPACE)
        .delete(LEASE, "trimtab-machinedeployment");
    let ns = cluster.within(namespace);
    let _provider = Provider::start(cluster, &ns);
    let audit = Audit::begin(release);
    let trimtab = release.run_pod();
    let begin = |name: &str| {
        ns.create(SITE, json!({ "metadata": { "name": name } }));
        ns.patch(
            CLUSTER,
            "c",
            json!({ "metadata": { "labels": { "network": "lab" } }, "spec": { "infrastructureRef": reference(SITE, name) } }), );
        ns.create(DEPLOYMENT, deployment(name, 1));
        if scope == Scope::All {
            begin_addons(&ns, name);
        }
    };
    let finish = |name: &str| {
        wait_until("the rollout", || ns.is_rolled_out(name));
        let has_owner = || ns.get(SITE, name)["metadata"]["ownerReferences"].is_array();
        eventually(has_owner, scope >= Scope::Clusters);
        if scope == Scope::All {
            finish_addons(&ns, name);
        }
    };
    let switch = |fields: Value| drop(ns.patch(DEPLOYMENT, "md", provider::machine_spec(&fields)));
    begin("md");
    finish("md");
    switch(json!({ "infrastructureRef": { "name": "large" } }));
    finish("md");
    let lose_template = |lost| {
        switch(json!({ "infrastructureRef": { "name": if lost { "lost" } else { "large" } } }));
    };
    let is_stalled = || condition(&ns.get(DEPLOYMENT, "md"), "Stalled")["status"] == "True";
    repeat_event(&ns, "TemplateNotFound", lose_template, is_stalled);

    // A crash's stray clone.
    let set = wait_for("one set", || {
        Some(ns.list(SET)).filter(|sets| sets.len() == 1)
    })
    .remove(0);
    let owner = json!({ "apiVersion": SET.api_version, "kind": SET.name, "name": name(&set), "uid": set["metadata"]["uid"] });
    ns.create(
        CONFIG,
        json!({ "metadata": { "name": "stray", "ownerReferences": [owner] } }),
    );
    eventually(|| ns.get(CONFIG, "stray"), Value::Null);

    fill_history(&ns);
    if scope >= Scope::Clusters {
        live_and_die(cluster, &ns, scope);
    }
    let unseen = owner_rights(scope);
    audit.expect(&unseen);
    audit.expect_needed(&unseen, begin, finish);
    assert!(trimtab.terminate().success());
}

/// Makes more revisions than the history holds, in a Cluster with a control plane.
fn fill_history(ns: &Client) {
    ns.patch(DEPLOYMENT, "md", json!({ "spec": { "replicas": 0 } }));
    wait_until("the rollout", || ns.is_rolled_out("md"));
    ns.patch(
        CLUSTER,
        "c",
        json!({ "spec": { "controlPlaneRef": reference(CONTROL_PLANE, "absent") } }),
    );
    for patch in 1..=11 {
        let version = format!("v1.33.{patch}");
        ns.patch(
            DEPLOYMENT,
            "md",
            provider::machine_spec(&json!({ "version": version })),
        );
        wait_until("its record", || {
            ns.list(REVISION)
                .iter()
                .any(|it| it["data"]["version"] == version)
        });
    }
    ns.patch(CLUSTER, "c", json!({ "spec": { "controlPlaneRef": null } }));
}

/// Holds the deployments with the label `tier: <name>`.
fn create_policy(ns: &Client, name: &str) {
    let spec = json!({
        "selector": { "matchLabels": { "tier": name } },
        "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": ns.namespace() } },
        "approval": "Manual",
    });
    ns.within("").create(
        ROLLOUT_POLICY,
        json!({ "metadata": { "name": name }, "spec": spec }),
    );
}

#[test]
fn the_safeguards_need_few_rights_and_their_hold_outlasts_the_chart() {
    in_private_network(|| {
        let cluster = Cluster::start();
        install(&cluster, "crds/cluster-api");
        cluster.create(CRD, crd(CLUSTER_CLASS));
        // As `--reuse-values` brings it.
        let values = json!({ "safeguardsOnly": true, "admissionPolicy": false, "crds": { "install": true } });
        let release = Release::install(&cluster, "machinedeployment", &values);
        cluster.wait_for_crds();
        await_admission(&cluster);
        cluster.wait_for_hold();
        let ns = cluster.new_namespace("fleet");
        let _provider = Provider::start(&cluster, &ns);
        let binary = tools::target_dir().join("debug/trimtab-machinedeployment");
        let _manager = Controller::start(
            &binary,
            &cluster.kubeconfig("manager"),
            &["--leader-elect=false"],
        );
        create_policy(&ns, "md");
        let labels = json!({ "metadata": { "labels": { "tier": "md" } } });
        ns.create(DEPLOYMENT, merged(deployment("md", 2), labels));
        wait_until("the rollout", || ns.is_rolled_out("md"));
        let audit = Audit::begin(&release);
        let trimtab = release.run_pod();
        let ready = || condition(&cluster.get(ROLLOUT_POLICY, "md"), "Ready")["reason"].clone();
        eventually(ready, "Guarding");
        ns.delete(REVISION, name(&ns.list(REVISION)[0]));
        eventually(|| ns.list(REVISION).len(), 1);
        overfill_history(&ns);

        let reason = || condition(&ns.get(DEPLOYMENT, "md"), "RolloutHeld")["reason"].clone();
        let command = |verb: &str| {
            run(Command::new(&binary)
                .args(["rollout", verb, "fleet/md", "--kubeconfig"])
                .arg(cluster.kubeconfig("person")))
            .succeeded()
        };
        // No Machine becomes available any more, so the rollout stays at its first step.
        let broken = json!({ "infrastructureRef": { "name": "broken" } });
        ns.patch(DEPLOYMENT, "md", machine_spec(&broken));
        command("approve");
        eventually(|| ns.list(MACHINE).len(), 3);
        let cause = |allowed| drop(command(if allowed { "resume" } else { "pause" }));
        cause(false);
        repeat_event(&ns, "RolloutAllowed", cause, || reason() == "Allowed");
        command("resume");
        cluster.delete(ROLLOUT_POLICY, "md");
        eventually(reason, "PolicyMissing");
        ns.patch(DEPLOYMENT, "md", json!({ "spec": { "replicas": 0 } }));
        eventually(|| ns.list(MACHINE).len(), 0);

        guard_control_planes(&ns);
        audit.expect(&["update machinedeployments/finalizers"]);
        assert!(trimtab.terminate().success());
        release.uninstall();
        cluster.wait_for_hold();
    });
}

/// Guards a Cluster with a hosted control plane, and one whose held control plane has to be prompted to grow.
fn guard_control_planes(ns: &Client) {
    for (name, kind) in [("hosted", SITE), ("growing", CONTROL_PLANE)] {
        ns.create(
            kind,
            json!({ "metadata": { "name": name }, "spec": { "replicas": 3 } }),
        );
        ns.create(CLUSTER, json!({ "metadata": { "name": name }, "spec": { "controlPlaneRef": reference(kind, name) } }));
    }
    let metadata = json!({
        "name": "member",
        "labels": { "cluster.x-k8s.io/control-plane": "" },
        "annotations": { "cluster.x-k8s.io/paused": "" },
    });
    let spec = deployment_in("growing", "", 0)["spec"]["template"]["spec"].take();
    ns.create(MACHINE, json!({ "metadata": metadata, "spec": spec }));
    let report = |kind: &str, status: &str| json!([{ "type": kind, "status": status, "reason": "Test", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z" }]);
    let outdated =
        json!({ "nodeRef": { "name": "member" }, "conditions": report("UpToDate", "False") });
    ns.patch(MACHINE, "member/status", json!({ "status": outdated }));
    ns.patch(
        CLUSTER,
        "growing/status",
        json!({ "status": { "conditions": report("ScalingUp", "True") } }),
    );
    let spec = json!({ "clusterSelector": {}, "approval": "Manual" });
    ns.within("").create(
        ROLLOUT_POLICY,
        json!({ "metadata": { "name": "clusters" }, "spec": spec }),
    );
    wait_until("the prompt", || {
        ns.get(CONTROL_PLANE, "growing")["metadata"]["annotations"]["trimtab.dev/rollout-retry"]
            .is_string()
    });
}

/// Gives the deployment more revisions than are kept, and its present one a wrong number.
fn overfill_history(ns: &Client) {
    let present = ns.list(REVISION).remove(0);
    for number in 2..=12 {
        let metadata =
            json!({ "name": format!("old-{number}"), "resourceVersion": null, "uid": null });
        ns.create(
            REVISION,
            merged(
                present.clone(),
                json!({ "metadata": metadata, "revision": number }),
            ),
        );
    }
    ns.patch(REVISION, name(&present), json!({ "revision": 99 }));
    eventually(|| ns.get(REVISION, name(&present))["revision"].take(), 1);
    eventually(|| ns.get(REVISION, "old-2"), Value::Null);
}
