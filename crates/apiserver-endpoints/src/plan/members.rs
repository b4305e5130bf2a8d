//! Which addresses are published, and on which port.
//!
//! Instances agree without a leader because the rule is asymmetric: an address is added on one instance's
//! own evidence, and dropped only when no instance has any.

use std::{collections::BTreeMap, net::IpAddr, num::NonZeroUsize};

use super::health::Health;
use crate::model::{address::Addresses, member::Member};

/// One instance's view.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// In the Endpoints or in the slice, so that either mends the other.
    pub published: Addresses,
    /// What may be added.
    pub candidates: Addresses,
    /// Whether a published address must be a candidate too, and not merely answer.
    pub exclusive: bool,
    /// Our own checks.
    pub health: BTreeMap<IpAddr, Health>,
    /// What another instance finds answering, or insists on.
    pub answering_for_peers: Addresses,
    /// Nothing is added to a list of this length.
    pub count: Option<NonZeroUsize>,
    /// What stays when nothing answers.
    pub last_good: Addresses,
}

#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    /// Empty only if nothing is known at all, and then nothing is written.
    pub members: Addresses,
    /// Every check fails, so `members` is the last good list.
    pub all_failing: bool,
    /// More servers answer than `--apiserver-count` allows.
    pub over_count: bool,
    /// Time alone may change this decision.
    pub provisional: bool,
}

pub fn decide(view: &View) -> Decision {
    let health = |ip: &IpAddr| view.health.get(ip).copied().unwrap_or(Health::Unknown);
    let known = || view.published.union(&view.candidates);
    let stays = |ip: &&IpAddr| {
        view.answering_for_peers.contains(ip)
            || (health(ip) != Health::Down && (!view.exclusive || view.candidates.contains(ip)))
    };
    let mut members: Addresses = view.published.iter().filter(stays).copied().collect();
    let works = |ip: &IpAddr| health(ip).answers() || view.answering_for_peers.contains(ip);

    // A recovering server is added at once if no member works.
    let none_works = !members.iter().any(works);
    let fit = |ip: &&IpAddr| health(ip) == Health::Up || (none_works && health(ip).answers());
    let mut left_out = false;
    for ip in view.candidates.iter().filter(fit) {
        if view.count.is_none_or(|count| members.len() < count.get()) {
            members.insert(*ip);
        } else {
            left_out |= !members.contains(ip) && members.iter().all(works);
        }
    }

    let provisional = known().any(|ip| match health(ip) {
        Health::Unknown => !view.exclusive || view.candidates.contains(ip),
        Health::Recovering => true,
        Health::Down => members.contains(ip),
        Health::Up => false,
    });
    if !members.iter().any(works) {
        let all_failing = view
            .candidates
            .iter()
            .chain(&members)
            .all(|ip| health(ip) == Health::Down);
        return Decision {
            members: view.last_good.clone(),
            all_failing,
            over_count: false,
            provisional,
        };
    }
    let over_count = left_out
        || view
            .count
            .is_some_and(|count| members.iter().filter(|ip| works(ip)).count() > count.get());
    Decision {
        members,
        all_failing: false,
        over_count,
        provisional,
    }
}

/// The port that most instances announce, counting first those whose own server answers there. A tie goes
/// to the one that is published, and then to the lowest.
pub fn port<'a>(members: impl Iterator<Item = &'a Member>, published: Option<u16>) -> Option<u16> {
    let mut votes = BTreeMap::<u16, (usize, usize)>::new();
    for member in members {
        let (working, all) = votes.entry(member.server.port()).or_default();
        *working += usize::from(member.answering.contains(&member.server));
        *all += 1;
    }
    let rank = |(port, (working, all)): &(u16, (usize, usize))| {
        (
            *working,
            Some(*port) == published,
            *all,
            std::cmp::Reverse(*port),
        )
    };
    votes.into_iter().max_by_key(rank).map(|(port, _)| port)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Health::*, *};

    fn ips(hosts: impl IntoIterator<Item = u8>) -> Addresses {
        hosts
            .into_iter()
            .map(|host| IpAddr::from([10, 0, 0, host]))
            .collect()
    }

    /// Hosts 1, 2, ... have these healths.
    fn view(published: &[u8], candidates: &[u8], health: &[Health]) -> View {
        let published = ips(published.iter().copied());
        let candidates = ips(candidates.iter().copied());
        let health = ips(1..10).into_iter().zip(health.iter().copied()).collect();
        View {
            last_good: published.clone(),
            published,
            candidates,
            health,
            ..View::default()
        }
    }

    #[test]
    fn who_is_published() {
        let one = NonZeroUsize::new(1);
        for (case, view, members) in [
            (
                "announced and up",
                view(&[1], &[1, 2], &[Up, Up]),
                vec![1, 2],
            ),
            (
                "announced but down",
                view(&[1], &[1, 2], &[Up, Down]),
                vec![1],
            ),
            ("dead", view(&[1, 2], &[1, 2], &[Up, Down]), vec![1]),
            (
                "its instance has stopped",
                view(&[1, 2], &[1], &[Up, Up]),
                vec![1, 2],
            ),
            (
                "not checked yet",
                view(&[1, 2], &[1, 3], &[Up, Unknown, Unknown]),
                vec![1, 2],
            ),
            (
                "only we cannot reach it",
                View {
                    answering_for_peers: ips([2]),
                    ..view(&[1, 2], &[1, 2], &[Up, Down])
                },
                vec![1, 2],
            ),
            (
                "hearsay adds nothing",
                View {
                    answering_for_peers: ips([2]),
                    ..view(&[1], &[1, 2], &[Up, Down])
                },
                vec![1],
            ),
            ("damped", view(&[1], &[1, 2], &[Up, Recovering]), vec![1]),
            (
                "damped, but all there is",
                view(&[1], &[1, 2], &[Down, Recovering]),
                vec![2],
            ),
            (
                "a blip does not drop it later",
                view(&[1, 2], &[1, 2], &[Up, Recovering]),
                vec![1, 2],
            ),
            (
                "nothing answers",
                view(&[1, 2], &[1, 2], &[Down, Down]),
                vec![1, 2],
            ),
            (
                "static drops what no flag names",
                View {
                    exclusive: true,
                    ..view(&[1, 2], &[1], &[Up, Up])
                },
                vec![1],
            ),
            (
                "static waits for its own",
                View {
                    exclusive: true,
                    ..view(&[2], &[1], &[Down, Up])
                },
                vec![2],
            ),
            (
                "the count is reached",
                View {
                    count: one,
                    ..view(&[2], &[1], &[Up, Up])
                },
                vec![2],
            ),
            (
                "the dead make room",
                View {
                    count: one,
                    ..view(&[2], &[1], &[Up, Down])
                },
                vec![1],
            ),
            (
                "over the count holds still",
                View {
                    count: one,
                    ..view(&[1, 2], &[1], &[Up, Up])
                },
                vec![1, 2],
            ),
        ] {
            assert_eq!(decide(&view).members, ips(members), "{case}");
        }
        assert!(decide(&view(&[1], &[1], &[Down])).all_failing);
        assert!(!decide(&view(&[1], &[1], &[Unknown])).all_failing);
    }

    #[test]
    fn instances_with_different_ports_settle_on_one() {
        let member = |port, works: bool| {
            let server = ([10, 0, 0, 1], port).into();
            Member {
                server,
                answering: works.then_some(server).into_iter().collect(),
            }
        };
        for (members, published, expected) in [
            (vec![member(6443, true)], Some(443), 6443),
            (
                vec![member(6443, true), member(7443, true)],
                Some(7443),
                7443,
            ),
            (vec![member(6443, true), member(7443, true)], None, 6443),
            (
                vec![member(7443, true), member(7443, true), member(6443, true)],
                Some(6443),
                7443,
            ),
            (
                vec![member(1, false), member(1, false), member(6443, true)],
                Some(1),
                6443,
            ),
        ] {
            assert_eq!(port(members.iter(), published), Some(expected));
        }
    }

    proptest! {
        #![proptest_config(trimtab_lab::seeded(2000))]

        #[test]
        fn master_count_converges_from_any_list_in_any_order_of_turns(
            start in prop::collection::btree_set(1..8_u8, 0..7),
            alive in prop::collection::btree_set(1..8_u8, 1..6),
            count in 1..6_usize,
            early_turns in prop::collection::vec(1..8_u8, 0..10),
            round in Just((1..8_u8).collect::<Vec<_>>()).prop_shuffle(),
        ) {
            let health: Vec<_> = (1..8).map(|host| if alive.contains(&host) { Up } else { Down }).collect();
            let turn = |list: &Addresses, host: u8| {
                let count = NonZeroUsize::new(count);
                decide(&View { published: list.clone(), last_good: list.clone(), count, ..view(&[], &[host], &health) })
            };
            let (alive, start) = (ips(alive.iter().copied()), ips(start));
            let mut list = start.clone();
            for &host in early_turns.iter().chain(&round) {
                let next = turn(&list, host).members;
                prop_assert!(list.is_empty() || !next.is_empty(), "emptied");
                prop_assert!((&list & &alive).is_subset(&next), "dropped one that answers");
                prop_assert!((&next - &list).is_subset(&alive), "added a dead one");
                list = next;
            }
            prop_assert!(list.is_subset(&alive));
            prop_assert_eq!(list.len(), count.min(alive.len()).max((&start & &alive).len()));
            let again: Vec<_> = round.iter().map(|&host| turn(&list, host)).collect();
            prop_assert!(again.iter().all(|decision| decision.members == list), "still moving");
            prop_assert_eq!(again.iter().any(|decision| decision.over_count), alive.len() > count);
        }
    }
}
