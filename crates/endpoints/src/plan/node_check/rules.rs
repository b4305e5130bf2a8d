//! What follows from each Node's answers, its Lease, and how many others are silent.

use std::{collections::BTreeSet, time::Duration};

use foldhash::HashMap;
use tokio::time::Instant;
use trimtab_common::Text;

use super::timing;

/// A third, and a little more, so that one zone of three may be lost.
const MOST_PERCENT: usize = 35;
/// How long a Node must answer before it comes back. It doubles each time that the Node falls silent again.
const FIRST_WAIT: Duration = Duration::from_secs(5);
const MOST_DOUBLINGS: u32 = 5;
/// A Node that has not fallen silent for this long is no longer taken to flap.
const FLAPS_LAPSE: Duration = Duration::from_mins(10);

/// The last word of a Node's check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    /// No check has finished.
    #[default]
    Unknown,
    /// It has accepted or refused a connection.
    Answers,
    /// The present check has had no answer so far.
    Late,
    Silent,
}

/// What is known of a Node at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Sight<'a> {
    pub name: &'a Text,
    pub reach: Reach,
    /// Its condition `Ready` is not true.
    pub is_faulty: bool,
}

#[derive(Debug, Default)]
pub struct NodeCheck {
    /// The outage guard's share, if it has one.
    guard_percent: Option<usize>,
    /// A Node that has never answered has no record.
    records: HashMap<Text, Record>,
    withdrawn: BTreeSet<Text>,
    /// They are Ready and silent, and their Pods stay.
    spared: BTreeSet<Text>,
    /// Until when no Node is withdrawn, because too many have just been late together.
    paused_until: Option<Instant>,
}

/// For the metrics and the log. The counts leave out the Nodes that are not Ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub answering: usize,
    pub withdrawn: usize,
    /// They have never answered, or are silent and taken to be alive.
    pub unjudged: usize,
    /// So many are silent that the fault is taken to be ours.
    pub is_suspended: bool,
}

#[derive(Debug, Default)]
struct Record {
    standing: Standing,
    flaps: Option<Flaps>,
}

/// How often a Node has lately fallen silent again, and when it last did.
#[derive(Clone, Copy, Debug)]
struct Flaps {
    repeats: u32,
    last: Instant,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Standing {
    #[default]
    Answering,
    /// It fell silent with too many others, and is not judged until it has answered again.
    Excused,
    /// It is silent but has renewed its Lease. It is not even counted until it has answered again.
    Unreachable,
    Withdrawn,
    /// It is still withdrawn, and comes back at that time unless it falls silent again.
    Returning(Instant),
    /// The same for one that has renewed its Lease, whose silence then proves nothing.
    Alive(Instant),
}

impl NodeCheck {
    pub fn new(guard_percent: Option<usize>) -> Self {
        Self {
            guard_percent,
            ..Self::default()
        }
    }

    pub fn withdrawn(&self) -> &BTreeSet<Text> {
        &self.withdrawn
    }

    pub fn spared(&self) -> &BTreeSet<Text> {
        &self.spared
    }

    /// Goes on from what another process has withdrawn, for each Node that we have not heard from ourselves.
    pub fn adopt(&mut self, nodes: BTreeSet<Text>) {
        for node in nodes {
            if !self.records.contains_key(&node) {
                let record = Record {
                    standing: Standing::Withdrawn,
                    flaps: None,
                };
                self.records.insert(node.clone(), record);
                self.withdrawn.insert(node);
            }
        }
    }

    /// For a Node that has a new address, at which it has yet to answer.
    pub fn forget(&mut self, node: &Text) {
        self.records.remove(node);
        self.withdrawn.remove(node);
    }

    pub fn see_renewal(&mut self, node: &Text, now: Instant) {
        if let Some(record) = self.records.get_mut(node)
            && record.standing == Standing::Withdrawn
        {
            let wait = record.wait().saturating_sub(FIRST_WAIT);
            record.standing = Standing::Alive(now + wait);
        }
    }

    /// `nodes` are all that there are.
    pub fn review(&mut self, nodes: &[Sight], now: Instant) -> Summary {
        let mut judged = 0;
        let mut late = 0;
        let mut silent = 0;
        let mut recorded = 0;
        for node in nodes {
            if node.reach == Reach::Answers && !self.records.contains_key(node.name) {
                self.records.insert(node.name.clone(), Record::default());
            }
            if let Some(record) = self.records.get(node.name) {
                recorded += 1;
                // A Node that the cluster has given up on says nothing about our own network.
                if !node.is_faulty
                    && node.reach != Reach::Unknown
                    && record.standing != Standing::Unreachable
                {
                    judged += 1;
                    late += usize::from(node.reach == Reach::Late);
                    silent += usize::from(node.reach == Reach::Silent);
                }
            }
        }
        if recorded < self.records.len() {
            let present: BTreeSet<_> = nodes.iter().map(|it| it.name).collect();
            self.records.retain(|name, _| present.contains(name));
        }
        // What the outage guard would publish again is not withdrawn first.
        let percent = self
            .guard_percent
            .map_or(MOST_PERCENT, |it| it.min(MOST_PERCENT));
        let tolerated = judged * percent / 100;
        if silent > 0 && silent + late > tolerated {
            // If the fault ends now, the silent ones need a period to show that.
            self.paused_until = Some(now + timing::PERIOD + timing::BETWEEN_TRIES * 3);
        }
        let on_silence = match self.paused_until {
            _ if silent > tolerated => Standing::Excused,
            Some(until) if now < until => Standing::Answering,
            _ => Standing::Withdrawn,
        };
        let mut summary = Summary {
            is_suspended: silent > tolerated,
            ..Summary::default()
        };
        self.withdrawn.clear();
        self.spared.clear();
        for node in nodes {
            let record = self.records.get_mut(node.name);
            let count = match record.map(|it| it.advance(node.reach, on_silence, now)) {
                None | Some(Standing::Excused | Standing::Unreachable) => {
                    if node.reach == Reach::Silent && !node.is_faulty {
                        self.spared.insert(node.name.clone());
                    }
                    &mut summary.unjudged
                }
                Some(Standing::Answering) => &mut summary.answering,
                Some(Standing::Withdrawn | Standing::Returning(_) | Standing::Alive(_)) => {
                    self.withdrawn.insert(node.name.clone());
                    &mut summary.withdrawn
                }
            };
            *count += usize::from(!node.is_faulty);
        }
        summary
    }
}

impl Record {
    /// `on_silence` is what becomes of a Node that has answered until now.
    fn advance(&mut self, reach: Reach, on_silence: Standing, now: Instant) -> Standing {
        let next = match (self.standing, reach) {
            (Standing::Answering, Reach::Silent) => on_silence,
            (Standing::Excused | Standing::Unreachable, Reach::Answers) => Standing::Answering,
            (Standing::Withdrawn, Reach::Answers) => Standing::Returning(now + self.wait()),
            (Standing::Returning(_), Reach::Silent) => Standing::Withdrawn,
            (Standing::Returning(at), Reach::Answers) if now >= at => Standing::Answering,
            (Standing::Alive(at), _) if now >= at => Standing::Unreachable,
            (Standing::Alive(at), Reach::Answers) => Standing::Returning(at),
            (same, _) => same,
        };
        if next == Standing::Withdrawn && self.standing != next {
            let recent = self.flaps.filter(|it| now < it.last + FLAPS_LAPSE);
            self.flaps = Some(Flaps {
                repeats: recent.map_or(0, |it| MOST_DOUBLINGS.min(it.repeats + 1)),
                last: now,
            });
        }
        self.standing = next;
        next
    }

    fn wait(&self) -> Duration {
        FIRST_WAIT * (1 << self.flaps.map_or(0, |it| it.repeats))
    }
}
