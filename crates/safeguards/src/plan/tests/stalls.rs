//! What a bad change does to the fleet.

use kube::ResourceExt;
use serde_json::json;
use trimtab_cluster_api::{
    conditions::{self, ConditionType},
    names,
};

use super::{
    fleet::{Fleet, first_hour},
    manager::{BAD, parse},
};

const HELD: &str = "EarlierRolloutFailed";

#[test]
fn a_rollout_stalls_after_an_hour_unless_its_policy_or_its_deployment_says_otherwise() {
    for (policy, annotation, seconds) in [
        (json!({}), None, 3600),
        (json!({ "progressDeadline": "10m" }), None, 600),
        (json!({ "progressDeadline": "10m" }), Some("2h"), 7200),
    ] {
        let mut fleet = Fleet::new(1, policy);
        fleet.pools[0]
            .deployment
            .annotate(names::PROGRESS_DEADLINE, annotation.map(String::from));
        let is_stalled = |fleet: &Fleet| {
            let of_policy = conditions::find(&fleet.statuses[0].conditions, ConditionType::Stalled);
            let own = fleet.pools[0].deployment.condition(ConditionType::Stalled);
            assert_eq!(of_policy.is_some(), own.is_some());
            own.is_some()
        };
        assert!(!is_stalled(fleet.edit_all(BAD).run(3).wait(seconds - 1)));
        assert!(is_stalled(fleet.wait(1)));
    }
}

#[test]
fn a_stall_holds_all_that_have_not_begun_through_scaling_and_a_closed_window() {
    let mut fleet = Fleet::new(3, first_hour());
    fleet
        .annotate(1, names::PROGRESS_DEADLINE, "10m")
        .edit(1, BAD)
        .run(3)
        .wait(600);
    let held = [HELD, "Allowed", HELD];
    assert_eq!(fleet.edit_all(BAD).scale(1, 3).run(6).reasons(), held);
    assert!(fleet.message(0).contains("ns/md1 has stalled"));
    assert_eq!(fleet.wait(3600).wait(23 * 3600).run(3).reasons(), held);
    assert!(fleet.pools[0].made.is_empty() && fleet.pools[2].made.is_empty());
}

#[test]
fn a_correction_is_never_blocked_and_the_others_wait_for_its_end() {
    let mut fleet = Fleet::new(3, json!({ "maxConcurrent": 2 }));
    fleet.edit_all(BAD).wait(5).run(3).wait(3600);
    fleet.set_policies(&[json!({ "maxConcurrent": 1 })]);
    assert_eq!(
        fleet.edit(1, "b").run(12).counts(),
        ["a 2/2, bad 0/1", "b 2/2", "a 2/2"]
    );
    assert_eq!(
        fleet.edit_all("b").run(1).reasons(),
        ["Allowed", "NoChange", HELD]
    );
    assert_eq!(fleet.run(12).wait(5).run(12).counts(), ["b 2/2"; 3]);
}

#[test]
fn a_rollback_needs_no_approval_and_keeps_the_others_from_the_bad_template() {
    let mut fleet =
        Fleet::new(2, json!({ "approval": "Manual", "maxConcurrent": 1 })).with_rollback();
    fleet
        .edit_all(BAD)
        .approve(0)
        .approve(1)
        .wait(5)
        .run(3)
        .wait(3600)
        .run(5);
    assert_eq!(
        (fleet.pools[0].template(), fleet.counts()),
        ("a", vec!["a 2/2".into(); 2])
    );
    assert_eq!(fleet.wait(86_400).reasons(), ["NoChange", HELD]);
    assert_eq!(fleet.edit_all("a").wait(0).reasons(), ["NoChange"; 2]);
    assert!(fleet.statuses[0].queue.is_empty());
}

#[test]
fn a_withdrawn_canary_holds_the_others_through_a_replace_until_it_is_resumed() {
    let mut fleet = Fleet::new(2, json!({ "maxConcurrent": 1 }));
    fleet
        .edit_all(BAD)
        .wait(5)
        .run(3)
        .edit(0, "a")
        .run(4)
        .replace(0);
    assert_eq!(fleet.wait(5).reasons(), ["NoChange", HELD]);
    assert_eq!(fleet.resume(0).wait(5).reasons(), ["NoChange", "Allowed"]);
}

#[test]
fn a_topologys_deployment_is_held_in_place_of_a_rollback() {
    let mut fleet = Fleet::new(1, json!({})).with_rollback();
    let labels = fleet.pools[0].deployment.labels_mut();
    labels.insert(names::TOPOLOGY_OWNED.into(), String::new());
    assert_eq!(
        fleet.edit_all(BAD).run(3).wait(3600).reasons(),
        ["ProgressDeadlineExceeded"]
    );
    assert_eq!(fleet.pools[0].template(), BAD);
    assert_eq!(fleet.edit_all("b").wait(0).reasons(), ["Allowed"]);
}

#[test]
fn a_further_change_starts_at_the_canary_although_another_still_soaks() {
    let mut fleet = Fleet::new(2, json!({ "soak": "30m" })).with_rollback();
    fleet.edit_all("b").wait(5).run(12).wait(1801).run(12);
    assert_eq!(fleet.statuses[0].queue[0].state, "Soaking");
    assert_eq!(fleet.edit_all(BAD).wait(5).reasons(), ["Allowed", "Queued"]);
    assert_eq!(
        fleet.run(3).wait(3600).run(5).wait(86_400).reasons(),
        ["NoChange", HELD]
    );
    assert_eq!(fleet.pools[0].template(), "b");
}

#[test]
fn a_renewal_that_stalls_is_not_rolled_back_to_an_older_template() {
    let mut fleet = Fleet::new(1, json!({})).with_rollback();
    fleet.edit_all("b").wait(5).run(12).wait(5);
    fleet.pools[0].deployment.spec.rollout.after = Some(parse(json!(fleet.now)));
    fleet.wait(1).run(1).wait(3600);
    let stall = fleet.condition(0, ConditionType::Stalled);
    assert!(
        stall
            .message
            .ends_with("its Machines had this template before")
    );
    assert_eq!(fleet.pools[0].template(), "b");
}

#[test]
fn two_that_fail_can_both_go_back() {
    let mut fleet = Fleet::new(2, json!({}));
    fleet.edit_all("b").wait(5).run(3);
    assert_eq!(fleet.edit_all("a").wait(0).reasons(), ["Allowed"; 2]);
    assert_eq!(fleet.run(12).counts(), ["a 2/2"; 2]);
}

#[test]
fn a_restart_after_a_rollback_needs_an_approval() {
    let policy = json!({ "approval": "Manual", "maxConcurrent": 1 });
    let mut fleet = Fleet::new(2, policy).with_rollback();
    fleet
        .edit_all(BAD)
        .approve(0)
        .wait(5)
        .run(3)
        .wait(3600)
        .run(5);
    fleet.pools[0].deployment.spec.rollout.after = Some(parse(json!(fleet.now)));
    assert_eq!(fleet.run(5).reasons(), ["AwaitingApproval"; 2]);
}
