//! Edits, accidents and outages, by seed. The checks share no code with the planners.

use serde_json::{Value, json};
use trimtab_cluster_api::names;

use super::{fleet::Fleet, manager::BAD};

const HOUR: i64 = 3600;
const SEEDS: u64 = 12;
const STEPS: usize = 120;

/// What the users have asked for, as they would say it.
struct Promises {
    is_manual: bool,
    /// The hour at which it opens each day, and for how many.
    window: Option<(i64, i64)>,
    places: Option<usize>,
}

struct Simulation {
    random: fastrand::Rng,
    fleet: Fleet,
    policy: Value,
    promises: Promises,
    /// For each deployment, the templates that it has had or that somebody has approved.
    permitted: Vec<Vec<String>>,
    /// Those that somebody has approved while no policy selected them, which no window binds.
    overruled: Vec<bool>,
    replaced: usize,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let window = (random.i64(0..24), random.i64(6..18));
        let places = random.usize(1..4);
        let promises = Promises {
            is_manual: random.u8(0..4) > 0,
            window: random.bool().then_some(window),
            places: (places < 3).then_some(places),
        };
        let describe = |(start, hours)| json!({ "start": format!("{start}:00"), "duration": format!("{hours}h") });
        let policy = json!({
            "approval": if promises.is_manual { "Manual" } else { "Automatic" },
            "windows": Vec::from_iter(promises.window.map(describe)),
            "maxConcurrent": promises.places,
        });
        let size = random.usize(2..4);
        let mut fleet = Fleet::new(size, policy.clone());
        for position in 0..size {
            fleet.annotate(
                position,
                names::ROLLOUT_ORDER,
                &random.i8(-1..2).to_string(),
            );
            fleet.annotate(position, names::AUTO_ROLLBACK, &random.bool().to_string());
        }
        Self {
            random,
            fleet,
            policy,
            promises,
            permitted: vec![vec!["a".into()]; size],
            overruled: vec![false; size],
            replaced: 0,
        }
    }

    fn approve(&mut self, position: usize) {
        let pool = &self.fleet.pools[position];
        self.permitted[position].push(pool.template().into());
        self.fleet.approve(position);
        let approval = self.fleet.pools[position]
            .deployment
            .annotation(names::APPROVED);
        self.overruled[position] |= approval.is_some_and(|it| it.ends_with("without-policy"));
    }

    fn disturb(&mut self) {
        let fleet = &mut self.fleet;
        let position = self.random.usize(..fleet.pools.len());
        let template = ["a", "b", "c", "d", BAD][self.random.usize(..5)];
        match self.random.u8(0..24) {
            0..3 => _ = fleet.edit_all(template),
            3 => _ = fleet.edit(position, template),
            4..10 => self.approve(position),
            10 => _ = fleet.replace(position),
            11 => _ = fleet.label(position, "mistyped"),
            12 => _ = fleet.set_policies(&[]),
            13 => fleet.is_trimtab_running = false,
            14..18 => self.mend(),
            18 => _ = fleet.resume(position),
            19..22 => _ = fleet.wait(self.random.u64(0..6 * 3600)),
            _ if fleet.pools[position].sets[0].1.is_empty() => {}
            _ => _ = fleet.sicken(position, 0),
        }
    }

    fn mend(&mut self) {
        self.fleet.is_trimtab_running = true;
        self.fleet.set_policies(std::slice::from_ref(&self.policy));
        (0..self.fleet.pools.len()).for_each(|it| _ = self.fleet.label(it, "w"));
    }

    fn is_in_window(&self) -> bool {
        self.promises.window.is_none_or(|(start, hours)| {
            (self.fleet.now.as_second() - start * HOUR).rem_euclid(24 * HOUR) < hours * HOUR
        })
    }

    /// One step of the manager, which may or may not see an edit before Trimtab does.
    fn step(&mut self) {
        let is_settled = self.fleet.is_trimtab_running && self.random.bool();
        if is_settled {
            self.fleet.wait(4);
        }
        let before: Vec<_> = self.fleet.pools.iter().map(|it| it.lost).collect();
        self.fleet.run(1);
        let mut replacing = 0;
        for (position, pool) in self.fleet.pools.iter().enumerate() {
            let permitted = &self.permitted[position];
            let is_approved = pool.made.iter().all(|it| permitted.contains(it));
            assert!(
                is_approved || !self.promises.is_manual,
                "made {:?}",
                pool.made
            );
            assert!(pool.machines().count() <= 3, "{}", pool.counts());
            if pool.lost > before[position] {
                self.replaced += 1;
                replacing += usize::from(is_settled && !self.overruled[position]);
            }
        }
        assert!(
            replacing == 0 || self.is_in_window(),
            "a Machine went outside the window"
        );
        assert!(
            self.promises
                .places
                .is_none_or(|places| replacing <= places)
        );
    }

    /// Whatever has happened, the fleet heals while it is held, and then takes a good change.
    fn finish(&mut self) {
        self.mend();
        for position in 0..self.fleet.pools.len() {
            self.fleet.annotate(position, names::AUTO_ROLLBACK, "false");
        }
        self.fleet.set_policies(&[]).edit_all("good").run(8);
        for pool in &self.fleet.pools {
            assert!(!pool.has_sick_machine(), "{}", pool.counts());
            assert!(pool.machines().count() >= 2, "{}", pool.counts());
        }
        self.mend();
        for _ in 0..30 {
            if self.fleet.counts().iter().all(|it| it == "good 2/2") {
                return;
            }
            for position in 0..self.fleet.pools.len() {
                self.fleet.approve(position).resume(position);
            }
            self.fleet.wait(3 * 3600).run(8);
        }
        panic!("{:?} {:?}", self.fleet.counts(), self.fleet.reasons());
    }
}

#[test]
fn no_machine_is_replaced_out_of_turn_whatever_goes_wrong() {
    let mut replaced = 0;
    for seed in (0..SEEDS).map(|it| trimtab_lab::seed() * SEEDS + it) {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        for _ in 0..STEPS {
            simulation.disturb();
            simulation.step();
        }
        simulation.finish();
        replaced += simulation.replaced;
    }
    assert!(replaced > 25, "only {replaced} Machines were replaced");
}
