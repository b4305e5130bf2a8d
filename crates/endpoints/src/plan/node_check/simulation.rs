//! The rules against Nodes that are asked as the controller asks them, each in its own time.

use std::time::Duration;

use proptest::prelude::*;
use tokio::time::Instant;
use trimtab_common::Text;

use super::{timing::*, *};

const STEP: Duration = Duration::from_millis(25);

struct Node {
    name: Text,
    is_reachable: bool,
    is_faulty: bool,
    reach: Reach,
    began: Instant,
    /// The tries of the present check. None between checks.
    tries: Option<u32>,
}

struct Fleet {
    check: NodeCheck,
    nodes: Vec<Node>,
    now: Instant,
    next_review: Instant,
    rng: fastrand::Rng,
    /// The share of packets that are lost, each way.
    loss: f64,
    summary: Summary,
    ever_withdrawn: Vec<usize>,
}

impl Fleet {
    fn new(size: usize, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let now = Instant::now();
        let nodes = (0..size).map(|number| Node {
            name: number.to_string().into(),
            is_reachable: true,
            is_faulty: false,
            reach: Reach::Unknown,
            began: now + STEP * rng.u32(..44),
            tries: None,
        });
        Self {
            check: NodeCheck::new(None),
            nodes: nodes.collect(),
            now: now + PERIOD,
            next_review: now,
            rng,
            loss: 0.0,
            summary: Summary::default(),
            ever_withdrawn: Vec::new(),
        }
    }

    fn settled(size: usize, seed: u64) -> Self {
        let mut fleet = Self::new(size, seed);
        fleet.run(2.0);
        fleet
    }

    fn connect(
        &mut self,
        numbers: impl IntoIterator<Item = usize>,
        is_reachable: bool,
    ) -> &mut Self {
        for number in numbers {
            self.nodes[number].is_reachable = is_reachable;
        }
        self
    }

    fn renew(&mut self, number: usize) -> &mut Self {
        self.check.see_renewal(&self.nodes[number].name, self.now);
        self
    }

    /// Returns the Nodes that are withdrawn at the end.
    fn run(&mut self, seconds: f64) -> Vec<usize> {
        let end = self.now + Duration::from_secs_f64(seconds);
        while self.now < end {
            self.now += STEP;
            for node in &mut self.nodes {
                let mut arrives = || self.rng.f64() >= self.loss;
                node.ask(self.now, || arrives() && arrives());
            }
            if self.now >= self.next_review {
                self.next_review = self.now + REVIEW_PERIOD;
                let sights = self.nodes.iter().map(|it| Sight {
                    name: &it.name,
                    reach: it.reach,
                    is_faulty: it.is_faulty,
                });
                self.summary = self.check.review(&sights.collect::<Vec<_>>(), self.now);
                self.ever_withdrawn.extend(self.withdrawn());
            }
        }
        self.withdrawn()
    }

    fn withdrawn(&self) -> Vec<usize> {
        let names = self.check.withdrawn().iter();
        let mut numbers: Vec<_> = names.map(|it| it.parse().unwrap()).collect();
        numbers.sort_unstable();
        numbers
    }
}

impl Node {
    fn ask(&mut self, now: Instant, gets_through: impl FnOnce() -> bool) {
        if self.tries.is_none() && now >= self.began + PERIOD {
            self.began = now;
            self.tries = Some(0);
        }
        let Some(tries) = self
            .tries
            .filter(|&it| now >= self.began + BETWEEN_TRIES * it)
        else {
            return;
        };
        self.tries = None;
        if tries == TRIES {
            self.reach = Reach::Silent;
        } else if self.is_reachable && gets_through() {
            self.reach = Reach::Answers;
        } else if self.reach != Reach::Silent {
            self.tries = Some(tries + 1);
            if tries == TRIES_UNTIL_LATE {
                self.reach = Reach::Late;
            }
        }
    }
}

const NONE: [usize; 0] = [];

proptest! {
    #![proptest_config(trimtab_lab::seeded(48))]

    #[test]
    fn up_to_a_third_are_withdrawn_in_time_and_more_are_never(size in 3..40_usize, share in 0.0..1.0, seed: u64) {
        let dead = (1..size).take_while(|&it| (it as f64) < size as f64 * share).count() + 1;
        let mut fleet = Fleet::settled(size, seed);
        let withdrawn = fleet.connect(0..dead, false).run(2.7);
        if dead * 3 <= size {
            prop_assert_eq!(withdrawn, (0..dead).collect::<Vec<_>>());
        } else if dead * 100 > size * 35 {
            fleet.run(5.0);
            prop_assert!(fleet.summary.is_suspended);
            // The Node controller gives up on some, and the others return one by one.
            fleet.nodes[..dead / 2].iter_mut().for_each(|it| it.is_faulty = true);
            for number in dead / 2..dead {
                fleet.connect([number], true).run(0.3);
            }
            fleet.run(5.0);
            prop_assert_eq!(fleet.ever_withdrawn, NONE);
            prop_assert!(!fleet.summary.is_suspended);
        }
    }

    #[test]
    fn a_fault_of_our_own_network_of_any_length_withdraws_nothing(size in 3..40_usize, seconds in 0.1..4.0, seed: u64) {
        let mut fleet = Fleet::settled(size, seed);
        fleet.connect(0..size, false).run(seconds);
        fleet.connect(0..size, true).run(5.0);
        prop_assert_eq!(fleet.summary.answering, size);
        prop_assert_eq!(fleet.ever_withdrawn, NONE);
    }
}

#[test]
fn lost_packets_withdraw_nothing() {
    let mut fleet = Fleet::settled(50, trimtab_lab::seed());
    fleet.loss = 0.05;
    fleet.run(600.0);
    assert_eq!(fleet.ever_withdrawn, NONE);
    assert_eq!(fleet.connect([7], false).run(5.0), [7]);
}

#[test]
fn a_node_that_has_never_answered_is_not_judged() {
    let mut fleet = Fleet::new(9, 1);
    assert_eq!(fleet.connect(0..5, false).run(20.0), NONE);
    assert_eq!(
        (fleet.summary.unjudged, fleet.summary.is_suspended),
        (5, false)
    );
    assert_eq!(fleet.connect([8], false).run(3.0), [8]);
}

#[test]
fn a_renewal_brings_a_node_back_until_it_has_answered_again() {
    let mut fleet = Fleet::settled(5, 1);
    assert_eq!(fleet.renew(0).connect([0], false).run(60.0), [0]);
    assert_eq!(fleet.renew(0).run(0.2), NONE);
    assert_eq!(fleet.run(60.0), NONE);
    fleet.connect([0], true).run(2.0);
    assert_eq!(fleet.connect([0], false).run(3.0), [0]);
}

#[test]
fn a_node_that_is_known_to_be_alive_does_not_hide_the_death_of_another() {
    let mut fleet = Fleet::settled(5, 1);
    fleet.connect([0], false).run(3.0);
    assert_eq!(fleet.renew(0).run(5.0), NONE);
    assert_eq!(fleet.connect([1], false).run(3.0), [1]);
}

#[test]
fn a_flapping_node_comes_back_ever_more_slowly_until_it_has_been_calm() {
    let mut fleet = Fleet::settled(5, 1);
    for wait in [5.0, 10.0, 20.0, 40.0, 80.0, 160.0, 160.0] {
        fleet.connect([0], false).run(3.0);
        assert_eq!(fleet.connect([0], true).run(wait), [0]);
        assert_eq!(fleet.run(1.5), NONE);
    }
    fleet.run(600.0);
    fleet.connect([0], false).run(3.0);
    assert_eq!(fleet.connect([0], true).run(6.5), NONE);
}

#[test]
fn what_was_withdrawn_stays_so_through_a_restart_and_a_suspension() {
    let mut fleet = Fleet::new(6, 1);
    fleet.check.adopt(["0", "1", "99"].map(Text::from).into());
    assert_eq!(fleet.connect([0], false).run(0.1), [0, 1]);
    assert_eq!(fleet.run(8.0), [0]);
    assert_eq!(fleet.connect(1..4, false).run(8.0), [0]);
    assert!(fleet.summary.is_suspended);
}

#[test]
fn nothing_is_withdrawn_that_the_outage_guard_would_keep() {
    let mut fleet = Fleet::new(20, 1);
    fleet.check = NodeCheck::new(Some(10));
    fleet.run(2.0);
    assert_eq!(fleet.connect(0..3, false).run(10.0), NONE);
}
