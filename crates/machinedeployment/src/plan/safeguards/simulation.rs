//! Fleets and clocks, by seed. The planners run as the controller runs them, with verdicts that lag and writes that
//! land late, against a model of Cluster API's manager. The checks share no code with them.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    change,
    model::{BAD, Fleet},
};
use crate::model::{
    MachineDeployment,
    gate::{Gate, Phase, Turn},
    names,
};

const HOUR: i64 = 3600;

/// What the users have asked for, as they would say it.
struct Promises {
    is_manual: bool,
    /// The hour at which it opens each day, and for how many.
    window: Option<(i64, i64)>,
    places: Option<usize>,
    soak: i64,
}

#[derive(Default)]
struct Record {
    /// The template that was approved.
    approved: Option<String>,
    is_paused_by_user: bool,
    /// It has been let roll, and has not been fully available for the soak since.
    has_turn: bool,
    /// What most of its Machines had when that turn began.
    earlier_template: String,
    available_since: Option<Timestamp>,
}

/// A write that has been planned, and lands unless its deployment changes first.
struct InFlight {
    position: usize,
    old: MachineDeployment,
    new: MachineDeployment,
    planned_at: Timestamp,
}

struct Simulation {
    random: fastrand::Rng,
    fleet: Fleet,
    promises: Promises,
    records: Vec<Record>,
    in_flight: Vec<InFlight>,
    openings: usize,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let window = (random.i64(0..24), random.i64(2..12));
        let most = random.usize(1..4);
        let promises = Promises {
            is_manual: random.bool(),
            window: random.bool().then_some(window),
            places: (most < 3).then_some(most),
            soak: if most < 3 && random.bool() { 1800 } else { 0 },
        };
        let windows: Vec<_> = promises.window.iter().map(|(start, hours)| json!({ "start": format!("{start}:00"), "duration": format!("{hours}h") })).collect();
        let by_time = json!({ "approval": if promises.is_manual { "Manual" } else { "Automatic" }, "windows": windows });
        let by_number =
            json!({ "maxConcurrent": promises.places, "soak": format!("{}s", promises.soak) });
        let policies = if random.bool() {
            vec![by_time, by_number]
        } else {
            vec![trimtab_lab::merged(by_time, by_number)]
        };
        let size = random.usize(2..6);
        let mut fleet = Fleet::new(size, &policies);
        for position in 0..size {
            fleet.annotate(
                position,
                names::ROLLOUT_ORDER,
                &random.i8(-1..2).to_string(),
            );
            fleet.annotate(position, names::PROGRESS_DEADLINE, "20m");
            fleet.annotate(position, names::AUTO_ROLLBACK, &random.bool().to_string());
        }
        fleet.settle();
        Self {
            random,
            fleet,
            promises,
            records: (0..size).map(|_| Record::default()).collect(),
            in_flight: Vec::new(),
            openings: 0,
        }
    }

    fn is_in_window(&self, time: Timestamp) -> bool {
        self.promises.window.is_none_or(|(start, hours)| {
            (time.as_second() - start * HOUR).rem_euclid(24 * HOUR) < hours * HOUR
        })
    }

    /// Whether the manager is free to replace working Machines.
    fn is_rolling(&self, position: usize) -> bool {
        self.fleet.deployments[position].spec.paused != Some(true)
            && self.fleet.outdated(position) > 0
    }

    /// As under the admission policy, and as `rollout undo` does.
    fn edit(&mut self, position: usize, template: &str) {
        if self.fleet.template(position) == template {
            return;
        }
        if self.fleet.deployments[position].spec.paused != Some(true) {
            self.fleet.deployments[position].set_gate(Gate::Closed);
        }
        // A deployment that soaks gives its turn up for a further change.
        let is_soaking = matches!(
            self.fleet.deployments[position].turn(),
            Some(Turn {
                phase: Phase::Soaking { .. },
                ..
            })
        );
        self.records[position].has_turn &= !(is_soaking || self.fleet.is_rolled_out(position));
        self.fleet.edit(position, template);
    }

    fn approve(&mut self, position: usize) {
        let id = change::id(&self.fleet.deployments[position], self.fleet.now);
        self.fleet.annotate(position, names::APPROVED, &id);
        self.records[position].approved = Some(self.fleet.template(position).into());
    }

    fn set_pause(&mut self, position: usize, is_paused: bool) {
        let deployment = &mut self.fleet.deployments[position];
        if is_paused {
            deployment.spec.paused = Some(true);
            deployment.annotate(names::GATE, None);
        } else if self.records[position].is_paused_by_user {
            deployment.set_gate(Gate::Closed);
        }
        self.records[position].is_paused_by_user = is_paused;
    }

    fn plan(&mut self, position: usize) {
        if self.in_flight.iter().all(|it| it.position != position) {
            self.in_flight.push(InFlight {
                position,
                old: self.fleet.deployments[position].clone(),
                new: self.fleet.plan_write(position),
                planned_at: self.fleet.now,
            });
        }
    }

    /// Says whether anything was written.
    fn land(&mut self, which: usize) -> bool {
        let InFlight {
            position,
            old,
            new,
            planned_at,
        } = self.in_flight.remove(which);
        if self.fleet.deployments[position] != old || old == new {
            return false;
        }
        let is_lifted = old.spec.paused == Some(true) && new.spec.paused != Some(true);
        let is_rolled_back = old.spec.group.template != new.spec.group.template;
        self.fleet.deployments[position] = new;
        // An automatic rollback is approved by the annotation that asks for it.
        if is_rolled_back {
            self.records[position].approved = Some(self.fleet.template(position).into());
        }
        assert!(
            !(is_lifted && self.records[position].is_paused_by_user),
            "a user's pause was lifted"
        );
        if is_lifted && self.is_rolling(position) {
            self.check_opening(position, planned_at);
        }
        true
    }

    fn check_opening(&mut self, position: usize, planned_at: Timestamp) {
        self.openings += 1;
        assert!(
            self.is_in_window(planned_at),
            "md{position} was let roll outside the window"
        );
        assert!(
            self.records[position].approved.as_deref() == Some(self.fleet.template(position))
                || !self.promises.is_manual,
            "md{position} was let roll without approval"
        );
        let record = &mut self.records[position];
        if !record.has_turn {
            record.earlier_template = self.fleet.usual_template(position);
        }
        record.has_turn = true;
        let with_turn = self.records.iter().filter(|it| it.has_turn).count();
        assert!(
            self.promises.places.is_none_or(|most| with_turn <= most),
            "{with_turn} deployments roll or soak with md{position}"
        );
    }

    /// Ends the turns of those that are done: soaked, or back on their earlier template.
    fn observe(&mut self) {
        for (position, record) in self.records.iter_mut().enumerate() {
            if !self.fleet.is_rolled_out(position) {
                record.available_since = None;
                continue;
            }
            let since = record.available_since.get_or_insert(self.fleet.now);
            let has_gone_back = self.fleet.template(position) == record.earlier_template;
            let has_soaked = self.fleet.now.duration_since(*since).as_secs() >= self.promises.soak;
            if has_soaked || has_gone_back {
                record.has_turn = false;
            }
        }
    }

    fn settle(&mut self) -> usize {
        let mut writes = 0;
        while !self.in_flight.is_empty() {
            self.land(0);
        }
        for _ in 0..20 {
            let before = writes;
            self.observe();
            self.fleet.plan_queue();
            for position in 0..self.records.len() {
                self.plan(position);
                writes += usize::from(self.land(0));
            }
            if writes == before {
                return writes;
            }
        }
        panic!("the writes do not end");
    }

    fn wait(&mut self, seconds: u64) {
        self.settle();
        // An edit that the safeguards have seen ends an approval, even if it is undone.
        for (position, record) in self.records.iter_mut().enumerate() {
            record
                .approved
                .take_if(|it| it != self.fleet.template(position));
        }
        self.fleet.now += Duration::from_secs(seconds);
        self.settle();
        let rolling = (0..self.records.len())
            .filter(|it| self.is_rolling(*it))
            .count();
        assert!(
            rolling == 0 || self.is_in_window(self.fleet.now),
            "a rollout goes on outside the window"
        );
    }

    fn step(&mut self) {
        let size = self.records.len();
        let position = self.random.usize(..size);
        let template = ["a", "b", "c", BAD][self.random.usize(..4)];
        match self.random.u8(..100) {
            0 => (0..size).for_each(|it| self.edit(it, template)),
            1..3 => self.edit(position, template),
            3..12 => self.approve(position),
            12 => self.set_pause(position, true),
            13..18 => self.set_pause(position, false),
            18 => {
                self.fleet.deployments[position].spec.group.replicas = Some(self.random.i32(1..4));
            }
            19 => {
                // A new leader first waits for its caches to hold every write.
                self.in_flight.clear();
                self.fleet.forget_verdicts();
            }
            20..28 => {
                let seconds = [1, 5, 600, 7200][self.random.usize(..4)];
                self.wait(seconds);
            }
            28..40 => self.fleet.plan_queue(),
            40..55 => self.plan(position),
            55..68 if !self.in_flight.is_empty() => {
                let which = self.random.usize(..self.in_flight.len());
                self.land(which);
            }
            _ => self.fleet.run_manager(position),
        }
        self.observe();
    }

    /// With a good template everywhere, and nobody in the way, every rollout must end.
    fn finish(&mut self) {
        let size = self.records.len();
        for position in 0..size {
            self.edit(position, "last");
            self.set_pause(position, false);
            self.approve(position);
        }
        for _ in 0..400 {
            self.wait(if self.is_in_window(self.fleet.now) {
                600
            } else {
                3600
            });
            for position in 0..size {
                (0..3).for_each(|_| self.fleet.run_manager(position));
            }
            self.settle();
            let is_at_rest = |position| {
                self.fleet.is_rolled_out(position)
                    && self.fleet.deployments[position].turn().is_none()
            };
            if (0..size).all(is_at_rest) {
                assert!(
                    self.fleet
                        .deployments
                        .iter()
                        .all(|it| it.spec.paused == Some(true))
                );
                self.fleet.now += Duration::from_hours(13);
                assert_eq!(self.settle(), 0, "an idle fleet is written to");
                return;
            }
        }
        let states: Vec<Value> = self
            .fleet
            .deployments
            .iter()
            .map(|it| json!([it.metadata.annotations, it.conditions()]))
            .collect();
        panic!("an allowed change does not end: {states:#?}");
    }
}

#[test]
fn no_gate_is_passed_and_every_allowed_change_ends() {
    let mut openings = 0;
    for seed in trimtab_lab::seed()..trimtab_lab::seed() + 60 {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        (0..300).for_each(|_| simulation.step());
        openings += simulation.openings;
        simulation.finish();
    }
    assert!(
        openings > 60,
        "the random steps let only {openings} rollouts go"
    );
}
