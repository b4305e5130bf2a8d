//! No accident starts a change.

use trimtab_lab::{kinds::*, provider::machine_spec, *};

use super::{fleet::*, life::*};

fn kubectl_file(fleet: &Fleet, args: &[&str], manifest: &Value) {
    let file = scratch_dir().join("manifest.json");
    std::fs::write(&file, manifest.to_string()).unwrap();
    let place = [
        "--validate=false",
        "-n",
        fleet.ns.namespace(),
        "-f",
        file.to_str().unwrap(),
    ];
    fleet.cluster.kubectl(&[args, &place].concat()).succeeded();
}

pub fn accidents(fleet: &Fleet) {
    let tier = fleet.guard("accidents", manual());
    tier.deploy("safe", 1, json!({}));
    let before = fleet.living("safe");
    let large = machine_spec(&json!({ "infrastructureRef": { "name": "large" } }));
    let manifest = tier.manifest("safe", 1, large);
    let label = |tier: Value| {
        fleet.patch(
            "safe",
            json!({ "metadata": { "labels": { "tier": tier } } }),
        );
    };
    let replace = || {
        // It is refused if the object changes between kubectl's read and its write.
        wait_until("the replace", || {
            let version = fleet.get("safe")["metadata"]["resourceVersion"].take();
            let manifest = merged(
                manifest.clone(),
                json!({ "metadata": { "resourceVersion": version } }),
            );
            fleet
                .ns
                .call("PUT", &fleet.ns.path(DEPLOYMENT, "safe"), &manifest)
                .is_ok()
        });
    };
    let unpause = || {
        let unpaused = merged(manifest.clone(), json!({ "spec": { "paused": false } }));
        kubectl_file(
            fleet,
            &["apply", "--server-side", "--force-conflicts"],
            &unpaused,
        );
    };
    let accidents: [(&dyn Fn(), &str); 4] = [
        (&replace, "AwaitingApproval"),
        (&unpause, "AwaitingApproval"),
        (&|| label("accidnets".into()), "PolicyMissing"),
        (&|| label(Value::Null), "PolicyMissing"),
    ];
    for is_running in [true, false] {
        for (accident, reason) in accidents {
            accident();
            if is_running {
                fleet.await_reason("safe", reason);
            }
            fleet.await_attempt("safe");
            assert_eq!(fleet.living("safe"), before, "{reason}");
        }
        if is_running {
            assert_has(
                &fleet.ns.wait_for_event("safe", "PolicyMissing"),
                &["accidents is gone"],
            );
            eventually(
                || fleet.safeguards.count("deployments_without_policy", &[]),
                1,
            );
            fleet.safeguards.kill();
        }
    }

    tier.delete();
    replace();
    fleet.safeguards.start();
    fleet.await_reason("safe", "PolicyMissing");
    fleet.await_attempt("safe");
    assert_eq!(fleet.living("safe"), before);
    // The replace has taken the deployment's revision, without which nothing heals.
    fleet.see_healed("safe", &fleet.children(MACHINE, "safe")[0], &["small 1/1"]);

    fleet.safeguards.kill();
    let shown = fleet.rollout(&["release", "safe", "--dry-run"]);
    assert_has(&shown, &["starts this at once", "small -> large"]);
    fleet.await_attempt("safe");
    assert_eq!(fleet.sets("safe"), ["small 1/1"]);
    assert_has(
        &fleet.rollout(&["release", "safe"]),
        &["1 machines are replaced", "is released"],
    );
    eventually(|| fleet.sets("safe"), ["large 1/1"]);
    assert_eq!(condition(&fleet.get("safe"), "RolloutHeld"), &Value::Null);
    fleet.switch("safe", "small");
    eventually(|| fleet.sets("safe"), ["small 1/1"]);
    fleet.safeguards.start();
}

/// A Helm upgrade prunes the template, and a rollback names it again.
pub fn released_after_a_prune(fleet: &Fleet) {
    let tier = fleet.guard("pruned", manual());
    let spec = fleet.ns.get(fleet.template_kind, "small")["spec"].take();
    fleet.ns.create(
        fleet.template_kind,
        json!({ "metadata": { "name": "pruned" }, "spec": spec }),
    );
    tier.deploy(
        "back",
        1,
        machine_spec(&json!({ "infrastructureRef": { "name": "pruned" } })),
    );
    let template = || fleet.ns.get(fleet.template_kind, "pruned");
    wait_until("its finalizer", || {
        template()["metadata"]["finalizers"].is_array()
    });
    fleet.ns.delete(fleet.template_kind, "pruned");
    tier.delete();
    fleet.rollout(&["release", "back"]);
    assert_eq!(
        (
            &template()["spec"],
            &template()["metadata"]["deletionTimestamp"]
        ),
        (&spec, &Value::Null)
    );
    fleet.scale("back", 2);
    eventually(|| fleet.sets("back"), ["pruned 2/2"]);
}

/// Trimtab dies as a rollout begins, and is away for a second edit and for a third after the rollout's end.
pub fn edits_without_trimtab(fleet: &Fleet) {
    let tier = fleet.guard("second", manual());
    tier.deploy("twice", 1, json!({}));
    let old = fleet.children(MACHINE, "twice").remove(0);
    fleet
        .ns
        .patch(MACHINE, name(&old), annotated(PRE_DRAIN, "test"));
    fleet.switch("twice", "large");
    fleet.rollout(&["approve", "twice"]);
    wait_until("the old Machine to drain", || is_draining(fleet, "twice"));
    fleet.safeguards.kill();
    let before = fleet.living("twice");
    for second in ["broken", "small"] {
        fleet.switch("twice", second);
        fleet.await_attempt("twice");
        assert_eq!(fleet.living("twice"), before, "{second}");
    }
    fleet.switch("twice", "large");
    fleet
        .ns
        .patch(MACHINE, name(&old), annotated(PRE_DRAIN, Value::Null));
    eventually(|| fleet.sets("twice"), ["large 1/1"]);
    fleet.switch("twice", "broken");
    fleet.await_attempt("twice");
    assert_eq!(fleet.sets("twice"), ["large 1/1"]);
    fleet.safeguards.start();
    fleet.await_reason("twice", "AwaitingApproval");
}

/// One deployment is paused with a change, and one in mid-rollout, as format 2 stored them.
pub fn upgrade_from_format_2(fleet: &Fleet, install_admission: impl FnOnce()) {
    let spec =
        json!({ "selector": { "matchLabels": { "tier": "upgrade" } }, "approval": "Manual" });
    let policy = json!({ "metadata": { "name": "upgrade" }, "spec": spec });
    let labels = json!({ "labels": { "tier": "upgrade" } });
    let closed =
        json!({ "trimtab.dev/rollout-policies": "upgrade", "trimtab.dev/rollout-gate": "closed" });
    let pause = json!({ "metadata": { "annotations": closed }, "spec": { "paused": true } });
    fleet.cluster.create(ROLLOUT_POLICY, policy);
    for (md, replicas) in [("waiting", 2), ("halfway", 4)] {
        let own = json!({ "metadata": merged(labels.clone(), json!({ "name": md })), "spec": { "replicas": replicas } });
        fleet
            .ns
            .create(DEPLOYMENT, merged(fleet.deployment.clone(), own));
    }
    fleet.await_sets("waiting", "small 2/2");
    fleet.await_sets("halfway", "small 4/4");
    fleet.patch("waiting", pause.clone());
    fleet.switch("waiting", "large");
    interrupt_rollout(fleet, "halfway", || fleet.patch("halfway", pause));
    wait_until("the drain to end", || !is_draining(fleet, "halfway"));
    let old = super::life::provisioned_old_machines(fleet, "halfway");
    let before = fleet.living("waiting");

    fleet.safeguards.start();
    let ready = || condition(&fleet.cluster.get(ROLLOUT_POLICY, "upgrade"), "Ready").clone();
    eventually(|| ready()["reason"].take(), "AdmissionPolicyMissing");
    assert_has(text(&ready()["message"]), &["manifests/safeguards/"]);
    fleet.await_reason("waiting", "TakingCharge");
    install_admission();
    eventually(|| ready()["reason"].take(), "Guarding");
    for md in ["waiting", "halfway"] {
        fleet.await_reason(md, "AwaitingApproval");
    }
    fleet.await_attempt("waiting");
    assert_eq!(fleet.living("waiting"), before);
    assert_old_machines_stay(fleet, "halfway");
    let remaining = fleet.machines_of("halfway", "small");
    assert!(
        old.iter()
            .all(|old| remaining.iter().any(|it| name(it) == name(old)))
    );
    fleet.see_healed(
        "waiting",
        &fleet.children(MACHINE, "waiting")[0],
        &["small 2/2"],
    );
}

/// Ends the cluster's use for policies, so it comes last. It needs a held deployment called `waiting`.
pub fn the_crd_is_deleted(fleet: &Fleet) {
    let before = fleet.living("waiting");
    fleet.cluster.delete(CRD, "rolloutpolicies.trimtab.dev");
    fleet.await_reason("waiting", "PolicyMissing");
    fleet.await_attempt("waiting");
    assert_eq!(fleet.living("waiting"), before);
    fleet.scale("waiting", 1);
    eventually(|| fleet.sets("waiting"), ["small 1/1"]);
}
