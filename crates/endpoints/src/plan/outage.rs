//! The Node outage guard: when many Nodes fall silent at once, the fault is more likely between them and the API.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use trimtab_common::Text;

use crate::model::{Cluster, NodeFault};

/// A kubelet mends its Pods' conditions up to 10 s after its Node's. Without this they would drop out just as it is over.
const RECOVERY_SECONDS: i64 = 20;

#[derive(Clone, Copy, Debug)]
pub struct GuardSettings {
    /// It holds while more than this share of the Nodes is silent.
    pub percent: usize,
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Idle,
    Holding,
    /// Too many Nodes are still silent, but have been for longer than the timeout.
    TimedOut,
}

/// All times are Unix seconds.
#[derive(Debug, Default)]
pub struct Guard {
    pub phase: Phase,
    /// When each silent Node fell silent.
    silent: HashMap<Text, i64>,
    /// The silent Nodes that are covered.
    covered: HashSet<Text>,
    /// Until when each Node that was covered, and has come back, stays so.
    recovering: HashMap<Text, i64>,
}

impl Guard {
    /// The guard at `now`. The outage's start comes from the Nodes' conditions, so a restart does not prolong it.
    pub fn next(&self, cluster: &Cluster, settings: GuardSettings, now: i64) -> Self {
        let silent: HashMap<_, _> = cluster
            .faulty_nodes()
            .filter_map(|node| {
                let Some(NodeFault::Unknown(stamp)) = node.fault else {
                    return None;
                };
                let first_seen = self.silent.get(&node.name).copied().unwrap_or(now);
                Some((
                    node.name.clone(),
                    stamp.map_or(first_seen, |stamp| stamp.min(first_seen)),
                ))
            })
            .collect();
        let mut times: Vec<_> = silent.values().copied().collect();
        times.sort_unstable();
        let tolerated = cluster.count_nodes() * settings.percent / 100;
        let timeout = i64::try_from(settings.timeout.as_secs()).unwrap_or(i64::MAX);
        let (phase, covered) = match times.get(tolerated) {
            None => (Phase::Idle, HashSet::default()),
            Some(&began) if now >= began.saturating_add(timeout) => {
                (Phase::TimedOut, HashSet::default())
            }
            Some(&began) => {
                // A Node that was lost long before is no part of this outage, and its Pods do not come back.
                let recent = silent
                    .iter()
                    .filter(|(_, since)| **since >= began.saturating_sub(timeout));
                (
                    Phase::Holding,
                    recent.map(|(node, _)| node.clone()).collect(),
                )
            }
        };
        let returned = self
            .covered
            .iter()
            .map(|node| (node.clone(), now + RECOVERY_SECONDS));
        let mut recovering = self.recovering.clone();
        recovering.extend(returned);
        recovering.retain(|node, until| now < *until && !cluster.is_faulty(node));
        Self {
            phase,
            silent,
            covered,
            recovering,
        }
    }

    /// The Nodes whose Pods stay published.
    pub fn nodes(&self) -> HashSet<Text> {
        self.covered
            .iter()
            .chain(self.recovering.keys())
            .cloned()
            .collect()
    }

    pub fn count_silent(&self) -> usize {
        self.silent.len()
    }
}

#[cfg(test)]
mod tests {
    use trimtab_common::watch::Event;

    use super::*;
    use crate::model::Node;

    const SETTINGS: GuardSettings = GuardSettings {
        percent: 50,
        timeout: Duration::from_secs(100),
    };

    /// Nodes named by their positions, each silent since that time or else ready.
    fn cluster(nodes: &[Option<i64>]) -> Cluster {
        let mut cluster = Cluster::default();
        for (position, since) in nodes.iter().enumerate() {
            cluster.apply_node(Event::Apply(Node {
                name: position.to_string().into(),
                fault: since.map(|it| NodeFault::Unknown(Some(it))),
                ..Node::default()
            }));
        }
        cluster
    }

    fn guarded(guard: &Guard) -> String {
        let mut nodes = Vec::from_iter(guard.nodes());
        nodes.sort();
        nodes.iter().map(|it| &**it).collect()
    }

    #[test]
    fn it_holds_above_the_share_and_until_the_timeout() {
        for (nodes, now, phase, expected) in [
            (&[][..], 1000, Phase::Idle, ""),
            (&[Some(990), Some(990), None, None], 1000, Phase::Idle, ""),
            (
                &[Some(990), Some(980), Some(995), None],
                1000,
                Phase::Holding,
                "012",
            ),
            (
                &[Some(990), Some(980), Some(995), None],
                1094,
                Phase::Holding,
                "012",
            ),
            (
                &[Some(990), Some(980), Some(995), None],
                1095,
                Phase::TimedOut,
                "",
            ),
            (
                &[Some(5), Some(990), Some(995), None],
                1000,
                Phase::Holding,
                "12",
            ),
        ] {
            let guard = Guard::default().next(&cluster(nodes), SETTINGS, now);
            assert_eq!(
                (guard.phase, &*guarded(&guard)),
                (phase, expected),
                "{nodes:?} at {now}"
            );
        }
    }

    #[test]
    fn a_stamp_in_the_future_does_not_prolong_it() {
        let cluster = cluster(&[Some(99_999)]);
        let guard = Guard::default().next(&cluster, SETTINGS, 1000);
        assert_eq!(guard.phase, Phase::Holding);
        assert_eq!(guard.next(&cluster, SETTINGS, 1100).phase, Phase::TimedOut);
    }

    #[test]
    fn nodes_that_return_are_covered_until_their_kubelets_can_have_reported() {
        let outage = Guard::default().next(&cluster(&[Some(990); 3]), SETTINGS, 1000);
        let one_stays_away = cluster(&[None, None, Some(990)]);
        let over = outage.next(&one_stays_away, SETTINGS, 1010);
        assert_eq!((over.phase, &*guarded(&over)), (Phase::Idle, "01"));
        assert_eq!(guarded(&over.next(&one_stays_away, SETTINGS, 1029)), "01");
        assert_eq!(guarded(&over.next(&one_stays_away, SETTINGS, 1030)), "");
    }
}
