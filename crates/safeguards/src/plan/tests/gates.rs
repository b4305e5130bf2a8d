//! Approval, windows, order, soak and age.

use serde_json::json;
use trimtab_cluster_api::names;

use super::{
    fleet::{Fleet, manual},
    manager::{BAD, parse},
};
use crate::plan::report::Notice;

#[test]
fn an_approval_is_for_one_change_and_does_not_outlast_it() {
    let policy =
        json!({ "approval": "Manual", "windows": [{ "start": "12:00", "duration": "1h" }] });
    let mut fleet = Fleet::new(1, policy);
    assert_eq!(fleet.edit_all("b").run(1).reasons(), ["AwaitingApproval"]);
    assert_eq!(fleet.approve(0).run(3).reasons(), ["OutsideWindow"]);
    assert_eq!(
        fleet.message(0),
        "the next window of RolloutPolicy p0 opens at 2026-01-01T12:00:00Z"
    );
    assert_eq!(fleet.edit_all("c").run(1).reasons(), ["AwaitingApproval"]);
    assert_eq!(fleet.edit_all("b").run(1).reasons(), ["AwaitingApproval"]);
    assert_eq!(fleet.counts(), ["a 2/2"]);
    assert_eq!(fleet.approve(0).wait(12 * 3600).reasons(), ["Allowed"]);
    assert_eq!(fleet.run(12).reasons(), ["NoChange"]);
    assert_eq!(fleet.counts(), ["b 2/2"]);
    assert_eq!(fleet.pools[0].deployment.annotation(names::APPROVED), None);
    assert_eq!(fleet.pools[0].deployment.spec.paused, None);
}

#[test]
fn the_first_in_order_goes_first_although_it_is_edited_last() {
    let mut fleet = Fleet::new(3, json!({ "maxConcurrent": 1 }));
    fleet.annotate(2, names::ROLLOUT_ORDER, " -1\n");
    (0..3).for_each(|position| _ = fleet.edit(position, "b").wait(2));
    assert_eq!(fleet.wait(1).reasons(), ["Queued", "Queued", "Allowed"]);
    assert!(
        fleet
            .message(0)
            .starts_with("it is next, once ns/md2 has finished")
    );
    let queue = fleet.statuses[0].queue.iter();
    let queue: Vec<_> = queue
        .map(|it| format!("{} {}", it.deployment, it.state))
        .collect();
    assert_eq!(queue, ["ns/md2 Rolling", "ns/md0 Queued", "ns/md1 Queued"]);
}

#[test]
fn one_that_cannot_go_is_passed_by_its_equals_but_not_by_a_higher_order() {
    for (order, expected) in [
        ("0", "Allowed"),
        ("1", "Queued"),
        ("first", "InvalidAnnotation"),
    ] {
        let mut fleet = Fleet::new(2, json!({ "approval": "Manual", "maxConcurrent": 1 }));
        fleet.annotate(1, names::ROLLOUT_ORDER, order);
        assert_eq!(
            fleet.edit_all("b").approve(1).wait(5).reasons(),
            ["AwaitingApproval", expected]
        );
    }
}

#[test]
fn a_canary_with_a_mistyped_order_holds_the_rest() {
    for policy in [json!({}), json!({ "maxConcurrent": 1 })] {
        let mut fleet = Fleet::new(2, policy);
        fleet
            .annotate(1, names::ROLLOUT_ORDER, "-1.0")
            .edit_all("b");
        assert_eq!(fleet.wait(100).reasons(), ["Queued", "InvalidAnnotation"]);
        assert!(fleet.message(0).starts_with("ns/md1 may be the canary"));
        assert_eq!(
            fleet
                .annotate(1, names::ROLLOUT_ORDER, "-1")
                .wait(5)
                .reasons()[1],
            "Allowed"
        );
    }
}

#[test]
fn a_soak_goes_one_at_a_time_and_starts_again_after_a_lapse() {
    let mut fleet = Fleet::new(2, json!({ "soak": "30m" }));
    assert_eq!(
        fleet.edit_all("b").wait(5).run(12).reasons(),
        ["NoChange", "Soaking"]
    );
    assert_eq!(
        fleet.message(1),
        "it is next, once ns/md0 has soaked until 2026-01-01T00:30:06Z"
    );
    fleet.wait(1200).sicken(0, 0).run(2);
    assert_eq!(fleet.wait(1200).reasons(), ["NoChange", "Soaking"]);
    assert_eq!(fleet.wait(601).reasons(), ["NoChange", "Allowed"]);
}

#[test]
fn an_urgent_change_passes_the_windows_and_the_queue_and_no_other_does() {
    let policy = json!({ "approval": "Manual", "maxConcurrent": 1, "windows": [{ "start": "12:00", "duration": "1h" }] });
    let mut fleet = Fleet::new(2, policy);
    fleet
        .annotate(0, names::ROLLOUT_ORDER, "-1")
        .edit_all("b")
        .approve(0)
        .approve_as(1, true)
        .approve(1);
    assert_eq!(fleet.run(12).counts(), ["a 2/2", "b 2/2"]);
    assert!(
        matches!(fleet.notices[..], [Notice::AllowedNow(_)]),
        "{:?}",
        fleet.notices
    );
    assert_eq!(
        fleet.edit(1, "c").approve(1).run(1).reasons(),
        ["OutsideWindow"; 2]
    );
}

#[test]
fn first_machines_and_a_return_to_what_every_machine_has_are_not_held() {
    let mut new = Fleet::unsettled(1, &[manual()]);
    new.pools[0].sets.clear();
    assert_eq!(new.edit_all(BAD).wait(0).reasons(), ["Allowed"]);
    assert_eq!(new.run(4).edit_all("b").run(12).counts(), ["b 2/2"]);
    assert_eq!(new.edit_all("c").run(3).reasons(), ["AwaitingApproval"]);

    let mut fleet = Fleet::new(1, manual());
    assert_eq!(
        fleet.edit_all(BAD).approve(0).run(3).counts(),
        ["a 2/2, bad 0/1"]
    );
    assert_eq!(fleet.edit_all("a").run(4).reasons(), ["NoChange"]);
    assert_eq!(fleet.counts(), ["a 2/2"]);
}

#[test]
fn a_deployment_whose_machines_have_lost_their_status_is_not_taken_for_new() {
    let mut fleet = Fleet::new(1, manual());
    fleet.pools[0].sets[0]
        .1
        .iter_mut()
        .for_each(|it| it.status = None);
    assert_eq!(fleet.edit_all("b").wait(0).reasons(), ["AwaitingApproval"]);
}

#[test]
fn a_pause_is_its_users_and_takes_no_turn() {
    let mut fleet = Fleet::new(2, json!({ "maxConcurrent": 1 }));
    fleet
        .patch(0, json!({ "spec": { "paused": true } }))
        .edit_all("b");
    assert_eq!(fleet.wait(5).reasons(), ["PausedBySomebodyElse", "Allowed"]);
    assert_eq!(
        fleet.release(0).wait(0).pools[0].deployment.spec.paused,
        Some(true)
    );
}

#[test]
fn an_invalid_policy_keeps_holding_and_names_its_field() {
    let expression = |it| json!({ "selector": { "matchExpressions": [it] } });
    for (broken, field) in [
        (json!({ "soak": "400d" }), "spec.soak"),
        (json!({ "maxMachineAge": "400d" }), "spec.maxMachineAge"),
        (json!({ "maxConcurrent": 0 }), "spec.maxConcurrent"),
        (json!({ "progressDeadline": "0s" }), "spec.progressDeadline"),
        (
            json!({ "windows": [{ "start": "1:00", "duration": "1h", "timeZone": "Local" }] }),
            "spec.windows[0].timeZone",
        ),
        (
            expression(json!({ "key": "a", "operator": "Is" })),
            "spec.selector",
        ),
        (
            expression(json!({ "key": "a b", "operator": "Exists" })),
            "\"a b\" is not a label's name",
        ),
        (
            json!({ "selector": { "matchLabels": { "tier": "w " } } }),
            "\"w \" is not a label's value",
        ),
    ] {
        let mut fleet = Fleet::new(1, json!({}));
        fleet.set_policies(&[broken, json!({})]);
        assert_eq!(fleet.edit_all("b").wait(5).reasons(), ["InvalidPolicy"]);
        assert!(fleet.message(0).contains(field), "{}", fleet.message(0));
    }
}

#[test]
fn an_old_machine_starts_a_rollout_that_passes_the_same_gates() {
    let mut fleet = Fleet::new(2, json!({ "maxMachineAge": "30d", "approval": "Manual" }));
    fleet.pools[1].deployment.spec.rollout.after = Some(parse(json!("2027-01-01T00:00:00Z")));
    assert_eq!(
        fleet.plan().0[0].changes_at,
        "2026-01-31T00:00:00Z".parse().ok()
    );
    assert_eq!(
        fleet.wait(30 * 86_400).run(2).reasons(),
        ["AwaitingApproval", "NoChange"]
    );
    assert!(
        fleet
            .message(1)
            .ends_with("but spec.rollout.after names a later time")
    );
    assert_eq!(fleet.approve(0).wait(1).run(12).reasons(), ["NoChange"; 2]);
    assert_eq!((fleet.pools[0].lost, fleet.pools[1].lost), (2, 0));
}

#[test]
fn an_age_below_an_hour_renews_nothing_and_leaves_the_other_gates_in_force() {
    for (age, after_a_day) in [
        ("0s", "NoChange"),
        ("59m59s", "NoChange"),
        ("1h", "AwaitingApproval"),
    ] {
        let mut fleet = Fleet::new(1, json!({ "maxMachineAge": age, "approval": "Manual" }));
        assert_eq!(fleet.wait(86_400).reasons(), [after_a_day], "{age}");
        assert_eq!(fleet.edit_all("b").wait(5).reasons(), ["AwaitingApproval"]);
    }
}

#[test]
fn the_manager_is_prompted_until_it_has_taken_an_allowed_step() {
    let mut fleet = Fleet::new(1, json!({}));
    let retry = |fleet: &Fleet| fleet.pools[0].sets[0].0.metadata.annotations.clone();
    let before = retry(fleet.edit_all("b").wait(0));
    assert_eq!(
        fleet.plan().0[0].changes_at,
        "2026-01-01T00:00:02Z".parse().ok()
    );
    assert_ne!(retry(fleet.wait(2)), before);
    let last = retry(fleet.wait(120));
    assert_eq!(retry(fleet.wait(600)), last);
}
