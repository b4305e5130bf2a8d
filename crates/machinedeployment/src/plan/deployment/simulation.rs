//! Whole rollouts through the pure planners, against a model of the API server and of machines.

use std::fmt::Write;

use fastrand::Rng;

use super::{
    rollout,
    rollout::{ActiveMachine, Mode, SizedFor},
};
use crate::plan::{
    bounds::Bounds,
    set::replicas::{Member, Reserved},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Life {
    Deleting,
    Booting,
    Available,
}

/// In deletion order, with their names.
type Machines = Vec<(Life, u32)>;

#[derive(Clone, Default)]
struct Set {
    /// Stands for the resourceVersion.
    version: u32,
    wanted: usize,
    sized_for: Option<SizedFor>,
    reserved: Reserved<u32>,
    machines: Machines,
    /// Its machines never boot.
    broken: bool,
}

struct World {
    rng: Rng,
    mode: Mode,
    bounds: Bounds,
    sets: Vec<Set>,
    current: usize,
    /// The controller's view of each set's machines, which trails the truth but shows its own writes.
    seen: Vec<Machines>,
    names: u32,
    /// A scale-down excuses places that were taken before it, until they are given up.
    ceiling: usize,
    /// The chance that the controller dies between two writes.
    crashes: f64,
}

fn sized_for(bounds: Bounds) -> SizedFor {
    SizedFor {
        replicas: bounds.replicas,
        most: bounds.most(),
    }
}

fn members(machines: &[(Life, u32)]) -> Vec<Member<u32>> {
    machines
        .iter()
        .map(|&(life, name)| Member {
            name,
            deleting: life == Life::Deleting,
        })
        .collect()
}

impl World {
    fn new(number: u64, bounds: Bounds) -> Self {
        let machines: Vec<_> = (0..)
            .take(bounds.replicas)
            .map(|name| (Life::Available, name))
            .collect();
        let old = Set {
            wanted: bounds.replicas,
            sized_for: Some(sized_for(bounds)),
            machines,
            ..Set::default()
        };
        let seen = vec![old.machines.clone(), Vec::new()];
        let truth = vec![old, Set::default()];
        Self {
            rng: Rng::with_seed(number),
            mode: Mode::Rolling,
            bounds,
            sets: truth,
            current: 1,
            seen,
            names: 100,
            ceiling: bounds.most(),
            crashes: 0.0,
        }
    }

    fn view(&self) -> Vec<rollout::Set> {
        let view = |(position, (set, seen)): (usize, (&Set, &Machines))| {
            let reserved = set.reserved.outstanding(&members(seen));
            let active_machines = seen.iter().filter(|(life, name)| {
                *life != Life::Deleting && !reserved.deleting.contains(name)
            });
            let active_machines = active_machines.map(|(life, _)| ActiveMachine {
                available: *life == Life::Available,
                marked: false,
            });
            let active_machines = reserved
                .creating
                .iter()
                .map(|_| ActiveMachine::default())
                .chain(active_machines)
                .collect();
            let existing = seen.len() + reserved.creating.len();
            rollout::Set {
                is_current: position == self.current,
                wanted: set.wanted,
                existing,
                active_machines,
                sized_for: set.sized_for,
            }
        };
        self.sets
            .iter()
            .zip(&self.seen)
            .enumerate()
            .map(view)
            .collect()
    }

    /// Returns the reasons of what it did.
    fn reconcile_deployment(&mut self) -> Vec<&'static str> {
        let view = self.view();
        let mut reasons = Vec::new();
        let promised = |sets: &[Set]| {
            view.iter()
                .zip(sets)
                .map(|(view, set)| view.available_at(set.wanted))
                .sum::<usize>()
        };
        for resize in rollout::plan(self.mode, self.bounds, &view) {
            let before = promised(&self.sets);
            let set = &mut self.sets[resize.set];
            set.wanted = resize.wanted;
            set.version += 1;
            set.sized_for = Some(sized_for(self.bounds));
            if self.mode == Mode::Rolling && resize.set != self.current {
                let cut = view[self.current].available_at(view[self.current].wanted)
                    - view[self.current]
                        .available_at(self.bounds.replicas.min(view[self.current].wanted));
                assert!(
                    promised(&self.sets)
                        >= before
                            .min(self.bounds.least_available() + cut)
                            .saturating_sub(cut),
                    "gave up too many"
                );
            }
            reasons.push(resize.reason);
            if self.rng.f64() < self.crashes {
                return reasons;
            }
        }
        self.sets
            .iter_mut()
            .for_each(|set| set.sized_for = Some(sized_for(self.bounds)));
        reasons
    }

    /// `stale` is the set as a process saw it that has since been overtaken.
    fn reconcile_set(&mut self, position: usize, stale: Option<Set>) {
        let may_create = self.mode != Mode::OnDelete || position == self.current;
        let set = &mut self.sets[position];
        let seen = &mut self.seen[position];
        let names = &mut self.names;
        let known = stale.unwrap_or_else(|| Set {
            machines: seen.clone(),
            ..set.clone()
        });
        let next = known
            .reserved
            .next(known.wanted, &members(&known.machines), || {
                *names += 1;
                may_create.then_some(*names)
            });
        if next != known.reserved {
            if known.version != set.version {
                return;
            }
            set.reserved = next.clone();
            set.version += 1;
        }
        for (name, create) in next
            .creating
            .iter()
            .map(|name| (name, true))
            .chain(next.deleting.iter().map(|name| (name, false)))
        {
            if self.rng.f64() < self.crashes {
                break;
            }
            match set.machines.iter_mut().find(|machine| machine.1 == *name) {
                None if create => set.machines.push((Life::Booting, *name)),
                Some(machine) if !create => machine.0 = Life::Deleting,
                _ => {}
            }
            set.machines.sort_unstable();
            seen.clone_from(&set.machines);
        }
    }

    fn advance_machines(&mut self, chance: f64, failures: f64) {
        for set in &mut self.sets {
            set.machines.retain_mut(|(life, _)| match *life {
                Life::Deleting => self.rng.f64() >= chance,
                Life::Booting if !set.broken && self.rng.f64() < chance => {
                    std::mem::replace(life, Life::Available) == Life::Booting
                }
                Life::Available if self.rng.f64() < failures => {
                    std::mem::replace(life, Life::Booting) == Life::Available
                }
                _ => true,
            });
            set.machines.sort_unstable();
        }
    }

    fn refresh(&mut self) {
        self.seen
            .iter_mut()
            .zip(&self.sets)
            .for_each(|(seen, set)| seen.clone_from(&set.machines));
    }

    fn count(&self, life: Option<Life>) -> usize {
        self.sets
            .iter()
            .flat_map(|set| &set.machines)
            .filter(|machine| life.is_none_or(|life| machine.0 == life))
            .count()
    }

    fn check_surge(&mut self) {
        assert!(
            self.count(None) <= self.ceiling.max(self.bounds.most()),
            "too many Machines"
        );
        let reserved = |set: &Set| {
            set.reserved
                .outstanding(&members(&set.machines))
                .creating
                .len()
        };
        let occupied = self
            .sets
            .iter()
            .map(|set| set.wanted.max(set.machines.len() + reserved(set)))
            .sum();
        self.ceiling = self.ceiling.min(occupied).max(self.bounds.most());
    }

    fn is_done(&self) -> bool {
        let replicas = self.bounds.replicas;
        self.count(None) == replicas
            && self.count(Some(Life::Available)) == replicas
            && self.sets[self.current].machines.len() == replicas
    }

    /// One round in which everything takes its turn. Returns what the deployment did.
    fn round(&mut self) -> Vec<&'static str> {
        self.refresh();
        let reasons = self.reconcile_deployment();
        (0..self.sets.len()).for_each(|set| self.reconcile_set(set, None));
        self.check_surge();
        reasons
    }
}

fn random_bounds(rng: &mut Rng) -> Bounds {
    let replicas = rng.usize(..7);
    let surge = rng.usize(..3);
    Bounds {
        replicas,
        surge,
        unavailable: rng.usize(usize::from(surge == 0)..3).min(replicas),
    }
}

fn random_rollout(seed: u64) {
    let bounds = random_bounds(&mut Rng::with_seed(!seed));
    let mut world = World {
        crashes: 0.15,
        ..World::new(seed, bounds)
    };
    // With no failure and no rescaling, the floor must hold for the machines as they really are.
    let is_calm = world.rng.bool();
    let mut deposed = None;
    for _ in 0..30 {
        let set = world.rng.usize(..world.sets.len());
        match world.rng.u8(..20) {
            0..=3 => drop(world.reconcile_deployment()),
            4..=9 => world.reconcile_set(set, None),
            10..=12 => world.advance_machines(0.6, if is_calm { 0.0 } else { 0.1 }),
            13..=15 => world.refresh(),
            // A new leader waits for its caches. The old one may yet send a conditional write.
            16 => {
                world.refresh();
                match deposed.take() {
                    None => {
                        deposed = Some((set, world.sets[set].clone()))
                            .filter(|(_, it)| it.reserved == Reserved::default());
                    }
                    Some((set, stale)) if stale.version != world.sets[set].version => {
                        world.reconcile_set(set, Some(stale));
                    }
                    Some(_) => {}
                }
            }
            17 if world.sets.len() < 4 && world.rng.bool() => {
                world.current = world.sets.len();
                world.sets.push(Set {
                    broken: world.rng.u8(..3) == 0,
                    ..Set::default()
                });
                world.seen.push(Vec::new());
            }
            17 => world.current = set,
            18 if !is_calm => world.bounds = random_bounds(&mut world.rng),
            19 if !is_calm => {
                world.mode = *world
                    .rng
                    .choice(&[Mode::Rolling, Mode::OnDelete, Mode::Held])
                    .unwrap();
            }
            _ => {}
        }
        world.check_surge();
        assert!(
            !is_calm || world.count(Some(Life::Available)) >= bounds.least_available(),
            "too few available"
        );
    }
    world.mode = Mode::Rolling;
    world.crashes = 0.0;
    world.sets[world.current].broken = false;
    for _ in 0..60 {
        world.round();
        if world.is_done() {
            return;
        }
        world.advance_machines(1.0, 0.0);
    }
    panic!("the rollout never ended");
}

#[test]
fn a_hundred_thousand_rollouts_keep_their_bounds_and_end() {
    let first = trimtab_lab::seed() * 100_000;
    for seed in first..first + 100_000 {
        assert!(
            std::panic::catch_unwind(|| random_rollout(seed)).is_ok(),
            "rollout {seed}"
        );
    }
}

/// A rollout in which every machine takes one round to boot or to go, a line for each round.
fn golden_log(
    replicas: usize,
    surge: usize,
    unavailable: usize,
    intervene: impl Fn(usize, &mut World),
) -> String {
    let mut world = World::new(
        0,
        Bounds {
            replicas,
            surge,
            unavailable,
        },
    );
    let mut golden_log = String::new();
    for round in 0..14 {
        intervene(round, &mut world);
        let reasons = world.round();
        let letter = |machine: &(Life, u32)| ['d', 'b', 'A'][machine.0 as usize];
        let sets: Vec<_> = world
            .sets
            .iter()
            .map(|set| {
                format!(
                    "{}:{:7}",
                    set.wanted,
                    set.machines.iter().map(letter).collect::<String>()
                )
            })
            .collect();
        let total = world.count(None);
        let most = world.bounds.most();
        let available = world.count(Some(Life::Available));
        let least = world.bounds.least_available();
        writeln!(
            golden_log,
            "{} total {total}<={most} available {available}>={least} | {}",
            sets.join(" "),
            reasons.join("; ")
        )
        .unwrap();
        if world.is_done() {
            break;
        }
        world.advance_machines(1.0, 0.0);
    }
    format!(
        "wanted:machines per set; A available, b booting, d deleting\n{}",
        golden_log.replace(" | \n", "\n")
    )
}

#[test]
fn with_surge_a_machine_goes_once_its_successor_is_available() {
    insta::assert_snapshot!("surge", golden_log(3, 1, 0, |_, _| {}));
}

#[test]
fn without_surge_a_machine_goes_before_its_successor_comes() {
    insta::assert_snapshot!("no_surge", golden_log(3, 0, 1, |_, _| {}));
}

#[test]
fn scaling_up_in_mid_rollout_keeps_the_bounds() {
    insta::assert_snapshot!(
        "scaled_midway",
        golden_log(4, 1, 1, |round, world| world.bounds.replicas +=
            2 * usize::from(round == 2))
    );
}

#[test]
fn a_broken_template_stalls_until_it_is_undone() {
    insta::assert_snapshot!(
        "broken_and_undone",
        golden_log(3, 1, 1, |round, world| (
            world.sets[1].broken,
            world.current
        ) = (true, usize::from(round < 4)))
    );
}
