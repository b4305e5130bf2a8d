//! Upgrades of a fleet under all gates together, with accidents and outages, by seed. The checks share no code with the
//! planners.

use jiff::Timestamp;
use serde_json::{Value, json};
use trimtab_cluster_api::names;

use super::{cluster_fleet::ClusterFleet, manager::Pool, topology::FIRST};

const HOUR: i64 = 3600;
const SEEDS: u64 = 4;
const STEPS: usize = 150;
const ORDERS: [i64; 3] = [1, 0, 1];
/// The window is open in the first so many hours of each day.
const OPEN_HOURS: i64 = 18;

struct Simulation {
    random: fastrand::Rng,
    fleet: ClusterFleet,
    policy: Value,
    places: usize,
    freeze: [Timestamp; 2],
    /// For each Cluster, the versions and templates that it has had or that somebody has approved.
    permitted: Vec<Vec<String>>,
    /// Counts the edits, so that each has a name of its own.
    edits: usize,
    turns: usize,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let places = random.usize(1..3);
        let start = "2026-01-01T00:00:00Z"
            .parse::<Timestamp>()
            .unwrap()
            .as_second();
        let from = start + random.i64(0..20) * HOUR;
        let freeze = [from, from + 5 * HOUR].map(|it| Timestamp::from_second(it).unwrap());
        let policy = json!({
            "approval": "Manual",
            "windows": [{ "start": "00:00", "duration": format!("{OPEN_HOURS}h") }],
            "freezes": [{ "from": freeze[0], "until": freeze[1] }],
            "checks": [{ "name": "up", "query": "up == 0" }],
            "maxConcurrent": places,
            "soak": "10s",
            "progressDeadline": "30d",
            "repair": { "maxConcurrent": 1, "stopAbovePercent": 50 },
        });
        Self {
            random,
            fleet: ClusterFleet::new(&ORDERS, policy.clone()),
            policy,
            places,
            freeze,
            permitted: vec![vec![FIRST.into(), "a".into()]; ORDERS.len()],
            edits: 0,
            turns: 0,
        }
    }

    fn mend(&mut self) {
        self.fleet.is_trimtab_running = true;
        self.fleet.troubled.clear();
        for cluster in &mut self.fleet.clusters {
            cluster.patch(json!({ "metadata": { "labels": { "tier": "w" } } }));
        }
        self.fleet.set_policy(self.policy.clone());
    }

    /// Only with the policy in force: an approval without one stands in for its gates.
    fn approve(&mut self) {
        self.mend();
        self.fleet.settle().approve_all();
        for (cluster, permitted) in self.fleet.clusters.iter().zip(&mut self.permitted) {
            permitted.extend(cluster.class.clone());
            permitted.extend(cluster.annotation(names::TARGET_VERSION).map(String::from));
        }
    }

    fn disturb(&mut self) {
        let fleet = &mut self.fleet;
        let position = self.random.usize(..ORDERS.len());
        self.edits += 1;
        let name = format!("t{}", self.edits);
        let plane = fleet.clusters[0].class[0].clone();
        match self.random.u8(0..60) {
            0 => _ = fleet.target(&format!("v1.33.{}", self.edits)),
            1 => _ = fleet.edit_class([&plane, &name]),
            2 => _ = fleet.edit_class([&name, &name]),
            3 => fleet.policy = None,
            4 => {
                fleet.clusters[position]
                    .patch(json!({ "metadata": { "labels": { "tier": "v" } } }));
            }
            5 | 6 => {
                fleet.is_trimtab_running = false;
                fleet.checking.fill(None);
            }
            7 | 8 => fleet.troubled.push(position),
            9..13 => fleet.now += std::time::Duration::from_secs(self.random.u64(0..6 * 3600)),
            13..17 => {
                let pool = &mut fleet.clusters[position].pools[self.random.usize(..2)];
                if pool.sets[0]
                    .1
                    .first()
                    .is_some_and(trimtab_cluster_api::Machine::is_available)
                {
                    pool.sicken(0, fleet.now);
                }
            }
            17..27 => self.approve(),
            _ => {}
        }
    }

    /// Whether some of its Machines have been replaced, and others not; or its version has been written and not all have it.
    fn is_halfway(&self, position: usize) -> bool {
        let cluster = &self.fleet.clusters[position];
        self.fleet.machines(position).contains(',')
            || cluster.workers().any(|it| it.0 != cluster.version())
    }

    /// What it has, or has been told to get.
    fn footprint(&self, position: usize) -> String {
        format!(
            "{} {}",
            self.fleet.clusters[position].version(),
            self.fleet.machines(position)
        )
    }

    fn is_open(&self) -> bool {
        let now = self.fleet.now;
        now.as_second().rem_euclid(24 * HOUR) < OPEN_HOURS * HOUR
            && !(self.freeze[0]..self.freeze[1]).contains(&now)
    }

    fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.fleet.clusters.iter().flat_map(|it| &it.pools)
    }

    fn step(&mut self, act: impl FnOnce(&mut Self)) {
        let all = 0..ORDERS.len();
        let before: Vec<_> = all.clone().map(|it| self.footprint(it)).collect();
        let had_turn: Vec<_> = self
            .fleet
            .clusters
            .iter()
            .map(|it| it.annotation(names::RECORD).unwrap().contains("\"turn\""))
            .collect();
        let lost = self.pools().map(|it| it.lost).sum::<usize>();
        act(self);
        self.fleet.wait(4);
        let is_open = self.is_open();
        let is_allowed = |it: &&trimtab_cluster_api::Machine| {
            kube::ResourceExt::annotations(*it).contains_key(names::REPAIR_ALLOWED)
        };
        assert!(
            self.pools()
                .flat_map(Pool::machines)
                .filter(is_allowed)
                .count()
                <= 1
        );
        self.fleet.step_manager();

        let has_lost = self.pools().map(|it| it.lost).sum::<usize>() > lost;
        assert!(
            !has_lost || is_open || !self.fleet.is_trimtab_running,
            "a worker went outside the window"
        );
        assert!(all.clone().filter(|it| self.is_halfway(*it)).count() <= self.places);
        for position in all.clone() {
            let cluster = &self.fleet.clusters[position];
            let is_permitted = |it: &str| self.permitted[position].iter().any(|known| known == it);
            assert!(
                cluster
                    .workers()
                    .all(|(version, template)| is_permitted(version) && is_permitted(template))
            );
            // A control plane that has begun runs to its end, on whatever its template is by then.
            assert!(
                cluster
                    .members
                    .iter()
                    .all(|(version, _)| is_permitted(version))
            );
            assert!(
                cluster
                    .workers()
                    .all(|it| it.0 == FIRST || cluster.members.iter().all(|own| own.0 != FIRST))
            );
            if !had_turn[position] && self.footprint(position) != before[position] {
                self.turns += 1;
                assert!(
                    cluster
                        .members
                        .iter()
                        .all(|(_, template)| is_permitted(template))
                );
                assert!(
                    is_open && !self.fleet.troubled.contains(&position),
                    "c{position} has begun past a gate"
                );
                let is_earlier = |it: &usize| ORDERS[*it] < ORDERS[position];
                assert!(
                    !all.clone().filter(is_earlier).any(|it| self.is_halfway(it)),
                    "c{position} has passed the canary"
                );
            }
        }
    }

    /// Whatever has happened, the fleet then heals and takes an upgrade.
    fn finish(&mut self) {
        self.fleet.target("v1.34.0").edit_class(["good", "good"]);
        for round in 0..400 {
            let is_done = |it| self.fleet.machines(it) == "v1.34.0 good | v1.34.0 good";
            if (0..ORDERS.len()).all(is_done) && !self.pools().any(Pool::has_sick_machine) {
                return;
            }
            self.step(|it| {
                it.approve();
                if round % 10 == 0 || !it.is_open() {
                    it.fleet.wait(3600);
                }
            });
        }
        panic!(
            "{:#?}",
            (0..ORDERS.len())
                .map(|it| (self.fleet.machines(it), self.fleet.held(it)))
                .collect::<Vec<_>>()
        );
    }
}

#[test]
fn no_machine_of_a_fleet_is_replaced_out_of_turn_whatever_goes_wrong() {
    let mut turns = 0;
    for seed in (0..SEEDS).map(|it| trimtab_lab::seed() * SEEDS + it) {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        for _ in 0..STEPS {
            simulation.step(Simulation::disturb);
        }
        // More than half of a Cluster may be sick by now, which only a person can overrule.
        simulation.policy["repair"]["stopAbovePercent"] = Value::Null;
        simulation.finish();
        turns += simulation.turns;
    }
    assert!(turns >= 12, "only {turns} turns were taken");
}
