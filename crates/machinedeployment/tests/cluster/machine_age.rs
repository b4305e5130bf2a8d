//! A `maxMachineAge` below an hour.

use super::{
    safeguards::{GUARDED, with_fleet},
    *,
};

#[test]
fn an_age_below_an_hour_is_refused_with_what_to_write() {
    let try_age = |age: &str| {
        let policy = json!({
            "apiVersion": ROLLOUT_POLICY.api_version,
            "kind": ROLLOUT_POLICY.name,
            "metadata": { "name": "ages" },
            "spec": { "selector": {}, "maxMachineAge": age },
        });
        let path = format!("{}?dryRun=All", ROLLOUT_POLICY.path(""));
        GUARDED.call("POST", &path, &policy)
    };
    for age in ["1m", "0s", "0d", "59m59s", "0.5h", "0.04d", "0d30m", "12m"] {
        let refusal = try_age(age).expect_err(age).message;
        assert!(
            refusal.contains("spec.maxMachineAge") && refusal.contains("30d"),
            "{age}: {refusal}"
        );
    }
    for age in ["1h", "60m", "3600s", "0.05d", "0.03d30m", "30d", "1d1s"] {
        try_age(age).expect(age);
    }
}

#[test]
fn a_stored_age_below_an_hour_renews_nothing_and_leaves_the_other_gates_in_force() {
    let lab = Lab::on(&GUARDED, "short-age", &["--controllers=all"]);
    with_fleet(&GUARDED, &lab, |fleet| {
        let tier = fleet.guard("short-age", json!({ "approval": "Manual" }));
        tier.deploy("md", 1, json!({}));
        let machine = lab.list(MACHINE).remove(0);
        fleet.backdate(&machine);
        let earlier = merged(tier.policy(), json!({ "spec": { "maxMachineAge": "1m" } }));
        fleet.store(ROLLOUT_POLICY, earlier);
        eventually(
            || condition(&tier.policy(), "Ready")["reason"].clone(),
            "InvalidSpec",
        );
        let ready = condition(&tier.policy(), "Ready").clone();
        assert!(
            ready["status"] == "False" && text(&ready["message"]).contains("spec.maxMachineAge"),
            "{ready}"
        );
        lab.assert_settled_on(&GUARDED);
        assert_eq!(fleet.get("md")["spec"]["rollout"]["after"], Value::Null);

        fleet.switch("md", "large");
        fleet.await_reason("md", "AwaitingApproval");
        tier.edit(json!({ "approval": "Automatic" }));
        fleet.await_rest("md", "large 1/1");
    });
}
