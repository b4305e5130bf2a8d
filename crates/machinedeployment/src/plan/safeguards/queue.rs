//! Whose turn it is.

use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use trimtab_common::Key;

use super::{change::Work, standing::Standing, view::earliest};
use crate::{
    model::{conditions::Reason, gate::Phase},
    plan::problem::Problem,
};

/// One edit reaches its deployments one by one. No turn begins this soon after the last of them, so that the first in
/// order is the canary, and not the first that was written.
const GATHERING: Duration = Duration::from_secs(3);
/// Edits that keep coming delay no deployment for longer.
const LONGEST_GATHERING: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// With this change.
    Go(String),
    Wait(Problem),
    /// It has withdrawn, and nobody waits behind it any more.
    EndTurn,
}

#[derive(Default)]
pub struct Verdicts {
    pub by_deployment: HashMap<Key, Verdict>,
    /// When time alone may change them.
    pub changes_at: Option<Timestamp>,
}

/// One policy's deployments, as far as they have been gone through.
#[derive(Default)]
struct Line<'s, 'a> {
    places: Option<usize>,
    with_turn: Vec<&'s Standing<'a>>,
    rolling: usize,
    first_failed: Option<&'s Standing<'a>>,
    first_waiting: Option<&'s Standing<'a>>,
    /// How many have a rollout to make or to finish.
    rollouts: usize,
    last_arrival: Option<Timestamp>,
}

/// What most deployments in a queue are told. It names nobody, or each turn would rewrite the condition of them all.
pub(super) fn queued() -> Problem {
    Problem::new(
        Reason::Queued,
        "it waits for its turn: `kubectl get rolloutpolicies` shows whose it is",
    )
}

/// Sorts `standings` into the order of their turns, and judges each. A turn that `previous` gave counts as taken,
/// since its write may be on its way.
pub fn plan(standings: &mut [Standing], previous: &Verdicts, now: Timestamp) -> Verdicts {
    standings.sort_by(|a, b| (a.order, &a.key).cmp(&(b.order, &b.key)));
    let has_turn = |it: &Standing| {
        it.turn.is_some()
            || it.work == Work::Rollout
                && it.hold.is_none()
                && matches!(previous.by_deployment.get(&it.key), Some(Verdict::Go(change)) if *change == it.change)
    };
    let mut lines: HashMap<&str, Line> = HashMap::default();
    for standing in &*standings {
        for policy in &standing.policies {
            let line = lines.entry(policy.name).or_default();
            line.places = line
                .places
                .or(policy.rules.ok().and_then(|rules| rules.places));
            line.rollouts += usize::from(standing.work == Work::Rollout);
            if has_turn(standing) {
                line.with_turn.push(standing);
            } else if standing.work == Work::Rollout && standing.hold.is_none() {
                line.last_arrival = line.last_arrival.max(standing.held_since.or(Some(now)));
            }
        }
    }

    let mut verdicts = Verdicts::default();
    for standing in &*standings {
        verdicts.changes_at = earliest(verdicts.changes_at, standing.changes_at);
        let has_turn = has_turn(standing);
        let mut own_lines = standing.policies.iter().filter_map(|it| lines.get(it.name));
        let verdict = match standing.work {
            Work::Rollout if standing.hold.is_none() => {
                let objection = own_lines.find_map(|line| {
                    line.objection(standing, has_turn, now, &mut verdicts.changes_at)
                });
                Some(objection.map_or_else(|| Verdict::Go(standing.change.clone()), Verdict::Wait))
            }
            _ if standing.phase() == Some(&Phase::Withdrawn)
                && own_lines.all(|line| line.rollouts == 0) =>
            {
                Some(Verdict::EndTurn)
            }
            _ => None,
        };
        for policy in &standing.policies {
            let line = lines.entry(policy.name).or_default();
            line.pass(standing, has_turn, matches!(verdict, Some(Verdict::Go(_))));
        }
        verdicts
            .by_deployment
            .extend(verdict.map(|it| (standing.key.clone(), it)));
    }
    verdicts
}

impl<'s, 'a> Line<'s, 'a> {
    fn objection(
        &self,
        standing: &Standing,
        has_turn: bool,
        now: Timestamp,
        changes_at: &mut Option<Timestamp>,
    ) -> Option<Problem> {
        // A failure keeps others from trying the change, and not from giving it up.
        if let Some(failed) = self.first_failed.filter(|_| !standing.has_gone_back()) {
            return Some(Problem::new(
                Reason::EarlierRolloutFailed,
                describe_failure(failed),
            ));
        }
        let places = self.places?;
        if has_turn {
            // The limit may have been lowered since.
            return Some(queued()).filter(|_| self.rolling >= places);
        }
        if self.with_turn.len() >= places {
            return Some(match self.first_waiting {
                Some(_) => queued(),
                None => self.wait_for_a_place(),
            });
        }
        // Among equals, one that cannot go is passed. A lower number is not: it is the canary.
        if let Some(first) = self
            .first_waiting
            .filter(|first| first.order < standing.order)
        {
            return Some(Problem::new(
                Reason::Queued,
                format!("{} has a lower rollout-order, and goes first", first.key),
            ));
        }
        let gathered = self.last_arrival?.checked_add(GATHERING).ok()?;
        let latest = standing
            .held_since
            .unwrap_or(now)
            .checked_add(LONGEST_GATHERING)
            .ok()?;
        let begins = Some(gathered.min(latest)).filter(|begins| *begins > now)?;
        *changes_at = earliest(*changes_at, Some(begins));
        Some(queued())
    }

    /// What the next in line is told.
    fn wait_for_a_place(&self) -> Problem {
        let soonest = self
            .with_turn
            .iter()
            .min_by_key(|it| it.soak_ends.unwrap_or(Timestamp::MAX));
        let Some(other) = soonest else {
            return queued();
        };
        let key = &other.key;
        match (other.phase(), other.soak_ends) {
            _ if other.has_failed() => {
                Problem::new(Reason::EarlierRolloutFailed, describe_failure(other))
            }
            (_, Some(ends)) => {
                let ends = trimtab_common::conditions::stored_time(ends).0;
                Problem::new(
                    Reason::Soaking,
                    format!("it is next, once {key} has soaked until {ends}"),
                )
            }
            (Some(Phase::Soaking { .. }), None) => Problem::new(
                Reason::Soaking,
                format!("it is next, once {key} is fully available again and has soaked"),
            ),
            _ => Problem::new(
                Reason::Queued,
                format!("it is next, once {key} has finished its rollout"),
            ),
        }
    }

    /// Notes what `standing` means to those after it.
    fn pass(&mut self, standing: &'s Standing<'a>, has_turn: bool, goes: bool) {
        self.rolling += usize::from(goes);
        if goes && !has_turn {
            self.with_turn.push(standing);
        } else if !has_turn && standing.work == Work::Rollout {
            self.first_waiting.get_or_insert(standing);
        }
        if standing.has_failed() {
            self.first_failed.get_or_insert(standing);
        }
    }
}

pub(super) fn describe_failure(failed: &Standing) -> String {
    let key = &failed.key;
    if failed.is_stalled {
        format!("the rollout of {key} has stalled: correct or undo its change")
    } else {
        format!(
            "{key} has gone back to its earlier template: correct or undo the change everywhere, or let the others go on with `rollout resume {key}`"
        )
    }
}
