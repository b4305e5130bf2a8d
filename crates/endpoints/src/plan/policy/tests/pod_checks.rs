//! `pods.check`, against Pods that are each asked in their own time.

use std::{collections::BTreeMap, time::Duration};

use proptest::prelude::*;
use serde_json::{Value, json};
use tokio::time::Instant;
use trimtab_common::probe::Failure;

use super::model::*;
use crate::{model::Manager, plan::policy::checks::Subject};

const STEP: Duration = Duration::from_millis(50);
const SECOND: Duration = Duration::from_secs(1);
const PODS: [&str; 3] = ["a1", "a2", "a3"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Primary,
    Replica,
    Dead,
}

struct Member {
    role: Role,
    began: Instant,
    /// Its present check will time out.
    is_lost: bool,
}

struct Database {
    model: Model,
    members: BTreeMap<&'static str, Member>,
    /// No check gets through.
    is_blocked: bool,
}

fn spec(failure_threshold: u8) -> Value {
    let check = json!({ "httpGet": { "port": 8008 }, "periodSeconds": 1, "failureThreshold": failure_threshold });
    json!({ "backends": [pods("a", json!({ "maxActive": 1, "check": check }))] })
}

impl Database {
    /// The first Pod is the primary, and takes the traffic.
    fn start(failure_threshold: u8, phases: [u32; 3]) -> Self {
        Self::with_spec(spec(failure_threshold), phases)
    }

    fn with_spec(spec: Value, phases: [u32; 3]) -> Self {
        let mut model = Model::new(spec);
        assert_eq!(model.set(&PODS, true).settle(), NOTHING);
        let member = |(name, phase)| {
            let member = Member {
                role: if name == "a1" {
                    Role::Primary
                } else {
                    Role::Replica
                },
                began: model.now.instant + STEP * phase,
                is_lost: false,
            };
            (name, member)
        };
        let members = PODS.into_iter().zip(phases).map(member).collect();
        let mut database = Self {
            model,
            members,
            is_blocked: false,
        };
        assert_eq!(database.run(70), ["a1"]);
        database.model.revisions.clear();
        database
    }

    fn make(&mut self, pod: &str, role: Role) -> &mut Self {
        self.members.get_mut(pod).unwrap().role = role;
        self
    }

    fn run(&mut self, steps: u32) -> Vec<String> {
        for _ in 0..steps {
            self.model.now.instant += STEP;
            PODS.into_iter().for_each(|pod| self.ask(pod));
            self.model.settle();
        }
        self.model.ready()
    }

    fn ask(&mut self, pod: &str) {
        let now = self.model.now.instant;
        let member = self.members.get_mut(pod).unwrap();
        let is_own =
            |it: &Subject| matches!(it, Subject::Pod(it) if it.name.as_deref() == Some(pod));
        let is_hurried = self.model.observed().any(|it| {
            it.timers
                .awaited_checks
                .iter()
                .any(|key| is_own(&key.subject))
        });
        let is_due = now >= member.began + SECOND;
        if member.is_lost && is_due {
            let silence = Err(Failure::Silence("no answer".into()));
            self.model
                .finish_check(&ip_of(pod), &silence, member.began)
                .settle();
            member.is_lost = false;
        } else if !member.is_lost && (is_due || is_hurried) {
            member.began = now;
            member.is_lost = self.is_blocked || member.role == Role::Dead;
            if !member.is_lost {
                self.model
                    .probe(&ip_of(pod), member.role == Role::Primary)
                    .settle();
            }
        }
    }

    fn rivals(&self) -> Vec<String> {
        let pods = self.model.status().backends.remove(0).pods.into_iter();
        pods.filter(|it| it.rival).map(|it| it.name).collect()
    }
}

fn phases() -> impl Strategy<Value = [u32; 3]> {
    prop::array::uniform3(0..20_u32)
}

proptest! {
    #![proptest_config(trimtab_lab::seeded(24))]

    #[test]
    fn a_switch_is_one_write_and_tells_of_no_rival(threshold in 1..4_u8, phases in phases(), wait in 0..20_u32) {
        let mut db = Database::start(threshold, phases);
        db.run(wait);
        db.make("a1", Role::Replica).make("a3", Role::Primary);
        for _ in 0..20 * u32::from(threshold) + 2 {
            db.run(1);
            prop_assert_eq!(db.rivals(), NOTHING);
        }
        prop_assert_eq!(db.model.revisions, [["a3"]]);
    }

    #[test]
    fn a_network_fault_and_its_end_move_nothing(
        threshold in 1..3_u8,
        phases in phases(),
        lasts in 1..120_u32,
        restarts: bool,
        successes in 1..3_u8,
    ) {
        let mut spec = spec(threshold);
        spec["backends"][0]["pods"]["check"]["successThreshold"] = json!(successes);
        let mut db = Database::with_spec(spec, phases);
        db.is_blocked = true;
        if restarts {
            db.model.restart().settle();
        }
        db.run(lasts);
        if lasts > 90 {
            prop_assert_eq!(db.model.reason, "Unverified");
            prop_assert!(db.model.message.contains("every Pod is silent"));
        }
        db.is_blocked = false;
        db.run(70);
        prop_assert_eq!((db.model.reason, db.model.revisions.len()), ("Serving", 0));
    }

    #[test]
    fn a_network_that_returns_for_a_moment_moves_nothing(phases in phases(), after in 80..100_u32, lasts in 1..30_u32) {
        let mut db = Database::start(1, phases);
        for (is_blocked, steps) in [(true, after), (false, lasts), (true, 100)] {
            db.is_blocked = is_blocked;
            db.run(steps);
        }
        prop_assert_eq!(db.model.revisions.len(), 0);
    }

    #[test]
    fn a_dead_primary_is_withdrawn_and_is_only_a_rival_when_it_returns(phases in phases()) {
        let mut db = Database::start(1, phases);
        prop_assert_eq!(db.make("a1", Role::Dead).run(43), NOTHING);
        prop_assert_eq!(db.make("a2", Role::Primary).run(21), ["a2"]);
        db.model.revisions.clear();
        db.make("a1", Role::Primary).run(45);
        let status = db.model.status();
        prop_assert_eq!(db.rivals(), ["a1"]);
        prop_assert_eq!(status.active_pod.as_deref(), Some("a2"));

        db.model.restart().settle();
        for _ in 0..45 {
            db.run(1);
            prop_assert_eq!(&db.model.status(), &status);
        }
        prop_assert!(db.model.revisions.is_empty());
    }
}

#[test]
fn pods_that_all_say_no_are_all_withdrawn() {
    let mut db = Database::start(1, [0, 7, 14]);
    assert_eq!(db.make("a1", Role::Replica).run(25), NOTHING);
    assert!(
        db.model
            .message
            .contains("no ready Pod passes its check; Pod a1: refused"),
        "{}",
        db.model.message
    );
}

#[test]
fn a_pod_must_be_ready_too_and_a_new_one_of_its_name_is_asked_again() {
    let mut db = Database::start(1, [0, 0, 0]);
    assert_eq!(db.model.set(&["a1"], false).settle(), NOTHING);
    assert_eq!(db.model.set(&["a1"], true).settle(), ["a1"]);
    db.model.set_pod("a1", true, |pod, _| {
        pod.target = crate::model::Target::pod(&pod.key, "another");
    });
    assert_eq!(db.model.settle(), NOTHING);
    assert_eq!(db.run(21), ["a1"]);
}

#[test]
fn a_terminating_primary_goes_on_serving_through_a_restart() {
    let mut db = Database::start(1, [0, 0, 0]);
    let serving = |model: &Model| {
        let slices = model.cluster.slices(&key(), Manager::Trimtab);
        let endpoints = slices.iter().flat_map(|it| &it.endpoints);
        endpoints
            .filter(|it| it.conditions.serving == Some(true))
            .count()
    };
    db.model
        .set_pod("a1", true, |pod, _| pod.terminating = true);
    db.run(25);
    assert_eq!(serving(&db.model), 1);
    db.model.restart().settle();
    assert_eq!(serving(&db.model), 1);
}

#[test]
fn a_mistyped_label_is_named() {
    let mut model = Model::new(spec(1));
    model.settle();
    assert!(
        model.message.contains("no Pod matches the selector"),
        "{}",
        model.message
    );
}

#[test]
fn an_edit_that_adds_a_check_waits_for_the_pod_that_has_the_traffic() {
    let mut model = Model::new(json!({ "backends": [pods("a", json!({ "maxActive": 1 }))] }));
    assert_eq!(model.set(&PODS, true).settle(), ["a1"]);
    model.apply(spec(1)).settle();
    assert_eq!(model.probe(&ip_of("a2"), true).settle(), ["a1"]);
    assert_eq!(model.reason, "Waiting");
    assert_eq!(model.probe(&ip_of("a1"), true).settle(), ["a1"]);
    assert_eq!(model.reason, "Serving");
}

#[test]
fn a_misspelt_port_is_named_and_changes_nothing() {
    let check = json!({ "tcpSocket": { "port": "patrony" } });
    let mut model = Model::new(json!({ "backends": [pods("a", json!({ "check": check }))] }));
    assert_eq!(model.adopt().set(&PODS, true).settle(), PODS);
    assert!(
        model.message.contains("no TCP port named patrony"),
        "{}",
        model.message
    );
    assert_eq!(model.checks, []);
}
