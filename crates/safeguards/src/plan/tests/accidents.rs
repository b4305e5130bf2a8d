//! Once guarded, a deployment stays guarded until somebody releases it.

use serde_json::{Value, json};
use trimtab_cluster_api::{conditions::Reason, names};

use super::{
    fleet::{Fleet, manual},
    life::held_in_mid_rollout,
    manager::{BAD, parse},
};
use crate::plan::report::Notice;

type Accident = fn(&mut Fleet) -> &mut Fleet;

const ACCIDENTS: [(&str, Accident, &str); 6] = [
    ("a replace", |it| it.replace(0), "AwaitingApproval"),
    ("a mistyped label", |it| it.label(0, "W"), "PolicyMissing"),
    (
        "a deleted policy",
        |it| it.set_policies(&[]),
        "PolicyMissing",
    ),
    (
        "a renamed policy",
        |it| it.set_policies(&[Value::Null, manual()]),
        "AwaitingApproval",
    ),
    (
        "a laxer policy in its place",
        |it| it.set_policies(&[Value::Null, json!({})]),
        "PolicyMissing",
    ),
    (
        "all at once",
        |it| it.replace(0).label(0, "x").set_policies(&[]),
        "PolicyMissing",
    ),
];

#[test]
fn no_accident_starts_a_change_and_an_approval_still_does() {
    for (name, accident, reason) in ACCIDENTS {
        for (is_running, edits_first) in
            [(true, true), (true, false), (false, true), (false, false)]
        {
            let mut fleet = Fleet::new(1, manual());
            fleet.is_trimtab_running = is_running;
            if edits_first {
                fleet.edit_all("b").run(1);
            }
            accident(&mut fleet).run(1).edit_all("b").run(5);
            fleet.is_trimtab_running = true;
            assert_eq!(fleet.run(5).reasons(), [reason], "{name}");
            assert_eq!(
                (fleet.pools[0].made.len(), fleet.pools[0].lost),
                (0, 0),
                "{name}"
            );
            assert_eq!(fleet.approve(0).run(12).counts(), ["b 2/2"], "{name}");
        }
    }
}

#[test]
fn a_missing_policy_is_told_once_and_forgotten_when_it_returns() {
    let mut fleet = Fleet::new(1, json!({}));
    assert_eq!(fleet.set_policies(&[]).wait(0).reasons(), ["PolicyMissing"]);
    assert!(fleet.message(0).contains("`rollout release ns/md0`"));
    assert_eq!(fleet.edit_all("b").run(3).counts(), ["a 2/2"]);
    assert!(
        matches!(&fleet.notices[..], [Notice::Trouble(it)] if it.reason == Reason::PolicyMissing)
    );
    assert_eq!(fleet.set_policies(&[json!({})]).run(12).counts(), ["b 2/2"]);
}

#[test]
fn an_approval_does_not_outlive_the_window_that_it_was_waiting_for() {
    let at_noon =
        json!({ "approval": "Manual", "windows": [{ "start": "12:00", "duration": "1h" }] });
    let mut fleet = Fleet::new(1, at_noon);
    fleet.edit_all("b").approve(0).wait(0).set_policies(&[]);
    assert_eq!(fleet.run(3).counts(), ["a 2/2"]);
    assert_eq!(
        held_in_mid_rollout(2).set_policies(&[]).run(5).counts(),
        ["a 2/2, b 1/1"]
    );
}

#[test]
fn a_canary_that_loses_its_label_keeps_its_place() {
    let mut fleet = Fleet::new(2, json!({ "maxConcurrent": 1 }));
    fleet.edit_all(BAD).wait(5).run(3).label(0, "x");
    assert_eq!(fleet.wait(5).reasons(), ["PolicyMissing", "Queued"]);
    assert_eq!(fleet.release(0).wait(5).run(1).pools[1].made, [BAD]);
}

#[test]
fn an_approval_survives_a_replace_and_a_second_edit_needs_its_own() {
    for second in ["c", "a"] {
        for is_running in [true, false] {
            let mut fleet = Fleet::new(1, manual());
            fleet
                .edit_all("b")
                .approve(0)
                .wait(0)
                .replace(0)
                .wait(0)
                .run(2);
            assert_eq!(fleet.reasons(), ["Allowed"]);
            fleet.is_trimtab_running = is_running;
            assert_eq!(
                fleet.edit_all(second).run(8).counts(),
                ["a 2/2, b 1/1"],
                "{second}"
            );
        }
    }
}

#[test]
fn a_rollout_that_ends_without_trimtab_leaves_its_new_set_guarded() {
    let mut fleet = Fleet::new(1, manual());
    fleet.edit_all("b").approve(0).wait(0).is_trimtab_running = false;
    assert_eq!(fleet.run(12).counts(), ["b 2/2"]);
    assert_eq!(fleet.replace(0).edit_all("c").run(3).counts(), ["b 2/2"]);
    fleet.is_trimtab_running = true;
    assert_eq!(fleet.run(3).reasons(), ["AwaitingApproval"]);
    assert_eq!(fleet.counts(), ["b 2/2"]);
}

#[test]
fn a_restart_in_mid_rollout_is_a_change_of_its_own() {
    let mut fleet = Fleet::new(1, manual());
    fleet.edit_all("b").approve(0).wait(0).is_trimtab_running = false;
    let restart = Some(parse(json!(fleet.run(1).wait(60).now)));
    fleet.pools[0].deployment.spec.rollout.after = restart;
    assert_eq!(fleet.run(5).counts(), ["a 2/2, b 1/1"]);
}

#[test]
fn a_release_starts_the_change_and_leaves_nothing_behind() {
    for is_running in [true, false] {
        let mut fleet = held_in_mid_rollout(2);
        fleet.set_policies(&[]).is_trimtab_running = is_running;
        assert_eq!(
            fleet.release(0).run(12).edit_all("c").run(12).counts(),
            ["c 2/2"]
        );
        fleet.is_trimtab_running = true;
        let pool = &fleet.wait(0).pools[0];
        let left = json!([pool.deployment, pool.sets[0].0]).to_string();
        assert!(
            !left.contains("trimtab.dev") && !left.contains("RolloutHeld"),
            "{left}"
        );
    }
}

#[test]
fn a_policy_that_still_selects_a_released_deployment_guards_its_next_change() {
    let mut fleet = Fleet::new(1, manual());
    assert_eq!(
        fleet.edit_all("b").wait(0).release(0).run(12).counts(),
        ["b 2/2"]
    );
    assert_eq!(fleet.pools[0].deployment.annotation(names::RELEASED), None);
    assert_eq!(fleet.edit_all("c").run(3).reasons(), ["AwaitingApproval"]);
}

#[test]
fn undoing_a_second_edit_does_not_restart_a_held_rollout() {
    for second in ["c", "a"] {
        let mut fleet = held_in_mid_rollout(2);
        fleet.edit_all(second).run(3).is_trimtab_running = false;
        assert_eq!(
            fleet.edit_all("b").run(8).counts(),
            ["a 2/2, b 1/1"],
            "{second}"
        );
    }
}

#[test]
fn a_policy_that_was_there_before_does_not_stand_in_for_a_missing_one() {
    let mut fleet = Fleet::unsettled(1, &[json!({}), json!({ "maxConcurrent": 1 })]);
    assert_eq!(
        fleet.wait(0).set_policies(&[json!({})]).wait(0).reasons(),
        ["PolicyMissing"]
    );
    assert_eq!(fleet.release(0).wait(0).reasons(), ["NoChange"]);
    assert_eq!(
        fleet
            .set_policies(&[Value::Null, json!({})])
            .wait(0)
            .reasons(),
        ["NoChange"]
    );
}
