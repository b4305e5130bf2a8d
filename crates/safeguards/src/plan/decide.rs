//! The core: from subjects and policies to hold or allow.
//!
//! 1. `standing` judges each subject by itself: its policies, how its turn goes, and its own `gates`.
//! 2. `queue` puts the standings in order, and says whose turn it is.
//! 3. The two make a verdict, and the record that is to be stored.

use foldhash::HashMap;
use jiff::Timestamp;
use trimtab_common::{Key, conditions::stored_time};

use super::{
    gates::InForce,
    policy::Policy,
    queue::{self, Place},
    standing::Standing,
    subject::{Decision, Subject, Verdict, Work, earliest},
    turn,
    windows::{self, WindowState},
};
use crate::model::record::Allowed;

/// `subjects` must include every subject that is in a queue with one of them. `was_allowed` says whether the last
/// decision allowed a subject's present change.
pub fn decide<'a>(
    subjects: &[&Subject],
    find_policy: impl Fn(&str) -> Option<&'a Policy>,
    was_allowed: impl Fn(&Subject) -> bool,
    now: Timestamp,
) -> Vec<(Key, Decision)> {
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
        Standing::of(subject, &own, now)
    };
    let mut standings: Vec<_> = subjects.iter().copied().map(stand).collect();
    standings.sort_by(|a, b| (a.order(), &a.subject.key).cmp(&(b.order(), &b.subject.key)));
    let places = |name: &str| Some(find(name)?.policy.rules.as_ref().ok()?.places);
    let places = queue::plan(&standings, places, was_allowed, now);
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
        ..
    } = standing;
    match place {
        Place::Free => {}
        Place::Over => record.turn = None,
        Place::Waiting(wait) => {
            hold = Some(wait.problem);
            changes_at = earliest(changes_at, wait.until);
        }
    }
    let change = &subject.change;
    let is_under_way = record.turn.as_ref().is_some_and(turn::is_under_way);
    let verdict = match (hold, subject.work) {
        (Some(problem), _) => Verdict::Hold(problem),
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
    Decision {
        verdict,
        record,
        deadline,
        changes_at,
    }
}

fn describe_allowance(subject: &Subject) -> String {
    let change = &subject.change;
    match subject.approved() {
        Some(approved) if approved.now => {
            format!("change {change} is approved to go now, past the windows and the queue")
        }
        _ if subject.policies.is_empty() => format!("change {change} is approved"),
        _ => format!("every policy allows change {change}"),
    }
}
