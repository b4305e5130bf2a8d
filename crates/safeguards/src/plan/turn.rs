//! How a subject's turn goes on: rolling, perhaps stalled, then soaking or withdrawn, then over.

use std::time::Duration;

use jiff::Timestamp;
use trimtab_cluster_api::progress::ProgressRecord;

use super::subject::{Progress, Subject, Work};
use crate::model::record::{Phase, Turn};

const ROLLING: Phase = Phase::Rolling { progress: None };

/// What the policies say of a turn's length.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub deadline: Duration,
    /// None while a policy is invalid, since its soak is then unknown.
    pub soak: Option<Duration>,
}

/// A turn's phase as of now, or none if it is over; and when time alone moves it on.
pub(super) struct Advance {
    pub phase: Option<Phase>,
    pub changes_at: Option<Timestamp>,
}

impl From<Option<Phase>> for Advance {
    fn from(phase: Option<Phase>) -> Self {
        Self {
            phase,
            changes_at: None,
        }
    }
}

pub(super) fn begin(subject: &Subject) -> Turn {
    Turn {
        change: subject.change.clone(),
        from: subject.origin.clone(),
        gave_up: None,
        is_restarted: false,
        is_correction: false,
        failed_check: None,
        phase: ROLLING,
    }
}

fn fingerprint_in(change: &str) -> &str {
    change.split('-').next().unwrap_or_default()
}

/// A subject that is edited in mid-rollout, or sent back, keeps its turn and starts afresh with the new change.
pub(super) fn follow_edit(mut turn: Turn, change: &str) -> Turn {
    if turn.change == change {
        return turn;
    }
    let before = fingerprint_in(&turn.change);
    turn.is_correction |= has_failed(&turn);
    turn.failed_check = None;
    turn.is_restarted = turn.gave_up.is_some() && fingerprint_in(change) == before;
    if fingerprint_in(change) != turn.from {
        turn.gave_up = None;
    } else if before != turn.from {
        turn.gave_up = Some(before.to_owned());
    }
    if has_failed(&turn) || !matches!(turn.phase, Phase::Soaking { .. }) {
        turn.phase = ROLLING;
    }
    change.clone_into(&mut turn.change);
    turn
}

/// Whether it holds those that have not begun.
pub(super) fn has_failed(turn: &Turn) -> bool {
    matches!(turn.phase, Phase::Stalled { .. })
        || turn.gave_up.is_some()
        || turn.is_correction
        || turn.failed_check.is_some()
}

/// For a subject of many parts, one of which has gone back to what it had.
pub(super) fn give_up(turn: &mut Turn) {
    turn.gave_up = Some(turn.change.clone());
    turn.phase = ROLLING;
}

pub(super) fn is_under_way(turn: &Turn) -> bool {
    matches!(turn.phase, Phase::Rolling { .. } | Phase::Stalled { .. })
}

pub(super) fn advance(subject: &Subject, turn: &Turn, limits: Limits, now: Timestamp) -> Advance {
    let work = subject.work;
    let unchanged = || Some(turn.phase.clone()).into();
    match (&turn.phase, &subject.progress) {
        // Nobody is rolling it, so its deadline does not run.
        (Phase::Rolling { .. }, _) if subject.pause.is_some() => Some(ROLLING).into(),
        _ if subject.pause.is_some() => unchanged(),
        // Its next change queues like any other, or it would go before the canary.
        (Phase::Soaking { .. }, _) if work == Work::Rollout => None.into(),
        (Phase::Withdrawn, _) if work == Work::Rollout => Some(ROLLING).into(),
        (Phase::Withdrawn, _) | (_, None) => unchanged(),
        (Phase::Soaking { finished }, Some(progress)) => soak(progress, *finished, limits, now),
        _ if turn.gave_up.is_some() && work == Work::Nothing => Some(Phase::Withdrawn).into(),
        (_, Some(finished @ Progress::Finished { .. })) => soak(finished, now, limits, now),
        (
            phase,
            Some(Progress::UnderWay {
                size,
                score,
                available,
                waits_for_a_person,
            }),
        ) => {
            let measured = ProgressRecord {
                rollout: size.to_string(),
                score: *score,
                since: now,
            };
            if is_still_stalled(phase, &measured, *available) {
                unchanged()
            } else if subject.record.allowed.is_none() || *waits_for_a_person {
                Some(ROLLING).into()
            } else {
                watch_deadline(phase, measured, *available, limits.deadline)
            }
        }
    }
}

fn soak(progress: &Progress, finished: Timestamp, limits: Limits, now: Timestamp) -> Advance {
    let soaking = Some(Phase::Soaking { finished });
    let (soak, available_since) = match (limits.soak, progress) {
        (Some(Duration::ZERO), _) => return None.into(),
        (None, _) | (_, Progress::UnderWay { .. }) => return soaking.into(),
        (Some(soak), Progress::Finished { available_since }) => (soak, available_since),
    };
    let Some(available_since) = available_since else {
        return None.into();
    };
    // The Machines' own times also show a lapse that no process saw. They are stored rounded down.
    let ends = available_since
        .checked_add(Duration::from_secs(1))
        .and_then(|since| since.max(finished).checked_add(soak))
        .unwrap_or(Timestamp::MAX);
    if ends <= now {
        return None.into();
    }
    Advance {
        phase: soaking,
        changes_at: Some(ends),
    }
}

/// Scaling alone must not end a stall, and let the next subject in.
fn is_still_stalled(phase: &Phase, measured: &ProgressRecord, available: usize) -> bool {
    let Phase::Stalled {
        progress,
        available: before,
    } = phase
    else {
        return false;
    };
    let has_improved = ProgressRecord::parse(progress)
        .is_none_or(|it| it.rollout == measured.rollout && it.score < measured.score);
    !has_improved && available <= *before
}

fn watch_deadline(
    phase: &Phase,
    measured: ProgressRecord,
    available: usize,
    deadline: Duration,
) -> Advance {
    let now = measured.since;
    let stored = match phase {
        Phase::Rolling { progress } => progress.as_ref(),
        _ => None,
    };
    let best = measured.unless_stored_is_as_good(stored);
    let progress = best.to_string();
    match best.time_left(deadline, now) {
        Some(left) => Advance {
            phase: Some(Phase::Rolling {
                progress: Some(progress),
            }),
            changes_at: now.checked_add(left).ok(),
        },
        None => Some(Phase::Stalled {
            progress,
            available,
        })
        .into(),
    }
}
