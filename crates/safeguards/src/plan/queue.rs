//! Whose turn it is.

use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use trimtab_cluster_api::{conditions::Reason, problem::Problem};

use super::{
    policy::Pace,
    standing::Standing,
    subject::{Stage, Subject, SubjectKey, Wait, Work},
};
use crate::model::record::{Phase, Record, Turn};

/// One edit reaches its subjects one by one. No turn begins this soon after the last of them, so that the first in
/// order is the canary, and not the first that was written.
const GATHERING: Duration = Duration::from_secs(3);
/// Edits that keep coming delay no subject for longer.
const LONGEST_GATHERING: Duration = Duration::from_mins(1);

/// What the other subjects mean to one.
pub(super) enum Place {
    /// It has its turn, or needs none.
    Free,
    Waiting(Wait),
    /// It would have its turn, but its checks have yet to pass.
    Checking(Problem),
    /// It has withdrawn, and nobody waits behind it any more.
    Over,
}

/// One policy's subjects.
#[derive(Default)]
struct Line<'s, 'a> {
    pace: Pace,
    with_turn: Vec<&'s Standing<'a>>,
    first_failed: Option<&'s Standing<'a>>,
    /// How many have a rollout to make or to finish.
    rollouts: usize,
    last_arrival: Option<Timestamp>,
    /// Of those that have been gone through, how many roll.
    rolling: usize,
    /// Of those, the first that waits for its turn.
    first_waiting: Option<&'s Standing<'a>>,
    /// Of those, the one whose checks have yet to pass.
    checking: Option<&'s Standing<'a>>,
}

/// What most subjects in a queue are told. It names nobody, or each turn would rewrite the condition of them all.
fn queued() -> Problem {
    Problem::new(
        Reason::Queued,
        "it waits for its turn: `kubectl get rolloutpolicies` shows whose it is",
    )
}

/// The place of each of `standings`, which are in the order of their turns. `pace_of` gives that of the policy of that name,
/// and none if there is no such policy.
pub(super) fn plan<'s>(
    standings: &'s [Standing],
    pace_of: impl Fn(&str) -> Option<Pace>,
    was_allowed: impl Fn(&Subject) -> bool,
    now: Timestamp,
) -> Vec<Place> {
    // The write that records an allowed turn may still be on its way.
    let has_turn = |it: &Standing| {
        it.record.turn.is_some() || it.is_ready_to_roll() && was_allowed(it.subject)
    };
    let mut lines: HashMap<&'s str, Line> = HashMap::default();
    for standing in standings {
        for name in standing.subject.queues() {
            let Some(found) = pace_of(name) else {
                continue;
            };
            let line = lines.entry(name).or_default();
            line.pace = found;
            line.count(standing, has_turn(standing), now);
        }
    }
    let judge = |standing: &'s Standing| {
        let has_turn = has_turn(standing);
        let subject = standing.subject;
        let mut own_lines = subject.queues().filter_map(|name| lines.get(name));
        let place = if standing.is_ready_to_roll() && !subject.approved().is_some_and(|it| it.now) {
            own_lines
                .find_map(|line| line.objection(standing, has_turn, now))
                .map_or_else(|| check(standing, has_turn), Place::Waiting)
        } else if standing.phase() == Some(&Phase::Withdrawn)
            && own_lines.all(|line| line.rollouts == 0)
        {
            Place::Over
        } else {
            Place::Free
        };
        let goes = standing.is_ready_to_roll() && matches!(place, Place::Free);
        for name in subject.queues() {
            if let Some(line) = lines.get_mut(name) {
                line.pass(standing, has_turn, goes);
                if matches!(place, Place::Checking(_)) {
                    line.checking = Some(standing);
                }
            }
        }
        place
    };
    standings.iter().map(judge).collect()
}

/// The last gate, so that only the next in line is ever checked.
fn check(standing: &Standing, has_turn: bool) -> Place {
    match standing.subject.checked_at(Stage::BeforeTurn) {
        _ if has_turn || !standing.has_checks => Place::Free,
        Some(Ok(())) => Place::Free,
        Some(Err(why)) => Place::Checking(Problem::new(Reason::CheckFailed, why)),
        None => Place::Checking(queued()),
    }
}

impl<'s, 'a> Line<'s, 'a> {
    /// Notes what `standing` means to all the others.
    fn count(&mut self, standing: &'s Standing<'a>, has_turn: bool, now: Timestamp) {
        self.rollouts += usize::from(standing.subject.work == Work::Rollout);
        if standing.has_failed() {
            self.first_failed.get_or_insert(standing);
        }
        if has_turn {
            self.with_turn.push(standing);
        } else if standing.is_ready_to_roll() {
            let arrival = standing.subject.held_since.unwrap_or(now);
            self.last_arrival = self.last_arrival.max(Some(arrival));
        }
    }

    /// Notes what `standing` means to those after it.
    fn pass(&mut self, standing: &'s Standing<'a>, has_turn: bool, goes: bool) {
        self.rolling += usize::from(goes);
        if goes && !has_turn {
            self.with_turn.push(standing);
        } else if standing.is_waiting(has_turn) {
            self.first_waiting.get_or_insert(standing);
        }
    }

    fn objection(&self, standing: &Standing, has_turn: bool, now: Timestamp) -> Option<Wait> {
        if has_turn {
            // The limit may have been lowered since. It never blocks the way out of a failure.
            let is_full = self
                .pace
                .places
                .is_some_and(|places| self.rolling >= places);
            return if is_full && !standing.has_failed() {
                Some(queued().into())
            } else {
                None
            };
        }
        if let Some(failed) = self.first_failed {
            let message = describe_failure(&failed.subject.key, &failed.record);
            return Some(Problem::new(Reason::EarlierRolloutFailed, message).into());
        }
        if let Some(Standing { subject, .. }) = self.checking {
            let problem = match subject.checked_at(Stage::BeforeTurn) {
                Some(_) => Problem::new(
                    Reason::CheckFailed,
                    format!("a check of {}, which is next, does not pass", subject.key),
                ),
                None => queued(),
            };
            return Some(problem.into());
        }
        if let Some(first) = self.first_waiting.filter(|it| it.subject.order.is_err()) {
            let message = format!(
                "{} may be the canary, and its rollout-order is invalid: correct that",
                first.subject.key
            );
            return Some(Problem::new(Reason::Queued, message).into());
        }
        let Pace { places, has_stages } = self.pace;
        if places.is_none() && !has_stages {
            return None;
        }
        let is_full = places.is_some_and(|places| self.with_turn.len() >= places);
        if is_full
            || has_stages
                && self
                    .with_turn
                    .iter()
                    .any(|it| it.order() < standing.order())
        {
            return Some(match self.first_waiting {
                Some(_) => queued().into(),
                None => self.wait_for_a_place(),
            });
        }
        // Among equals, one that cannot go is passed. A lower number is not: it is the canary.
        if let Some(first) = self
            .first_waiting
            .filter(|first| first.order() < standing.order())
        {
            let Subject {
                key,
                work,
                unknown_work,
                ..
            } = first.subject;
            let message = match unknown_work.filter(|_| *work != Work::Rollout) {
                Some(why) => format!("{key} has a lower rollout-order, and goes first: {why}"),
                None => format!("{key} has a lower rollout-order, and goes first"),
            };
            return Some(Problem::new(Reason::Queued, message).into());
        }
        let gathered = self.last_arrival?.checked_add(GATHERING).ok()?;
        let arrival = standing.subject.held_since.unwrap_or(now);
        let latest = arrival.checked_add(LONGEST_GATHERING).ok()?;
        let begins = Some(gathered.min(latest)).filter(|begins| *begins > now)?;
        Some(Wait {
            problem: queued(),
            until: Some(begins),
        })
    }

    /// What the next in line is told.
    fn wait_for_a_place(&self) -> Wait {
        let soonest = self
            .with_turn
            .iter()
            .min_by_key(|it| it.soak_ends.unwrap_or(Timestamp::MAX));
        let Some(other) = soonest else {
            return queued().into();
        };
        let key = &other.subject.key;
        let problem = match (other.phase(), other.soak_ends) {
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
        };
        Wait {
            problem,
            until: other.soak_ends,
        }
    }
}

pub(super) fn describe_failure(key: &SubjectKey, record: &Record) -> String {
    match &record.turn {
        Some(Turn {
            failed_check: Some(why),
            ..
        }) => {
            format!("{key} is in its soak, and {why}")
        }
        Some(turn) if matches!(turn.phase, Phase::Stalled { .. }) => {
            format!("the rollout of {key} has stalled: correct or undo its change")
        }
        Some(turn) if turn.gave_up.is_some() => format!(
            "{key} has gone back to its earlier template: correct or undo the change everywhere, or let the others go on with `rollout resume {key}`"
        ),
        _ => format!("the rollout of {key} has failed, and its correction has yet to finish"),
    }
}
