//! A held deployment lives on.

use trimtab_lab::{kinds::*, provider::machine_spec, *};

use super::fleet::*;

const UNINITIALIZED: &str = "node.cluster.x-k8s.io/uninitialized";
pub(super) const PRE_DRAIN: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/test";

/// Gives a Machine's Node the taint that it joins with, and waits for that to be taken off.
fn see_taint_lifted(fleet: &Fleet, machine: &Value) {
    let name = text(&machine["status"]["nodeRef"]["name"]);
    wait_until("the Node to be tainted", || {
        let mut node = fleet.nodes.get(NODE, name);
        node["spec"]["taints"] = json!([{ "key": UNINITIALIZED, "effect": "NoSchedule" }]);
        fleet
            .nodes
            .call("PUT", &fleet.nodes.path(NODE, name), &node)
            .is_ok()
    });
    wait_until("its taint to go", || {
        let node = fleet.nodes.get(NODE, name);
        items(&node["spec"]["taints"]).all(|taint| taint["key"] != UNINITIALIZED)
    });
}

/// The old template is pruned with the edit, as Helm and Flux do.
pub fn held_before_its_rollout(fleet: &Fleet) {
    let tier = fleet.guard("life", manual());
    for (md, strategy) in [("rolling", "RollingUpdate"), ("on-delete", "OnDelete")] {
        let small = fleet.ns.get(fleet.template_kind, "small");
        fleet.ns.create(
            fleet.template_kind,
            json!({ "metadata": { "name": md }, "spec": small["spec"] }),
        );
        let own = machine_spec(&json!({ "infrastructureRef": { "name": md } }));
        tier.deploy(
            md,
            1,
            merged(
                own,
                json!({ "spec": { "rollout": { "strategy": { "type": strategy } } } }),
            ),
        );
        tier.await_ready("True");
        fleet.switch(md, "large");
        fleet.ns.delete(fleet.template_kind, md);
        fleet.await_reason(md, "AwaitingApproval");

        fleet.scale(md, 2);
        let two = format!("{md} 2/2");
        eventually(|| fleet.sets(md), [&*two]);
        fleet.see_healed(md, &fleet.children(MACHINE, md)[0], &[&two]);
        for machine in fleet.children(MACHINE, md) {
            see_taint_lifted(fleet, &machine);
        }
        fleet.scale(md, 1);
        eventually(|| fleet.sets(md), [format!("{md} 1/1")]);
    }
    fleet.rollout(&["approve", "rolling"]);
    fleet.await_rest("rolling", "large 1/1");
    eventually(|| fleet.ns.get(fleet.template_kind, "rolling"), Value::Null);

    // A template that has gone all the same is named, with what the deployment lacks.
    fleet.ns.patch(
        fleet.template_kind,
        "on-delete",
        json!({ "metadata": { "finalizers": null } }),
    );
    fleet.scale("on-delete", 2);
    eventually(|| tier.policy()["status"]["missingMachines"].take(), 1);
    eventually(
        || fleet.safeguards.count("policy_missing_machines", &["life"]),
        1,
    );
    wait_until("the cause", || {
        let message = fleet.await_reason("on-delete", "AwaitingApproval");
        message.contains("1 Machines with a Node are missing")
            && message.contains("/on-delete is missing")
    });
}

pub(super) fn is_draining(fleet: &Fleet, md: &str) -> bool {
    let machines = fleet.children(MACHINE, md);
    machines
        .iter()
        .any(|it| it["metadata"]["deletionTimestamp"].is_string())
}

/// Starts a rollout to `large`, and calls `interrupt` while the first old Machine drains.
pub(super) fn interrupt_rollout(fleet: &Fleet, md: &str, interrupt: impl FnOnce()) {
    let old = fleet.children(MACHINE, md);
    let set_hooks = |value: Value| {
        for machine in &old {
            fleet
                .ns
                .patch(MACHINE, name(machine), annotated(PRE_DRAIN, value.clone()));
        }
    };
    set_hooks("test".into());
    fleet.switch(md, "large");
    wait_until("an old Machine to drain", || is_draining(fleet, md));
    interrupt();
    set_hooks(Value::Null);
}

/// Lets a rollout of four Machines replace one, and has its window close meanwhile.
pub fn hold_in_mid_rollout(fleet: &Fleet, tier: &Tier, md: &str) {
    tier.deploy(md, 4, json!({}));
    interrupt_rollout(fleet, md, || {
        tier.edit(window(1, 2));
        assert_has(&fleet.await_reason(md, "OutsideWindow"), &["opens at"]);
    });
    await_stop(fleet, md, ["large 2/2", "small 3/3"]);
}

/// Waits for these sets, and sees that the rollout stops there.
#[track_caller]
pub fn await_stop(fleet: &Fleet, md: &str, sets: [&str; 2]) {
    eventually(|| fleet.sets(md), sets);
    assert_old_machines_stay(fleet, md);
    assert_eq!(fleet.sets(md), sets);
}

/// A manager may add to the old set of a paused deployment, and a Machine that has no host yet is not held.
#[track_caller]
pub(super) fn provisioned_old_machines(fleet: &Fleet, md: &str) -> Vec<Value> {
    let mut machines = fleet.machines_of(md, "small");
    machines.retain(|it| it["spec"]["providerID"].is_string());
    assert!(!machines.is_empty());
    machines
}

/// Waits until the set of `small` has been told to shrink. Its Machines cannot be deleted.
#[track_caller]
pub(super) fn assert_old_machines_stay(fleet: &Fleet, md: &str) {
    wait_until("the old set to want fewer", || {
        let wants_fewer =
            |set: &Value| set["spec"]["replicas"].as_u64() < set["status"]["replicas"].as_u64();
        fleet.children(SET, md).iter().any(wants_fewer)
    });
    for machine in provisioned_old_machines(fleet, md) {
        let path = fleet.ns.path(MACHINE, name(&machine));
        let refusal = fleet
            .ns
            .call("DELETE", &path, &json!({ "dryRun": ["All"] }))
            .unwrap_err();
        assert_has(
            &refusal.message,
            &["Trimtab holds the rollout", "rollout release"],
        );
    }
}

pub fn held_in_mid_rollout(fleet: &Fleet) {
    let tier = fleet.guard("windows", window(1, 3600));
    hold_in_mid_rollout(fleet, &tier, "nightly");
    fleet.scale("nightly", 3);
    await_stop(fleet, "nightly", ["large 2/2", "small 2/2"]);

    // The last step is held too, and without Trimtab.
    fleet.safeguards.kill();
    let old = fleet.machines_of("nightly", "small");
    fleet.see_healed("nightly", &old[0], &["large 3/3", "small 1/1"]);
    await_stop(fleet, "nightly", ["large 3/3", "small 1/1"]);
    assert_eq!(
        name(&fleet.machines_of("nightly", "small")[0]),
        name(&old[1])
    );

    // A return to the old set is a change of its own, and the manager then resizes nothing.
    let before = fleet.living("nightly");
    fleet.switch("nightly", "small");
    fleet.await_attempt("nightly");
    fleet.safeguards.start();
    fleet.await_reason("nightly", "OutsideWindow");
    fleet.await_attempt("nightly");
    assert_eq!(fleet.living("nightly"), before);
    fleet.make_sick("nightly", &old[1]);
    eventually(|| fleet.sets("nightly"), ["large 3/3", "small 0/0"]);

    tier.edit(window(1, 3600));
    fleet.await_rest("nightly", "small 3/3");
}

pub fn deleted_while_held(fleet: &Fleet) {
    let tier = fleet.guard("doomed", window(1, 3600));
    hold_in_mid_rollout(fleet, &tier, "doomed");
    fleet.safeguards.kill();
    fleet.ns.delete(DEPLOYMENT, "doomed");
    eventually(|| fleet.get("doomed"), Value::Null);
    assert_eq!(fleet.children(MACHINE, "doomed"), [Value::Null; 0]);
    fleet.safeguards.start();
}
