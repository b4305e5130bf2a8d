//! One case for each rule.

use std::time::Duration;

use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    Notice, change,
    model::{BAD, Fleet},
};
use crate::{
    model::{
        conditions,
        conditions::{ConditionType, Editor, Reason},
        gate::{Gate, Phase, Turn},
        managed_fields, names,
    },
    plan::tests::parse,
};

fn fleet(size: usize, policy: Value) -> Fleet {
    let mut fleet = Fleet::new(size, &[policy]);
    fleet.settle();
    fleet
}

impl Fleet {
    fn edit_all(&mut self, template: &str) -> &mut Self {
        (0..self.deployments.len()).for_each(|it| self.edit(it, template));
        self
    }

    fn wait(&mut self, seconds: u64) -> &mut Self {
        self.settle();
        self.now += Duration::from_secs(seconds);
        self.settle();
        self
    }

    /// Lets the manager take so many steps.
    fn run(&mut self, steps: usize) -> &mut Self {
        for _ in 0..steps {
            (0..self.deployments.len()).for_each(|it| self.run_manager(it));
            self.settle();
        }
        self
    }

    fn approve(&mut self, position: usize) -> &mut Self {
        self.annotate(
            position,
            names::APPROVED,
            &change::id(&self.deployments[position], self.now),
        );
        self
    }

    /// Each deployment's reason, which must agree with its pause.
    fn reasons(&self) -> Vec<&str> {
        let reasons = self.deployments.iter().map(|deployment| {
            let reason = &*deployment
                .condition(ConditionType::RolloutHeld)
                .unwrap()
                .reason;
            assert_eq!(
                deployment.spec.paused != Some(true),
                reason == "Allowed",
                "{reason}"
            );
            reason
        });
        reasons.collect()
    }

    fn message(&self, position: usize) -> &str {
        &self.deployments[position]
            .condition(ConditionType::RolloutHeld)
            .unwrap()
            .message
    }

    fn with_deadline(mut self, rolls_back: bool) -> Self {
        for position in 0..self.deployments.len() {
            self.annotate(position, names::PROGRESS_DEADLINE, "10m");
            self.annotate(position, names::AUTO_ROLLBACK, &rolls_back.to_string());
        }
        self
    }
}

#[test]
fn an_approval_is_for_one_change_and_does_not_outlast_it() {
    let mut fleet = fleet(
        1,
        json!({ "approval": "Manual", "windows": [{ "start": "12:00", "duration": "1h" }] }),
    );
    assert_eq!(fleet.edit_all("b").wait(0).reasons(), ["AwaitingApproval"]);
    assert_eq!(fleet.approve(0).wait(0).reasons(), ["OutsideWindow"]);
    assert!(
        fleet
            .message(0)
            .starts_with("the next window of RolloutPolicy p0 opens at 2026-01-01T12:00:00Z")
    );
    assert_eq!(fleet.edit_all("c").wait(0).reasons(), ["AwaitingApproval"]);
    assert_eq!(fleet.edit_all("b").wait(0).reasons(), ["AwaitingApproval"]);
    assert_eq!(fleet.approve(0).wait(12 * 3600).reasons(), ["Allowed"]);
    assert_eq!(fleet.run(12).reasons(), ["NoChange"]);
    assert_eq!(fleet.deployments[0].annotation(names::APPROVED), None);
}

#[test]
fn the_first_in_order_goes_first_although_it_is_edited_last() {
    let mut fleet = fleet(3, json!({ "maxConcurrent": 1 }));
    fleet.annotate(2, names::ROLLOUT_ORDER, " -1\n");
    for position in 0..3 {
        fleet.edit(position, "b");
        fleet.wait(2);
    }
    assert_eq!(fleet.wait(1).reasons(), ["Queued", "Queued", "Allowed"]);
    assert!(
        fleet
            .message(0)
            .starts_with("it is next, once ns/md2 has finished")
    );
    let queue: Vec<_> = fleet.statuses[0]
        .queue
        .iter()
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
        let mut fleet = fleet(2, json!({ "approval": "Manual", "maxConcurrent": 1 }));
        fleet.annotate(1, names::ROLLOUT_ORDER, order);
        assert_eq!(
            fleet.edit_all("b").approve(1).wait(5).reasons(),
            ["AwaitingApproval", expected]
        );
    }
}

#[test]
fn a_soak_goes_one_at_a_time_and_starts_again_after_a_lapse() {
    let mut fleet = fleet(2, json!({ "soak": "30m" }));
    assert_eq!(
        fleet.edit_all("b").wait(5).run(12).reasons(),
        ["NoChange", "Soaking"]
    );
    assert!(
        fleet
            .message(1)
            .starts_with("it is next, once ns/md0 has soaked until 2026-01-01T00:30:06Z")
    );
    fleet.wait(1200).sets[0][0].1[0].status = None;
    assert_eq!(fleet.run(1).wait(1200).reasons(), ["NoChange", "Soaking"]);
    assert_eq!(fleet.wait(601).reasons(), ["NoChange", "Allowed"]);
}

#[test]
fn a_stall_holds_those_after_it_through_scaling_and_a_closed_window() {
    let mut fleet = fleet(
        3,
        json!({ "windows": [{ "start": "00:00", "duration": "1h" }] }),
    )
    .with_deadline(false);
    fleet.edit(1, BAD);
    fleet.wait(0).run(3).wait(600);
    let stall = conditions::find(&fleet.statuses[0].conditions, ConditionType::Stalled).unwrap();
    assert!(stall.message.contains("ns/md1 has stalled"));
    assert_eq!(
        fleet.deployments[1]
            .condition(ConditionType::Stalled)
            .unwrap()
            .reason,
        "ProgressDeadlineExceeded"
    );
    fleet.edit(0, "b");
    fleet.edit(2, BAD);
    fleet.deployments[1].spec.group.replicas = Some(3);
    let held = ["Allowed", "Allowed", "EarlierRolloutFailed"];
    assert_eq!(fleet.wait(0).reasons(), held);
    assert_eq!(
        fleet.run(12).wait(3600).wait(23 * 3600).reasons()[1..],
        held[1..]
    );
}

#[test]
fn a_rollback_needs_no_approval_and_keeps_the_others_from_the_bad_template() {
    let mut fleet =
        fleet(2, json!({ "approval": "Manual", "maxConcurrent": 1 })).with_deadline(true);
    fleet
        .edit_all(BAD)
        .approve(0)
        .approve(1)
        .wait(5)
        .run(3)
        .wait(600)
        .run(5);
    assert_eq!((fleet.template(0), fleet.is_rolled_out(0)), ("a", true));
    assert_eq!(
        fleet.wait(86_400).reasons(),
        ["NoChange", "EarlierRolloutFailed"]
    );
    assert_eq!(fleet.edit_all("a").wait(0).reasons(), ["NoChange"; 2]);
    assert_eq!(fleet.deployments[0].turn(), None);
}

#[test]
fn a_topologys_deployment_is_held_in_place_of_a_rollback() {
    let mut fleet = fleet(1, json!({})).with_deadline(true);
    fleet.deployments[0]
        .labels_mut()
        .insert(names::TOPOLOGY_OWNED.into(), String::new());
    assert_eq!(
        fleet.edit_all(BAD).wait(0).run(3).wait(600).reasons(),
        ["ProgressDeadlineExceeded"]
    );
    assert_eq!(fleet.template(0), BAD);
    assert_eq!(fleet.edit_all("b").wait(0).reasons(), ["Allowed"]);
}

#[test]
fn first_machines_and_a_return_to_what_every_machine_has_are_not_held() {
    let mut new = Fleet::new(1, &[json!({ "approval": "Manual" })]);
    new.sets[0].clear();
    assert_eq!(new.edit_all(BAD).wait(0).reasons(), ["Allowed"]);
    assert_eq!(new.run(4).edit_all("b").wait(0).reasons(), ["Allowed"]);
    assert_eq!(
        new.run(12).edit_all("c").wait(0).reasons(),
        ["AwaitingApproval"]
    );

    let mut fleet = fleet(1, json!({ "approval": "Manual" }));
    fleet.edit_all("b").approve(0).wait(0).run(1);
    assert_eq!(fleet.edit_all("a").wait(0).reasons(), ["Allowed"]);
    assert_eq!(fleet.run(1).reasons(), ["NoChange"]);
    assert!(fleet.is_rolled_out(0));
}

#[test]
fn a_deployment_whose_only_machine_is_being_replaced_is_not_taken_for_new() {
    let mut fleet = fleet(1, json!({ "approval": "Manual" }));
    fleet.sets[0][0]
        .1
        .iter_mut()
        .for_each(|it| it.status = None);
    assert_eq!(fleet.edit_all("b").wait(0).reasons(), ["AwaitingApproval"]);
}

#[test]
fn somebody_elses_pause_outlasts_every_policy() {
    let pause = |fleet: &mut Fleet| fleet.deployments[0].spec.paused = Some(true);
    let mut before = Fleet::new(1, &[json!({})]);
    pause(&mut before);
    let mut during = fleet(1, json!({}));
    pause(during.edit_all("b").wait(0));
    let mut applied = fleet(1, json!({}));
    let entry = json!({ "manager": "flux", "operation": "Apply", "fieldsV1": { "f:spec": { "f:paused": {} } } });
    applied.deployments[0].metadata.managed_fields = Some(vec![parse(entry)]);
    managed_fields::shrink(&mut applied.deployments[0].metadata, None);
    for mut fleet in [before, during, applied] {
        assert_eq!(
            fleet.edit_all("b").wait(0).reasons(),
            ["PausedBySomebodyElse"]
        );
        fleet.set_policies(&[]);
        let released = &fleet.wait(0).deployments[0];
        assert_eq!(
            (
                released.spec.paused,
                released.annotations().len(),
                released.conditions().len()
            ),
            (Some(true), 0, 0)
        );
    }
}

#[test]
fn an_invalid_policy_keeps_holding_and_names_its_field() {
    for (broken, field) in [
        (json!({ "soak": "400d" }), "spec.soak"),
        (json!({ "maxMachineAge": "400d" }), "spec.maxMachineAge"),
        (json!({ "maxConcurrent": 0 }), "spec.maxConcurrent"),
        (
            json!({ "windows": [{ "start": "1:00", "duration": "1h", "timeZone": "Local" }] }),
            "spec.windows[0].timeZone",
        ),
        (
            json!({ "selector": { "matchExpressions": [{ "key": "a", "operator": "Is" }] } }),
            "spec.selector",
        ),
        (
            json!({ "namespaceSelector": { "matchLabels": { "a": "b" } } }),
            "namespace cannot be read",
        ),
    ] {
        let mut fleet = fleet(1, json!({}));
        fleet.set_policies(&[broken, json!({})]);
        assert_eq!(fleet.edit_all("b").wait(5).reasons(), ["InvalidPolicy"]);
        assert!(fleet.message(0).contains(field), "{}", fleet.message(0));
    }
}

#[test]
fn an_old_machine_starts_a_rollout_that_passes_the_same_gates() {
    let mut fleet = fleet(2, json!({ "maxMachineAge": "30d", "approval": "Manual" }));
    let later = "2027-01-01T00:00:00Z";
    fleet.deployments[1].spec.rollout.after = Some(parse(json!(later)));
    assert_eq!(
        fleet.plan(0).changes_at,
        "2026-01-30T23:00:00Z".parse().ok()
    );
    assert_eq!(
        fleet.wait(30 * 86_400).reasons(),
        ["AwaitingApproval", "NoChange"]
    );
    assert!(
        fleet
            .message(1)
            .ends_with("but spec.rollout.after names a later time")
    );
    assert_eq!(fleet.approve(0).wait(1).run(12).reasons(), ["NoChange"; 2]);
    assert_eq!(fleet.outdated(0), 0);
}

#[test]
fn an_age_below_an_hour_renews_nothing_and_leaves_the_other_gates_in_force() {
    for (age, after_a_day) in [
        ("0s", "NoChange"),
        ("59m59s", "NoChange"),
        ("1h", "AwaitingApproval"),
    ] {
        let mut fleet = fleet(1, json!({ "maxMachineAge": age, "approval": "Manual" }));
        assert_eq!(fleet.wait(86_400).reasons(), [after_a_day], "{age}");
        assert_eq!(fleet.edit_all("b").wait(5).reasons(), ["AwaitingApproval"]);
    }
}

#[test]
fn a_held_deployment_is_resized_but_not_in_a_paused_cluster() {
    let mut fleet = fleet(1, json!({ "approval": "Manual" }));
    fleet.edit_all("b").wait(0).deployments[0]
        .spec
        .group
        .replicas = Some(5);
    assert_eq!(fleet.plan(0).sets[0].wanted().spec.replicas, Some(5));
    fleet.cluster.spec.paused = Some(true);
    assert!(fleet.plan(0).sets.is_empty());
    assert_eq!(fleet.approve(0).wait(0).reasons(), ["ClusterPaused"]);
}

#[test]
fn a_cleared_pause_is_restored_and_an_unhealed_machine_is_counted() {
    let mut fleet = fleet(1, json!({ "approval": "Manual" }));
    fleet.edit_all("b").deployments[0].spec.paused = None;
    assert_eq!(fleet.plan(0).notice, Some(Notice::PauseRestored));
    fleet.run_manager(0);
    let status = fleet.sets[0][0].1[0].status.as_mut().unwrap();
    Editor::new(&mut status.conditions, None, fleet.now).set(
        ConditionType::HealthCheckSucceeded,
        false,
        Reason::UnhealthyNode,
        "",
    );
    assert_eq!(fleet.wait(0).reasons(), ["AwaitingApproval"]);
    assert_eq!(fleet.statuses[0].unhealed_machines, 1);
}

#[test]
fn the_stored_records_keep_their_format() {
    let mut fleet = fleet(1, json!({}));
    fleet.annotate(0, names::GATE, "open abc-17");
    fleet.annotate(0, names::TURN, r#"{"change":"abc-17","from":"abc","gaveUp":"def","phase":"Stalled","progress":"3 -4 2026-01-01T00:00:00Z","available":1}"#);
    let turn = Turn {
        change: "abc-17".into(),
        from: "abc".into(),
        gave_up: Some("def".into()),
        phase: Phase::Stalled {
            progress: "3 -4 2026-01-01T00:00:00Z".into(),
            available: 1,
        },
    };
    assert_eq!(fleet.deployments[0].turn(), Some(turn));
    assert_eq!(
        fleet.deployments[0].gate(),
        Some(Gate::Open("abc-17".into()))
    );
}

#[test]
fn a_further_change_starts_at_the_canary_although_another_still_soaks() {
    let mut fleet = fleet(2, json!({ "soak": "30m" })).with_deadline(true);
    fleet.edit_all("b").wait(5).run(12).wait(1801).run(12);
    assert!(matches!(
        fleet.deployments[1].turn().unwrap().phase,
        Phase::Soaking { .. }
    ));
    assert_eq!(fleet.edit_all(BAD).wait(5).reasons(), ["Allowed", "Queued"]);
    assert_eq!(
        fleet.run(3).wait(600).run(5).wait(86_400).reasons(),
        ["NoChange", "EarlierRolloutFailed"]
    );
    assert_eq!(fleet.template(0), "b");
}

#[test]
fn a_renewal_that_stalls_is_not_rolled_back_to_an_older_template() {
    let mut fleet = fleet(1, json!({})).with_deadline(true);
    fleet.edit_all("b").wait(5).run(12).wait(5);
    fleet.deployments[0].spec.rollout.after = Some(parse(json!(fleet.now)));
    fleet.wait(1).run(2).wait(600);
    let stall = fleet.deployments[0]
        .condition(ConditionType::Stalled)
        .unwrap();
    assert!(
        stall
            .message
            .ends_with("its Machines had this template before")
    );
    assert_eq!(fleet.template(0), "b");
}

#[test]
fn two_that_fail_can_both_go_back() {
    let mut fleet = fleet(2, json!({}));
    fleet.edit_all("b").wait(5).run(3);
    assert_eq!(fleet.edit_all("a").wait(0).reasons(), ["Allowed"; 2]);
    assert_eq!(fleet.run(12).reasons(), ["NoChange"; 2]);
}

#[test]
fn an_edit_that_slipped_through_can_be_undone_without_approval() {
    let mut fleet = fleet(1, json!({ "approval": "Manual" }));
    fleet.edit_all(BAD).deployments[0].spec.paused = None;
    (0..2).for_each(|_| fleet.run_manager(0));
    assert_eq!(fleet.wait(0).reasons(), ["AwaitingApproval"]);
    assert_eq!(fleet.edit_all("a").wait(0).reasons(), ["Allowed"]);
}

#[test]
fn a_rollout_stops_before_its_rollout_after_passes() {
    let mut fleet = fleet(1, json!({ "approval": "Manual" }));
    fleet.deployments[0].spec.rollout.after = Some(parse(json!("2026-01-01T00:01:00Z")));
    assert_eq!(
        fleet.edit_all("b").approve(0).wait(54).reasons(),
        ["Allowed"]
    );
    assert_eq!(
        fleet.plan(0).changes_at,
        "2026-01-01T00:00:55Z".parse().ok()
    );
    assert_eq!(fleet.wait(1).reasons(), ["Queued"]);
    assert_eq!(fleet.wait(5).reasons(), ["AwaitingApproval"]);
}
