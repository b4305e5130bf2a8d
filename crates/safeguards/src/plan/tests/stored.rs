//! What is stored keeps its meaning.

use kube::ResourceExt;
use serde_json::json;
use trimtab_cluster_api::{names, template};

use super::{
    fleet::{Fleet, manual},
    manager::BAD,
};
use crate::model::{Deployment, record::SetRecord};

const GATE: &str = "trimtab.dev/rollout-gate";
const TURN: &str = "trimtab.dev/rollout-turn";

fn change(fleet: &Fleet, position: usize) -> String {
    Deployment::from(&fleet.pools[position].deployment).change(fleet.now)
}

/// As format 2 held a deployment.
fn pause(fleet: &mut Fleet, position: usize) {
    fleet
        .annotate(position, names::POLICIES, "p0")
        .annotate(position, GATE, "closed")
        .patch(position, json!({ "spec": { "paused": true } }));
}

#[test]
fn a_pause_of_format_2_is_lifted_only_once_admission_holds_the_deployment() {
    let mut fleet = Fleet::unsettled(1, &[manual()]);
    pause(&mut fleet, 0);
    // What v1.14's manager leaves of the revision.
    fleet
        .edit_all("b")
        .annotate(0, names::REVISION, "")
        .is_admission_in_force = false;
    assert_eq!(fleet.run(3).reasons(), ["TakingCharge"]);
    assert_eq!(fleet.pools[0].deployment.spec.paused, Some(true));

    fleet.is_admission_in_force = true;
    assert_eq!(fleet.run(3).reasons(), ["AwaitingApproval"]);
    let deployment = &fleet.pools[0].deployment;
    assert_eq!(
        (deployment.spec.paused, deployment.annotation(GATE)),
        (None, None)
    );
    assert!(fleet.pools[0].made.is_empty());
    assert_eq!(fleet.sicken(0, 0).run(3).counts(), ["a 2/2"]);
}

#[test]
fn approvals_and_turns_of_format_2_are_kept() {
    let mut fleet = Fleet::unsettled(2, &[json!({ "approval": "Manual", "maxConcurrent": 1 })]);
    let from = template::fingerprint(&fleet.pools[0].deployment.spec.group.template.spec);
    let now = fleet.now;
    fleet.edit_all(BAD).pools[1].step(now);
    let change = change(&fleet, 0);
    let turn = json!({ "change": change, "from": from, "phase": "Stalled", "progress": "2 -4 2025-12-31T00:00:00Z", "available": 0 });
    pause(&mut fleet, 0);
    fleet
        .annotate(0, names::APPROVED, &change)
        .annotate(1, names::POLICIES, "p0")
        .annotate(1, names::APPROVED, &change)
        .annotate(1, GATE, &format!("open {change}"))
        .annotate(1, TURN, &turn.to_string());
    assert_eq!(
        fleet.wait(5).run(3).reasons(),
        ["EarlierRolloutFailed", "Allowed"]
    );
    assert_eq!(fleet.statuses[0].queue[0].state, "Stalled");
    assert_eq!(fleet.pools[1].deployment.annotation(TURN), None);
    assert_eq!(fleet.counts(), ["a 2/2", "a 2/2, bad 0/1"]);
}

#[test]
fn a_pause_that_was_somebody_elses_in_format_2_stays() {
    let mut fleet = Fleet::unsettled(2, &[json!({})]);
    (0..2).for_each(|it| pause(&mut fleet, it));
    fleet.pools[0].deployment.annotations_mut().remove(GATE);
    let entry = json!({ "manager": "flux", "operation": "Apply", "fieldsV1": { "f:spec": { "f:paused": {} } } });
    fleet.patch(1, json!({ "metadata": { "managedFields": [entry] } }));
    assert_eq!(
        fleet.edit_all("b").run(3).reasons(),
        ["PausedBySomebodyElse"; 2]
    );
}

#[test]
fn a_sets_record_keeps_its_format() {
    let stored = json!({
        "serial": 7, "hasJoined": true, "retry": 1,
        "policies": { "p": "Manual", "q": "Automatic" }, "missing": ["q"],
        "approved": { "change": "abc-17", "now": false, "withoutPolicy": true },
        "turn": { "change": "abc-17", "from": "abc", "gaveUp": "def", "isCorrection": true, "phase": "Soaking", "finished": "2026-01-01T00:00:00Z" },
        "allowed": { "change": "abc-17", "since": "2026-01-01T00:00:00Z" },
    });
    let record: SetRecord = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(json!(record), stored);
}

#[test]
fn an_unreadable_record_still_guards() {
    let mut fleet = Fleet::new(1, json!({}));
    let annotations = fleet.pools[0].sets[0].0.annotations_mut();
    annotations.insert(names::RECORD.into(), "{".into());
    assert_eq!(
        fleet.set_policies(&[]).edit_all("b").run(3).reasons(),
        ["PolicyMissing"]
    );
    assert_eq!(fleet.approve(0).run(12).counts(), ["b 2/2"]);
}

#[test]
fn the_names_of_changes_and_revisions_are_those_of_format_2() {
    let fleet = Fleet::new(1, json!({}));
    assert_eq!(change(&fleet, 0), "vcp7d645bj");
    assert_eq!(fleet.pools[0].revisions[0].name_any(), "md0-qgjkwcrw9t");
}
