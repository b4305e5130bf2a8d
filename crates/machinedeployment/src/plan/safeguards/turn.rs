//! How a deployment's turn goes on: rolling, perhaps stalled, then soaking or withdrawn, then over.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    change::{self, Division, Work},
    view::View,
};
use crate::{
    model::{
        conditions::ConditionType,
        gate::{Phase, Turn},
    },
    plan::deployment::{for_rollout, progress, progress::ProgressRecord, stall},
};

const ROLLING: Phase = Phase::Rolling { progress: None };

pub(super) fn begin(change: &str, sets: &Division) -> Turn {
    Turn {
        change: change.to_owned(),
        from: sets.origin(),
        gave_up: None,
        phase: ROLLING,
    }
}

/// A deployment that is edited in mid-rollout, or sent back, keeps its turn and starts afresh with the new change.
pub(super) fn follow_edit(mut turn: Turn, change: String) -> Turn {
    if turn.change == change {
        return turn;
    }
    let before = change::fingerprint_in(&turn.change);
    if change::fingerprint_in(&change) != turn.from {
        turn.gave_up = None;
    } else if before != turn.from {
        turn.gave_up = Some(before.to_owned());
    }
    if turn.gave_up.is_some() || !matches!(turn.phase, Phase::Soaking { .. }) {
        turn.phase = ROLLING;
    }
    Turn { change, ..turn }
}

/// The turn's phase as of now, or none if it is over; and when time alone moves it on.
pub(super) fn advance(
    view: &View,
    sets: &Division,
    work: Work,
    turn: &Turn,
) -> (Option<Phase>, Option<Timestamp>) {
    match &turn.phase {
        // Its next change queues like any other, or it would go before the canary.
        Phase::Soaking { .. } if work == Work::Rollout => (None, None),
        Phase::Withdrawn if work == Work::Rollout => (Some(ROLLING), None),
        Phase::Withdrawn => (Some(Phase::Withdrawn), None),
        Phase::Soaking { finished } => soak(view, sets, *finished),
        _ if turn.gave_up.is_some() && work == Work::Nothing => (Some(Phase::Withdrawn), None),
        _ if !sets.is_finished() => watch_progress(view, sets, turn),
        _ => soak(view, sets, view.now),
    }
}

fn soak(view: &View, sets: &Division, finished: Timestamp) -> (Option<Phase>, Option<Timestamp>) {
    let soaking = Some(Phase::Soaking { finished });
    if view.policies.iter().any(|it| it.rules.is_err()) {
        return (soaking, None);
    }
    let soak = view
        .rules()
        .map(|(_, rules)| rules.soak)
        .max()
        .unwrap_or_default();
    if soak.is_zero() || view.deployment.spec.group.wanted() == 0 {
        return (None, None);
    }
    if !sets.is_finished() {
        return (soaking, None);
    }
    // The Machines' own times also show a lapse that no process saw. They are stored rounded down.
    let available_since = sets.new_machines().iter().filter_map(|machine| {
        let since = machine
            .condition(ConditionType::Available)?
            .last_transition_time
            .0;
        since.checked_add(Duration::from_secs(1)).ok()
    });
    let ends = available_since
        .fold(finished, Timestamp::max)
        .checked_add(soak)
        .unwrap_or(Timestamp::MAX);
    if ends <= view.now {
        (None, None)
    } else {
        (soaking, Some(ends))
    }
}

fn watch_progress(view: &View, sets: &Division, turn: &Turn) -> (Option<Phase>, Option<Timestamp>) {
    let deployment = view.deployment;
    let Ok(Some(deadline)) = progress::deadline(deployment) else {
        return (Some(ROLLING), None);
    };
    let sizes: Vec<_> = view
        .sets
        .iter()
        .enumerate()
        .map(|(position, family)| for_rollout(family, Some(position) == sets.current))
        .collect();
    let measured = stall::measure(deployment.spec.group.wanted().to_string(), &sizes, view.now);
    let available = sets
        .new_machines()
        .iter()
        .filter(|it| it.is_available())
        .count();
    let stored = match &turn.phase {
        Phase::Stalled {
            progress,
            available: before,
        } => {
            // Scaling alone must not end a stall, and let the next deployment in.
            let has_improved = ProgressRecord::parse(progress)
                .is_none_or(|it| it.rollout == measured.rollout && it.score < measured.score);
            if !has_improved && available <= *before {
                return (Some(turn.phase.clone()), None);
            }
            None
        }
        Phase::Rolling { progress } => progress.as_ref(),
        Phase::Soaking { .. } | Phase::Withdrawn => None,
    };
    let waits_for_a_person =
        deployment.spec.is_on_delete() && stall::blocker(&view.sets, sets.current).is_none();
    if deployment.spec.paused == Some(true) || waits_for_a_person {
        return (Some(ROLLING), None);
    }
    let record = measured.unless_stored_is_as_good(stored);
    let progress = record.to_string();
    match record.time_left(deadline, view.now) {
        Some(left) => (
            Some(Phase::Rolling {
                progress: Some(progress),
            }),
            view.now.checked_add(left).ok(),
        ),
        None => (
            Some(Phase::Stalled {
                progress,
                available,
            }),
            None,
        ),
    }
}
