//! Which policies guard a subject. Once one has, its absence is no instruction: it is a gate of its own.

use trimtab_cluster_api::{conditions::Reason, problem::Problem};

use super::{
    policy::Policy,
    subject::{Subject, Work},
};
use crate::model::{
    policy::Approval,
    record::{Record, Safety},
};

/// Notes the policies that select the subject in `record`, and those that are missing.
pub(super) fn update(record: &mut Record, subject: &Subject, policies: &[&Policy]) {
    let asks = |policy: &&Policy| policy.stored.spec.approval;
    let inherited = subject.parent.as_ref().map(|it| &*it.rules);
    let mut newcomers: Vec<_> = policies
        .iter()
        .filter(|it| !record.policies.contains_key(it.name()))
        .map(asks)
        .collect();
    if let Some(rules) = inherited {
        // As when a policy's `selector` has become a `clusterSelector`.
        record
            .policies
            .retain(|name, _| !rules.policies.contains_key(name));
        newcomers.extend(rules.policies.values().filter(|_| !record.follows_cluster));
    }
    record.follows_cluster = inherited.is_some();
    let is_acknowledged = subject.approved().is_some_and(|it| it.without_policy);
    // As after a rename. A change that waits was held by the missing policy's windows too, so somebody has to look.
    let is_replaced = |asked: Approval| {
        let has_successor = newcomers
            .iter()
            .any(|it| [asked, Approval::Manual].contains(it));
        (!policies.is_empty() || inherited.is_some()) && is_acknowledged
            || has_successor && subject.work != Work::Rollout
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
    update_safety(record, subject, policies);
}

/// A missing policy's brake and protection stay as they last were.
fn update_safety(record: &mut Record, subject: &Subject, policies: &[&Policy]) {
    record
        .safety
        .retain(|name, _| record.missing.contains(name));
    let own = policies.iter().map(|it| {
        let spec = &it.stored.spec;
        (it.name(), spec.repair, spec.protect)
    });
    // A parent protects its parts by its own mark.
    let inherited = subject.parent.iter().flat_map(|it| &it.rules.safety);
    let inherited = inherited.map(|(name, safety)| (&**name, safety.repair, false));
    for (name, repair, protect) in own.chain(inherited) {
        if repair.is_some() || protect {
            record
                .safety
                .insert(name.into(), Safety { repair, protect });
        }
    }
}

/// Why a change of the subject needs an approval, whatever its other policies say.
pub fn describe_missing(subject: &Subject, record: &Record) -> Option<Problem> {
    if !record.lacks_policy() {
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
