//! Approval, order, soak, stalls, age and pauses.

use trimtab_lab::{kinds::*, *};

use super::fleet::*;

pub fn approval(fleet: &Fleet) {
    let tier = fleet.guard("approval", manual());
    tier.deploy("manual", 1, json!({}));
    fleet
        .command(&["rollout", "approve", "manual"])
        .refused("has no change to approve");
    fleet.switch("manual", "broken");
    fleet.await_reason("manual", "AwaitingApproval");
    let status = fleet.command(&["status"]).succeeded();
    assert_has(&status, &["held: RolloutPolicy approval needs approval"]);

    let shown = fleet.rollout(&["approve", "manual", "--dry-run", "-o", "json"]);
    let shown: Value = serde_json::from_str(&shown).unwrap();
    fleet.switch("manual", "large");
    fleet
        .command(&[
            "rollout",
            "approve",
            "manual",
            "--change",
            text(&shown["change"]),
        ])
        .refused("has been edited since");
    fleet.await_reason("manual", "AwaitingApproval");
    fleet.await_attempt("manual");
    assert_eq!(fleet.sets("manual"), ["small 1/1"]);
    let plan = fleet.rollout(&["approve", "manual"]);
    assert_has(
        &plan,
        &[
            "small -> large",
            "Template large: spec.template.spec.",
            "create 1 new",
        ],
    );
    fleet.rollout(&["status", "manual", "--timeout=2m"]);
    fleet.await_rest("manual", "large 1/1");

    // An undo is a change like another.
    let history = fleet.rollout(&["history", "manual"]);
    assert_has(&history, &["small", "large"]);
    assert!(!history.contains("broken"), "{history}");
    fleet.rollout(&["undo", "manual"]);
    fleet.await_reason("manual", "AwaitingApproval");
}

pub fn order_and_soak(fleet: &Fleet) {
    let tier = fleet.guard(
        "order",
        json!({ "approval": "Manual", "maxConcurrent": 1, "soak": "1h" }),
    );
    tier.deploy("alpha", 1, json!({}));
    tier.deploy("omega", 1, annotated("trimtab.dev/rollout-order", "-1.0"));
    for name in ["alpha", "omega"] {
        fleet.switch(name, "large");
    }
    let approved = fleet.rollout(&["approve", "-l", "tier=order"]);
    assert_eq!(approved.matches("is approved").count(), 2, "{approved}");
    fleet.await_reason("omega", "InvalidAnnotation");
    wait_until("the canary to be named", || {
        fleet
            .await_reason("alpha", "Queued")
            .contains("/omega may be the canary")
    });
    fleet.patch("omega", annotated("trimtab.dev/rollout-order", "-1"));
    assert_has(
        &fleet.await_reason("alpha", "Soaking"),
        &["/omega has soaked until"],
    );
    eventually(
        || [fleet.sets("omega"), fleet.sets("alpha")],
        [["large 1/1"], ["small 1/1"]],
    );
    let queue = || {
        let describe = |it: &Value| {
            format!(
                "{} {} {}",
                text(&it["deployment"]),
                text(&it["state"]),
                it["until"].is_string()
            )
        };
        items(&tier.policy()["status"]["queue"])
            .map(describe)
            .collect::<Vec<_>>()
    };
    eventually(
        queue,
        ["omega", "alpha"].map(|name| format!("{}/{name} Soaking true", fleet.ns.namespace())),
    );
    tier.edit(json!({ "soak": "5s" }));
    fleet.await_rest("alpha", "large 1/1");
    eventually(|| tier.policy()["status"]["queue"].take(), Value::Null);
    eventually(
        || {
            fleet
                .safeguards
                .count("policy_deployments", &["order", "idle"])
        },
        2,
    );

    // An urgent change passes a closed window, and the canary.
    tier.edit(window(2, -3600));
    for name in ["alpha", "omega"] {
        fleet.switch(name, "small");
    }
    fleet.rollout(&["approve", "alpha", "--now"]);
    fleet.ns.wait_for_event("alpha", "RolloutAllowedNow");
    fleet.await_rest("alpha", "small 1/1");
    assert_eq!(fleet.sets("omega"), ["large 1/1"]);
}

pub fn a_bad_change(fleet: &Fleet) {
    let tier = fleet.guard("canary", json!({}));
    tier.deploy("early", 1, json!({}));
    tier.deploy("late", 1, json!({}));
    fleet.switch("late", "broken");
    eventually(|| fleet.sets("late"), ["broken 0/1", "small 1/1"]);
    tier.edit(json!({ "progressDeadline": "2s" }));
    wait_until("the policy to name it", || {
        text(&condition(&tier.policy(), "Stalled")["message"]).contains("/late")
    });
    tier.edit(json!({ "progressDeadline": null }));
    fleet.switch("early", "broken");
    assert_has(
        &fleet.await_reason("early", "EarlierRolloutFailed"),
        &["/late has stalled"],
    );
    let status = fleet.command(&["rollout", "status", "late", "--timeout=1m"]);
    assert_eq!(status.code, 1, "{status:?}");
    assert_has(&status.stdout, &["stalled: no progress"]);
    eventually(|| fleet.safeguards.count("stalled_rollouts", &[]), 1);

    fleet.patch("late", annotated("trimtab.dev/auto-rollback", "true"));
    fleet.ns.wait_for_event("late", "RolledBack");
    fleet.await_rest("late", "small 1/1");
    eventually(
        || condition(&tier.policy(), "Stalled")["reason"].clone(),
        "Withdrawn",
    );
    assert_eq!(fleet.sets("early"), ["small 1/1"]);

    // A correction goes ahead once somebody says so.
    fleet.switch("early", "large");
    fleet.await_reason("early", "EarlierRolloutFailed");
    fleet.rollout(&["resume", "late"]);
    fleet.await_rest("early", "large 1/1");
}

pub fn machine_age(fleet: &Fleet) {
    let tier = fleet.guard("age", manual());
    tier.deploy("aged", 1, json!({}));
    let before = fleet.children(MACHINE, "aged").remove(0);
    fleet.backdate(&before);
    tier.edit(json!({ "maxMachineAge": "1h" }));
    assert_has(
        &fleet.ns.wait_for_event("aged", "MachineTooOld"),
        &[name(&before)],
    );
    fleet.await_reason("aged", "AwaitingApproval");
    fleet.await_attempt("aged");
    assert_eq!(fleet.sets("aged"), ["small 1/1"]);
    fleet.rollout(&["approve", "aged"]);
    eventually(|| fleet.ns.get(MACHINE, name(&before)), Value::Null);
    fleet.await_rest("aged", "small 1/1");
}

pub fn pauses_and_two_policies(fleet: &Fleet) {
    let tier = fleet.guard("pauses", json!({}));
    tier.deploy("shared", 1, json!({}));
    let before = fleet.living("shared");
    fleet.rollout(&["pause", "shared"]);
    fleet.switch("shared", "large");
    fleet.await_reason("shared", "PausedBySomebodyElse");
    tier.edit(
        json!({ "windows": [{ "start": "00:00", "duration": "24h", "timeZone": "+02:00" }] }),
    );
    tier.await_ready("False");
    fleet.rollout(&["resume", "shared"]);
    assert_has(
        &fleet.await_reason("shared", "InvalidPolicy"),
        &["spec.windows[0].timeZone"],
    );

    let also = json!({ "selector": { "matchLabels": { "tier": "pauses" } }, "approval": "Manual" });
    let second = fleet.guard("pauses-too", also);
    tier.edit(json!({ "windows": null }));
    assert_has(
        &fleet.await_reason("shared", "AwaitingApproval"),
        &["pauses-too"],
    );
    second.delete();
    assert_has(
        &fleet.await_reason("shared", "PolicyMissing"),
        &["pauses-too"],
    );
    fleet.await_attempt("shared");
    assert_eq!(fleet.living("shared"), before);
    fleet.rollout(&["approve", "shared"]);
    fleet.await_rest("shared", "large 1/1");
}
