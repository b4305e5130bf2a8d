//! How each guarded Cluster and deployment stands, by what is stored on it.

use foldhash::HashMap;
use jiff::Timestamp;
use serde::Serialize;
use trimtab_cluster_api::{
    conditions::{self, Condition, ConditionType, Reason},
    values::Map,
};
use trimtab_common::Text;

use crate::{
    model::record::Record,
    plan::{
        status,
        subject::{self, Overview, SubjectKey},
    },
};

/// One Cluster or deployment.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    /// As the subcommands take it.
    pub subject: String,
    /// The policies that guard it.
    pub policies: Vec<String>,
    /// The Kubernetes version of its oldest Machines.
    pub version: Option<Text>,
    /// The version that it is to have, if that is another.
    pub target: Option<Text>,
    /// Its place in the queue of its first policy, from 1. Those that have their turn come first.
    pub place: Option<usize>,
    /// As in a policy's queue, or else the reason of its condition `RolloutHeld`.
    pub state: String,
    /// What holds or has stopped it.
    pub waits_for: Option<String>,
    /// When its wait or its soak ends, if time decides that.
    pub until: Option<Timestamp>,
    /// None unless it is in the queue: whether it lacks a turn, and then its order.
    #[serde(skip)]
    rank: Option<(bool, Option<i64>)>,
}

impl Row {
    pub(super) fn new(
        key: &SubjectKey,
        annotations: &Map,
        conditions: &[Condition],
        record: &Record,
        overview: &Overview,
    ) -> Self {
        let is_true = |kind| conditions::find(conditions, kind).filter(|it| it.status == "True");
        let held = is_true(ConditionType::RolloutHeld);
        let is_in_queue = held.is_some() || record.turn.is_some();
        let at_rest = conditions::find(conditions, ConditionType::RolloutHeld);
        let failed_check = record.turn.as_ref().and_then(|it| it.failed_check.clone());
        let is_well = |it: &&Condition| {
            [Reason::NoChange, Reason::Allowed]
                .iter()
                .any(|well| *well == *it.reason)
        };
        let trouble = is_true(ConditionType::Stalled).or(at_rest.filter(|it| !is_well(it)));
        Self {
            subject: key.to_string(),
            policies: record.policies.keys().cloned().collect(),
            version: overview.version.clone(),
            target: overview.target.clone(),
            place: None,
            state: if is_in_queue {
                status::state(record, held.map(|it| it.reason.clone()))
            } else {
                at_rest.map_or("Unknown", |it| &it.reason).to_owned()
            },
            waits_for: trouble.map(|it| it.message.clone()).or(failed_check),
            until: record.until,
            rank: is_in_queue.then_some((record.turn.is_none(), subject::order(annotations).ok())),
        }
    }

    /// Sorts them by policy and place, and gives each its place.
    pub fn line_up(rows: &mut [Self]) {
        rows.sort_by_cached_key(|it| {
            (
                it.policies.first().cloned(),
                it.rank.is_none(),
                it.rank,
                it.subject.clone(),
            )
        });
        let mut lengths: HashMap<Option<String>, usize> = HashMap::default();
        for row in rows.iter_mut().filter(|it| it.rank.is_some()) {
            let length = lengths.entry(row.policies.first().cloned()).or_default();
            *length += 1;
            row.place = Some(*length);
        }
    }
}
