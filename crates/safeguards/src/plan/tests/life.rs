//! A held deployment heals and scales, or says that it does not.

use kube::ResourceExt;
use serde_json::json;
use trimtab_cluster_api::names;

use super::{
    fleet::{Fleet, first_hour, manual},
    manager::BAD,
};

/// Its window has closed after one new Machine has come, and before an old one has gone.
pub fn held_in_mid_rollout(replicas: i32) -> Fleet {
    let mut fleet = Fleet::new(1, first_hour());
    fleet
        .scale(0, replicas)
        .run(3)
        .edit_all("b")
        .wait(0)
        .run(1)
        .wait(3600)
        .run(4);
    assert_eq!(fleet.reasons(), ["OutsideWindow"]);
    fleet
}

#[test]
fn before_its_rollout_it_scales_and_heals_on_the_template_that_it_has() {
    let mut fleet = Fleet::new(1, manual());
    fleet.edit_all("b");
    for replicas in [4, 1, 0, 2] {
        assert_eq!(
            fleet.scale(0, replicas).run(3).counts(),
            [format!("a {replicas}/{replicas}")]
        );
    }
    assert_eq!(fleet.replace(0).sicken(0, 0).run(4).counts(), ["a 2/2"]);
    assert_eq!(fleet.reasons(), ["AwaitingApproval"]);
}

#[test]
fn in_mid_rollout_it_replaces_a_sick_old_machine_and_no_other() {
    let mut fleet = held_in_mid_rollout(3);
    assert_eq!(fleet.counts(), ["a 3/3, b 1/1"]);
    assert_eq!(fleet.sicken(0, 0).run(8).counts(), ["a 2/2, b 2/2"]);
    assert_eq!(fleet.pools[0].lost, 0);
}

#[test]
fn the_last_step_is_held_too() {
    assert_eq!(held_in_mid_rollout(1).counts(), ["a 1/1, b 1/1"]);
}

#[test]
fn in_mid_rollout_it_gives_up_just_what_a_smaller_deployment_can_spare() {
    let mut fleet = held_in_mid_rollout(5);
    assert_eq!(fleet.scale(0, 3).run(8).counts(), ["a 3/3, b 1/1"]);
    assert_eq!(fleet.scale(0, 4).run(8).counts(), ["a 3/3, b 2/2"]);
    assert_eq!(fleet.scale(0, 0).run(8).counts(), ["b 0/0"]);
}

#[test]
fn with_a_second_edit_held_it_grows_and_heals_on_the_template_that_works() {
    let mut fleet = Fleet::new(1, manual());
    fleet.edit_all(BAD).approve(0).run(3).edit_all("c").run(3);
    assert_eq!(fleet.counts(), ["a 2/2, bad 0/1"]);
    assert_eq!(fleet.scale(0, 3).run(3).counts(), ["a 3/3, bad 0/1"]);
    assert_eq!(fleet.sicken(0, 0).run(5).counts(), ["a 3/3, bad 0/1"]);
    assert_eq!(fleet.scale(0, 1).run(3).counts(), ["a 1/1, bad 0/0"]);
    assert_eq!(fleet.reasons(), ["AwaitingApproval"]);
}

#[test]
fn a_set_that_may_make_no_machine_is_let_to_again() {
    let mut fleet = Fleet::new(1, manual());
    let annotations = fleet.pools[0].sets[0].0.annotations_mut();
    annotations.insert(names::DISABLE_CREATE.into(), "true".into());
    assert_eq!(fleet.edit_all("b").scale(0, 3).run(3).counts(), ["a 3/3"]);
}

#[test]
fn nothing_is_resized_in_a_paused_cluster() {
    let mut fleet = Fleet::new(1, manual());
    fleet.cluster.is_paused = true;
    assert_eq!(
        fleet.edit_all("b").scale(0, 5).approve(0).wait(0).reasons(),
        ["ClusterPaused"]
    );
    assert_eq!(fleet.pools[0].sets[0].0.spec.replicas, Some(2));
}

#[test]
fn what_it_lacks_is_counted_and_named() {
    let mut fleet = Fleet::new(1, manual());
    fleet.edit_all("b").sicken(0, 0).scale(0, 4);
    let refusal = json!({ "type": "ScalingUp", "status": "True", "reason": "ScalingUp", "message": "a preflight check has failed", "lastTransitionTime": fleet.now });
    fleet.pools[0].sets[0].0.status =
        serde_json::from_value(json!({ "conditions": [refusal] })).ok();
    let status = &fleet.wait(0).statuses[0];
    assert_eq!((status.unhealed_machines, status.missing_machines), (1, 2));
    for part in [
        "it is not healing: 1 unhealthy Machines have not been replaced (md0-1-",
        "2 Machines with a Node are missing (a preflight check has failed)",
    ] {
        assert!(fleet.message(0).contains(part), "{}", fleet.message(0));
    }
    let status = &fleet.run(3).statuses[0];
    assert_eq!((status.unhealed_machines, status.missing_machines), (0, 0));
}
