//! The brake on repair.

use serde_json::{Value, json};

use super::{
    cluster_fleet::ClusterFleet,
    manager::{BAD, Pool},
};

fn braked(clusters: usize, repair: Value) -> ClusterFleet {
    ClusterFleet::new(&vec![0; clusters], Value::from_iter([("repair", repair)]))
}

fn sicken(fleet: &mut ClusterFleet, cluster: usize, pool: usize) {
    fleet.clusters[cluster].pools[pool].sicken(0, fleet.now);
}

fn sick(fleet: &ClusterFleet) -> Vec<usize> {
    let count = |pools: &[Pool]| pools.iter().filter(|it| it.has_sick_machine()).count();
    fleet.clusters.iter().map(|it| count(&it.pools)).collect()
}

#[test]
fn the_limit_spans_clusters_and_counts_a_repair_until_its_new_machine_has_a_node() {
    let mut fleet = braked(5, json!({ "maxConcurrent": 2 }));
    (0..5).for_each(|cluster| sicken(&mut fleet, cluster, 0));
    let mut left: Vec<_> = (0..15)
        .map(|_| sick(fleet.run(1)).iter().sum::<usize>())
        .collect();
    assert_eq!(left.iter().filter(|it| **it == 3).count(), 2);
    left.dedup();
    assert_eq!(left, [5, 3, 1, 0]);
}

#[test]
fn a_single_machine_is_repaired_whatever_its_share_and_no_more_are() {
    let mut fleet = braked(2, json!({ "stopAbovePercent": 10 }));
    sicken(&mut fleet, 0, 0);
    sicken(&mut fleet, 1, 0);
    // The same fault, seen a little later.
    fleet.run(3);
    sicken(&mut fleet, 1, 1);
    assert_eq!(sick(fleet.run(20)), [0, 2]);
    // Two of five is just that share.
    fleet.set_policy(json!({ "repair": { "stopAbovePercent": 40 } }));
    assert_eq!(sick(fleet.run(3)), [0, 0]);
}

#[test]
fn a_brake_outlasts_trimtab_and_its_policy_and_ends_when_the_policy_says_so() {
    let mut fleet = braked(1, json!({ "stopAbovePercent": 10 }));
    fleet.is_trimtab_running = false;
    (0..2).for_each(|pool| sicken(&mut fleet, 0, pool));
    assert_eq!(sick(fleet.run(9)), [2]);
    fleet.policy = None;
    fleet.is_trimtab_running = true;
    assert_eq!(sick(fleet.run(9)), [2]);
    assert_eq!(sick(fleet.set_policy(json!({})).run(3)), [0]);
}

#[test]
fn a_paused_cluster_takes_no_place() {
    let mut fleet = braked(2, json!({ "maxConcurrent": 1 }));
    fleet.clusters[0].patch(json!({ "spec": { "paused": true } }));
    (0..2).for_each(|cluster| sicken(&mut fleet, cluster, 0));
    assert_eq!(sick(fleet.run(20)), [1, 0]);
}

#[test]
fn the_machines_of_a_bad_image_never_keep_its_correction_out() {
    let mut fleet = braked(1, json!({ "stopAbovePercent": 10 }));
    fleet.edit_class(["a", BAD]).run(9);
    let now = fleet.now;
    fleet.clusters[0]
        .pools
        .iter_mut()
        .for_each(|it| it.sicken(1, now));
    assert_eq!(sick(fleet.run(9)), [2]);
    assert_eq!(
        fleet.edit_class(["a", "good"]).run(40).machines(0),
        "v1.33.0 a | v1.33.0 good"
    );
}
