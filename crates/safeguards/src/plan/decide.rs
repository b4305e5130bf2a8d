//! The core: from subjects and policies to hold or allow.
//!
//! 1. `standing` judges each subject by itself: its policies, how its turn goes, and its own `gates`.
//! 2. `queue` puts the standings in order, and says whose turn it is.
//! 3. The two make a verdict, and the record that is to be stored.

use foldhash::HashMap;
use jiff::Timestamp;
use trimtab_cluster_api::conditions::Reason;
use trimtab_common::conditions::stored_time;

use super::{
    gates::InForce,
    policy::Policy,
    queue::{self, Place},
    standing::{self, Standing},
    subject::{Decision, Stage, Subject, SubjectKey, Verdict, Work, earliest},
    turn,
    windows::{self, WindowState},
};
use crate::model::record::{Allowed, Phase, Record};

/// `subjects` must include every subject that is in a queue with one of them. `was_allowed` says whether the last
/// decision allowed a subject's present change.
pub fn decide<'a>(
    subjects: &[&Subject],
    find_policy: impl Fn(&str) -> Option<&'a Policy>,
    was_allowed: impl Fn(&Subject) -> bool,
    now: Timestamp,
) -> Vec<(SubjectKey, Decision)> {
    let mut policies: HashMap<&str, Option<InForce>> = HashMap::default();
    for name in subjects.iter().flat_map(|it| it.queues()) {
        policies
            .entry(name)
            .or_insert_with(|| find_policy(name).map(|policy| in_force(policy, now)));
    }
    let find = |name: &str| policies.get(name).copied().flatten();
    let stand = |subject| {
        let Subject { policies, .. }: &Subject = subject;
        let own: Vec<_> = policies.iter().filter_map(|name| find(name)).collect();
        let in_queues: Vec<_> = subject
            .queues()
            .filter_map(|name| Some(find(name)?.policy))
            .collect();
        Standing::of(subject, &own, &in_queues, now)
    };
    let mut standings: Vec<_> = subjects.iter().copied().map(stand).collect();
    standings.sort_by(|a, b| (a.order(), &a.subject.key).cmp(&(b.order(), &b.subject.key)));
    let pace = |name: &str| Some(find(name)?.policy.rules.as_ref().ok()?.pace);
    let places = queue::plan(&standings, pace, was_allowed, now);
    standings
        .into_iter()
        .zip(places)
        .map(|(standing, place)| (standing.subject.key.clone(), conclude(standing, place, now)))
        .collect()
}

fn in_force(policy: &Policy, now: Timestamp) -> InForce<'_> {
    let window = match &policy.rules {
        Ok(rules) => windows::state(&rules.windows, now),
        Err(_) => WindowState::Always,
    };
    InForce { policy, window }
}

fn conclude(standing: Standing, place: Place, now: Timestamp) -> Decision {
    let Standing {
        subject,
        mut record,
        mut hold,
        mut changes_at,
        deadline,
        has_checks,
        soak_ends,
    } = standing;
    // Also while the end of a soak has yet to be stored, or its answer would be forgotten too soon.
    let is_soaking = |it: &Record| matches!(standing::phase(it), Some(Phase::Soaking { .. }));
    let is_in_soak = is_soaking(&record) || is_soaking(&subject.record);
    let mut wants_checks = (has_checks && is_in_soak).then_some(Stage::Soak);
    match place {
        Place::Free => {}
        Place::Over => record.turn = None,
        Place::Waiting(wait) => {
            changes_at = earliest(changes_at, wait.until);
            hold = Some(wait);
        }
        Place::Checking(problem) => {
            wants_checks = Some(Stage::BeforeTurn);
            hold = Some(problem.into());
        }
    }
    let until = match &hold {
        // That is a matter of seconds, and not worth a write.
        Some(wait) if wait.problem.reason == Reason::Queued => None,
        Some(wait) => wait.until,
        None => soak_ends,
    };
    record.until = until.map(|it| stored_time(it).0);
    let change = &subject.change;
    let is_under_way = record.turn.as_ref().is_some_and(turn::is_under_way);
    let verdict = match (hold, subject.work) {
        (Some(wait), _) => Verdict::Hold(wait.problem),
        (None, Work::Rollout) => {
            record.turn.get_or_insert_with(|| turn::begin(subject));
            Verdict::Allow(describe_allowance(subject))
        }
        // The last new Machine may yet fail.
        (None, Work::Nothing) if is_under_way => Verdict::Allow(describe_allowance(subject)),
        (None, Work::Nothing) => Verdict::Idle,
        (None, Work::Harmless(why)) => Verdict::Allow(why.into()),
    };
    record.allowed = match record.allowed.take() {
        _ if !verdict.allows() => None,
        Some(allowed) if allowed.change == *change => Some(allowed),
        _ => Some(Allowed {
            change: change.clone(),
            since: stored_time(now).0,
        }),
    };
    // An approval that outlived its change would let a return to that change through.
    record.approved = subject
        .approved()
        .filter(|_| verdict != Verdict::Idle)
        .cloned();
    // One that stood in for a missing policy must not do so again when the next goes.
    let lacks_policy = record.lacks_policy() || subject.record.lacks_policy();
    if let Some(approved) = &mut record.approved {
        approved.without_policy &= lacks_policy;
    }
    Decision {
        verdict,
        record,
        deadline,
        wants_checks,
        changes_at,
    }
}

fn describe_allowance(subject: &Subject) -> String {
    let change = &subject.change;
    match subject.approved() {
        Some(approved) if approved.now => {
            format!("change {change} is approved to go now, past the windows and the queue")
        }
        _ if subject.policies.is_empty() && subject.parent.is_some() => {
            format!("it is its Cluster's turn, which covers change {change}")
        }
        _ if subject.policies.is_empty() => format!("change {change} is approved"),
        _ => format!("every policy allows change {change}"),
    }
}
