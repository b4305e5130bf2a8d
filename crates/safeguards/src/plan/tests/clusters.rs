//! A Cluster's turn, and the gates that came with it.

use serde_json::{Value, json};
use trimtab_cluster_api::names;

use super::{
    cluster_fleet::ClusterFleet,
    fleet::{first_hour, manual},
    manager::BAD,
};

const OLD: &str = "v1.33.0 a | v1.33.0 a";
const NEW: &str = "v1.34.0 a | v1.34.0 a";

fn checked(soak: &str) -> Value {
    json!({ "soak": soak, "checks": [{ "name": "up", "query": "up == 0" }] })
}

#[test]
fn one_approval_takes_an_upgrade_through_the_control_plane_and_then_one_pool_at_a_time() {
    let mut fleet = ClusterFleet::new(&[0], manual());
    fleet.clusters[0].pools[1]
        .deployment
        .annotate(names::ROLLOUT_ORDER, Some("-1".into()));
    assert_eq!(
        fleet.target("1.34.0").run(9).reasons(),
        ["AwaitingApproval"]
    );
    assert_eq!(fleet.machines(0), OLD);
    fleet.approve_all();
    let mut order = Vec::new();
    for _ in 0..40 {
        let cluster = &fleet.run(1).clusters[0];
        let rolling = cluster
            .pools
            .iter()
            .enumerate()
            .filter(|(_, it)| it.machines().count() > 2);
        order.extend((cluster.members.len() > 1).then_some("control plane".to_owned()));
        order.extend(rolling.map(|(position, _)| format!("pool {position}")));
    }
    order.dedup();
    assert_eq!(order, ["control plane", "pool 1", "pool 0"]);
    assert_eq!(fleet.machines(0), NEW);
    assert_eq!(fleet.reasons(), ["NoChange"]);
    assert_eq!(
        fleet.clusters[0].annotation(names::UPGRADE_CONCURRENCY),
        None
    );
}

#[test]
fn an_edit_of_the_class_needs_its_own_approval_before_an_upgrade_and_during_one() {
    let mut fleet = ClusterFleet::new(&[0], manual());
    fleet.target("v1.34.0").approve_all().edit_class(["a", "b"]);
    assert_eq!(fleet.run(9).reasons(), ["AwaitingApproval"]);
    fleet.approve_all().wait(4).run(1).edit_class(["a", "c"]);
    assert_eq!(fleet.run(20).reasons(), ["AwaitingApproval"]);
    assert_eq!(fleet.machines(0), "v1.34.0 a | v1.33.0 a");
    assert_eq!(
        fleet.approve_all().run(40).machines(0),
        "v1.34.0 a | v1.34.0 c"
    );
}

#[test]
fn a_stage_begins_once_the_one_before_has_soaked() {
    let mut fleet = ClusterFleet::new(&[1, 1, 1, 0], json!({ "maxConcurrent": 2, "soak": "1h" }));
    assert_eq!(
        fleet.target("v1.34.0").run(5).reasons(),
        ["Queued", "Queued", "Queued", "Allowed"]
    );
    assert_eq!(
        fleet.run(30).reasons(),
        ["Soaking", "Queued", "Queued", "NoChange"]
    );
    assert_eq!(
        fleet.wait(3601).reasons(),
        ["Allowed", "Allowed", "Queued", "NoChange"]
    );

    let mut unlimited = ClusterFleet::new(&[1, 1, 0], json!({}));
    assert_eq!(
        unlimited.edit_class(["a", "b"]).run(5).reasons(),
        ["Queued", "Queued", "Allowed"]
    );
    let mut seen: Vec<_> = (0..20)
        .map(|_| unlimited.run(1).reasons().join(" "))
        .collect();
    seen.dedup();
    assert_eq!(seen[1], "Allowed Allowed NoChange");
}

#[test]
fn a_control_plane_runs_to_its_end_and_a_pool_that_is_left_behind_still_heals() {
    let mut fleet = ClusterFleet::new(&[0], first_hour());
    fleet.target("v1.34.0").wait(4).wait(3600).run(9);
    assert_eq!(fleet.reasons(), ["OutsideWindow"]);
    assert_eq!(fleet.machines(0), "v1.34.0 a | v1.33.0 a");
    let now = fleet.now;
    fleet.clusters[0].pools[1].sicken(0, now);
    let pools = &fleet.run(12).clusters[0].pools;
    assert_eq!(
        [pools[0].counts(), pools[1].counts()],
        ["a 2/2", "a 1/1, a 2/2"]
    );
    assert_eq!(pools[1].lost, 0);
    assert_eq!(fleet.wait(23 * 3600).run(30).machines(0), NEW);
}

#[test]
fn a_bad_image_stalls_the_canary_and_its_correction_lets_the_rest_go() {
    let mut fleet = ClusterFleet::new(&[0, 1], json!({}));
    fleet.edit_class(["a", BAD]).run(9).wait(3601);
    assert_eq!(fleet.reasons(), ["Allowed", "EarlierRolloutFailed"]);
    assert_eq!(fleet.machines(1), OLD);
    fleet.edit_class(["a", "good"]).run(40);
    assert_eq!(fleet.machines(1), "v1.33.0 a | v1.33.0 good");
}

#[test]
fn a_freeze_beats_a_window_and_an_urgent_approval() {
    let freezes = json!([{ "from": "2026-01-01T00:00:10Z", "until": "2026-01-02T00:00:00Z" }]);
    let mut fleet = ClusterFleet::new(
        &[0],
        json!({ "freezes": freezes, "windows": first_hour()["windows"] }),
    );
    fleet.edit_class(["a", "b"]).wait(4).run(30);
    assert_eq!(
        fleet.held(0).message,
        "RolloutPolicy p has a freeze until 2026-01-02T00:00:00Z"
    );
    assert_eq!(fleet.approve_as(0, true).run(30).reasons(), ["Frozen"]);
    assert_eq!(fleet.machines(0), "v1.33.0 a | v1.33.0 a, v1.33.0 b");
    assert_eq!(
        fleet.wait(86_400).run(20).machines(0),
        "v1.33.0 a | v1.33.0 b"
    );
}

#[test]
fn a_failing_check_stops_the_fleet_before_a_turn_and_starts_a_soak_again() {
    let mut fleet = ClusterFleet::new(&[0, 0], checked("1h"));
    fleet.troubled = vec![0];
    assert_eq!(fleet.target("v1.34.0").run(9).reasons(), ["CheckFailed"; 2]);
    fleet.troubled.clear();
    assert_eq!(fleet.run(40).wait(3000).reasons(), ["NoChange", "Soaking"]);
    fleet.troubled = vec![0];
    assert_eq!(
        fleet.wait(7200).reasons(),
        ["NoChange", "EarlierRolloutFailed"]
    );
    fleet.troubled.clear();
    assert_eq!(fleet.wait(3599).reasons(), ["NoChange", "Soaking"]);
    assert_eq!(fleet.wait(2).reasons(), ["NoChange", "Allowed"]);
}

#[test]
fn with_no_soak_a_check_is_still_made_after_the_turn_and_never_blocks_the_correction() {
    let mut fleet = ClusterFleet::new(&[0, 1], checked("0s"));
    fleet.edit_class(["a", "b"]).run(5).troubled = vec![0];
    assert_eq!(
        fleet.run(30).reasons(),
        ["NoChange", "EarlierRolloutFailed"]
    );
    assert_eq!(
        fleet.edit_class(["a", "c"]).run(1).reasons(),
        ["Allowed", "EarlierRolloutFailed"]
    );
}

#[test]
fn a_target_that_is_set_during_an_upgrade_goes_to_the_canary_first() {
    let mut fleet = ClusterFleet::new(&[0, 1], json!({}));
    fleet.target("v1.34.0");
    assert!((0..60).any(|_| fleet.run(1).clusters[1].version() == "v1.34.0"));
    fleet.troubled = vec![0];
    fleet.set_policy(checked("0s")).target("v1.35.0").run(60);
    assert_eq!(fleet.machines(1), NEW);
    assert_eq!(fleet.reasons(), ["CheckFailed"; 2]);
}

#[test]
fn a_target_below_the_version_is_reported_and_holds_nothing() {
    let mut fleet = ClusterFleet::new(&[0, 1], json!({}));
    fleet.annotate(0, names::TARGET_VERSION, "v1.9.0").run(1);
    assert_eq!(
        (&*fleet.held(0).reason, &*fleet.held(0).status),
        ("InvalidTarget", "False")
    );
    assert_eq!(
        fleet.edit_class(["a", "b"]).run(40).machines(1),
        "v1.33.0 a | v1.33.0 b"
    );
}

#[test]
fn a_held_edit_does_not_cut_a_soak_short() {
    let mut fleet = ClusterFleet::new(&[0, 1], json!({ "approval": "Manual", "soak": "1h" }));
    fleet.target("v1.34.0").approve_all().run(40);
    for template in ["b", "a"] {
        fleet.clusters[0].class[1] = template.into();
        assert_eq!(fleet.run(9).machines(1), OLD);
    }
    assert_eq!(fleet.reasons(), ["NoChange", "Soaking"]);
    assert_eq!(fleet.wait(3600).reasons(), ["NoChange", "Allowed"]);
}

#[test]
fn a_paused_canary_is_not_passed() {
    let mut fleet = ClusterFleet::new(&[0, 1], json!({}));
    fleet.clusters[0].patch(json!({ "spec": { "paused": true } }));
    fleet.clusters[1].class[1] = "b".into();
    assert_eq!(fleet.run(30).machines(1), OLD);
    assert!(
        fleet
            .held(1)
            .message
            .contains("c0 has a lower rollout-order, and goes first: it is paused")
    );
}

#[test]
fn an_approval_stands_in_for_a_missing_policy_once_and_never_for_its_freeze() {
    let label = |fleet: &mut ClusterFleet, tier| {
        fleet.clusters[0].patch(json!({ "metadata": { "labels": { "tier": tier } } }));
    };
    let frozen =
        json!({ "freezes": [{ "from": "2026-01-01T00:00:00Z", "until": "2027-01-01T00:00:00Z" }] });
    let mut fleet = ClusterFleet::new(&[0], frozen);
    label(&mut fleet, "mistyped");
    assert_eq!(fleet.target("v1.34.0").run(1).reasons(), ["PolicyMissing"]);
    assert_eq!(fleet.approve_all().run(9).reasons(), ["Frozen"]);
    label(&mut fleet, "w");
    fleet.run(1).policy = None;
    assert_eq!(fleet.run(9).reasons(), ["PolicyMissing"]);
    assert_eq!(fleet.machines(0), OLD);
}

#[test]
fn a_mistyped_annotation_is_named() {
    let mut fleet = ClusterFleet::new(&[0], json!({}));
    fleet
        .annotate(0, "trimtab.dev/target-verison", "v1.34.0")
        .run(1);
    assert_eq!(fleet.reasons(), ["InvalidAnnotation"]);
    assert!(fleet.held(0).message.contains("target-verison"));
}
