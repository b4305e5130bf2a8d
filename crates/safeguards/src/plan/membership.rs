//! Which policies guard a subject. Once one has, its absence is no instruction: it is a gate of its own.

use trimtab_cluster_api::{conditions::Reason, problem::Problem};

use super::{
    policy::Policy,
    subject::{Subject, Work},
};
use crate::model::{policy::Approval, record::Record};

/// Notes the policies that select the subject in `record`, and those that are missing.
pub(super) fn update(record: &mut Record, subject: &Subject, policies: &[&Policy]) {
    let asks = |policy: &&Policy| policy.stored.spec.approval;
    let newcomers: Vec<_> = policies
        .iter()
        .filter(|it| !record.policies.contains_key(it.name()))
        .map(asks)
        .collect();
    let is_acknowledged = subject.approved().is_some_and(|it| it.without_policy);
    // As after a rename. A change that waits was held by the missing policy's windows too, so somebody has to look.
    let is_replaced = |asked: Approval| {
        let has_successor = newcomers
            .iter()
            .any(|it| [asked, Approval::Manual].contains(it));
        !policies.is_empty() && is_acknowledged || has_successor && subject.work != Work::Rollout
    };
    record.policies.retain(|_, asked| !is_replaced(*asked));
    record
        .policies
        .extend(policies.iter().map(|it| (it.name().to_owned(), asks(it))));
    let names = record.policies.keys();
    record.missing = names
        .filter(|name| policies.iter().all(|it| it.name() != *name))
        .cloned()
        .collect();
}

/// Why a change of the subject needs an approval, whatever its other policies say.
pub fn describe_missing(subject: &Subject, record: &Record) -> Option<Problem> {
    if record.missing.is_empty() && !record.policies.is_empty() {
        return None;
    }
    let key = &subject.key;
    let lost = match &record.missing[..] {
        [] => "Its RolloutPolicy".to_owned(),
        names => format!("RolloutPolicy {}", names.join(" and ")),
    };
    let message = format!(
        "{lost} is gone or no longer selects it, so a change waits for `rollout approve {key}`: \
         restore the policy or the label, or end the guard with `rollout release {key}`"
    );
    Some(Problem::new(Reason::PolicyMissing, message))
}
