//! Each subject's decision, kept up to date at a cost that does not grow with the fleet.
//!
//! An event that leaves its subject as it was costs nothing here. One that changes it has only those decided again that
//! share a queue with it.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use crate::plan::{
    decide::decide,
    policy::Policy,
    status::Member,
    subject::{Decision, Subject, SubjectKey},
};

#[derive(Default)]
pub(super) struct Decisions {
    subjects: HashMap<SubjectKey, Subject>,
    latest: HashMap<SubjectKey, Decision>,
    /// By the name of a policy.
    members: HashMap<String, Members>,
    /// Subjects that have to be decided again.
    outdated: HashSet<SubjectKey>,
    /// Policies whose queues have.
    outdated_queues: HashSet<String>,
    /// Policies whose statuses may have changed.
    touched: HashSet<String>,
    timers: BTreeSet<(Timestamp, SubjectKey)>,
}

#[derive(Default)]
struct Members {
    all: HashSet<SubjectKey>,
    in_queue: HashSet<SubjectKey>,
}

/// Whom an update concerns.
#[derive(Default)]
pub(super) struct Changed {
    pub subjects: Vec<SubjectKey>,
    pub policies: HashSet<String>,
}

impl Decisions {
    pub fn get(&self, key: &SubjectKey) -> Option<Member<'_>> {
        Some(Member {
            subject: self.subjects.get(key)?,
            decision: self.latest.get(key)?,
        })
    }

    pub fn has(&self, key: &SubjectKey) -> bool {
        self.subjects.contains_key(key)
    }

    pub fn all(&self) -> impl Iterator<Item = Member<'_>> {
        self.subjects.keys().filter_map(|key| self.get(key))
    }

    pub fn members(&self, policy: &str) -> Vec<Member<'_>> {
        let keys = self.members.get(policy).into_iter().flat_map(|it| &it.all);
        keys.filter_map(|key| self.get(key)).collect()
    }

    /// Takes in a subject as it is now; none if it is not guarded any more.
    pub fn observe(&mut self, key: &SubjectKey, subject: Option<Subject>) {
        if self.subjects.get(key) == subject.as_ref() {
            return;
        }
        if let Some(old) = self.subjects.remove(key) {
            self.leave(&old);
        }
        match subject {
            Some(new) => {
                self.join(&new);
                self.subjects.insert(key.clone(), new);
                self.outdated.insert(key.clone());
            }
            None => self.set_decision(key, None),
        }
    }

    /// Has every subject of that policy decided again.
    pub fn on_rules_changed(&mut self, policy: &str) {
        let keys = self.members.get(policy).into_iter().flat_map(|it| &it.all);
        self.outdated.extend(keys.cloned());
    }

    fn join(&mut self, subject: &Subject) {
        for name in subject.queues() {
            let members = self.members.entry(name.to_owned()).or_default();
            members.all.insert(subject.key.clone());
            if subject.is_in_queue() {
                members.in_queue.insert(subject.key.clone());
            }
            self.touched.insert(name.to_owned());
        }
    }

    fn leave(&mut self, subject: &Subject) {
        for name in subject.queues() {
            let Some(members) = self.members.get_mut(name) else {
                continue;
            };
            members.all.remove(&subject.key);
            if members.in_queue.remove(&subject.key) {
                self.outdated_queues.insert(name.to_owned());
            }
            if members.all.is_empty() {
                self.members.remove(name);
            }
            self.touched.insert(name.to_owned());
        }
    }

    fn set_decision(&mut self, key: &SubjectKey, decision: Option<Decision>) {
        let timer = |it: &Decision| Some((it.changes_at?, key.clone()));
        if let Some(old) = self.latest.remove(key).as_ref().and_then(timer) {
            self.timers.remove(&old);
        }
        if let Some(decision) = decision {
            self.timers.extend(timer(&decision));
            self.latest.insert(key.clone(), decision);
        }
    }

    /// The outdated subjects, and all that are in a queue with one, however many policies lie between.
    fn take_outdated(&mut self, now: Timestamp) -> HashSet<SubjectKey> {
        let due = self.timers.iter().take_while(|(time, _)| *time <= now);
        let mut found = std::mem::take(&mut self.outdated);
        found.extend(due.map(|(_, key)| key.clone()));
        let mut queues: Vec<&str> = self.outdated_queues.iter().map(String::as_str).collect();
        let queues_of = |key: &SubjectKey| {
            let subject = self.subjects.get(key).filter(|it| it.is_in_queue());
            subject.into_iter().flat_map(Subject::queues)
        };
        queues.extend(found.iter().flat_map(queues_of));
        let mut seen = HashSet::default();
        while let Some(name) = queues.pop() {
            let members = self.members.get(name).filter(|_| seen.insert(name));
            for key in members.into_iter().flat_map(|it| &it.in_queue) {
                if found.insert(key.clone()) {
                    queues.extend(queues_of(key));
                }
            }
        }
        self.outdated_queues.clear();
        found
    }

    fn was_allowed(&self, subject: &Subject) -> bool {
        self.latest.get(&subject.key).is_some_and(|last| {
            let turn = last.record.turn.as_ref();
            last.verdict.allows() && turn.is_some_and(|it| it.change == subject.change)
        })
    }

    pub fn update<'a>(
        &mut self,
        find_policy: impl Fn(&str) -> Option<&'a Policy>,
        now: Timestamp,
    ) -> Changed {
        let keys = self.take_outdated(now);
        let subjects: Vec<_> = keys.iter().filter_map(|it| self.subjects.get(it)).collect();
        let was_allowed = |subject: &Subject| self.was_allowed(subject);
        let mut changed = Changed::default();
        for (key, decision) in decide(&subjects, find_policy, was_allowed, now) {
            if self.latest.get(&key) != Some(&decision) {
                let queues = self
                    .subjects
                    .get(&key)
                    .into_iter()
                    .flat_map(Subject::queues);
                self.touched.extend(queues.map(String::from));
                self.set_decision(&key, Some(decision));
                changed.subjects.push(key);
            }
        }
        changed.policies = std::mem::take(&mut self.touched);
        changed
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;
    use trimtab_common::Key;

    use super::*;
    use crate::{
        model::record::Record,
        plan::subject::{Kind, Overview, Shortfall, Work},
    };

    fn subject(
        key: &SubjectKey,
        policies: Vec<String>,
        work: Work,
        held_since: Timestamp,
    ) -> Subject {
        Subject {
            key: key.clone(),
            policies,
            change: "b".into(),
            origin: "a".into(),
            work,
            progress: None,
            record: Record::default(),
            is_recorded: true,
            approval: None,
            is_rolled_back: false,
            order: Ok(0),
            deadline: None,
            parent: None,
            pause: None,
            obstacle: None,
            checked: None,
            unknown_work: None,
            overview: Overview::default(),
            stops_if_stalled: None,
            held_since: Some(held_since),
            shortfall: Shortfall::default(),
        }
    }

    fn policies(count: usize) -> HashMap<String, Policy> {
        let policy = |number| {
            let name = format!("p{number}");
            let spec = json!({ "selector": {}, "maxConcurrent": 1 + number % 2 });
            let stored = json!({ "metadata": { "name": name }, "spec": spec });
            (name, Policy::new(serde_json::from_value(stored).unwrap()))
        };
        (0..count).map(policy).collect()
    }

    #[test]
    fn deciding_in_part_gives_what_deciding_all_does() {
        let policies = policies(4);
        let find = |name: &str| policies.get(name);
        let mut random = fastrand::Rng::with_seed(trimtab_lab::seed());
        let mut decisions = Decisions::default();
        let mut now = Timestamp::UNIX_EPOCH;
        let mut allowed = 0;
        let reason = |it: &Decision| (it.verdict.allows(), it.verdict.hold().map(|it| it.reason));
        for _ in 0..1000 {
            now += Duration::from_secs(random.u64(0..3));
            let key = Kind::Deployment.key(&Key::new("ns", &random.usize(0..8).to_string()));
            let names = (0..4).filter(|_| random.u8(0..3) == 0);
            let names: Vec<_> = names.map(|number| format!("p{number}")).collect();
            let work = [Work::Nothing, Work::Rollout][random.usize(0..2)];
            let is_guarded = !names.is_empty();
            decisions.observe(
                &key,
                Some(subject(&key, names, work, now)).filter(|_| is_guarded),
            );

            let all: Vec<_> = decisions.subjects.values().collect();
            let was_allowed = |it: &Subject| decisions.was_allowed(it);
            let expected = decide(&all, find, was_allowed, now);
            decisions.update(find, now);
            for (key, decision) in expected {
                assert_eq!(
                    reason(&decisions.latest[&key]),
                    reason(&decision),
                    "{key} at {now}"
                );
                allowed += usize::from(decision.verdict.allows());
            }
        }
        assert!(allowed > 100, "{allowed}");
    }

    #[test]
    fn a_change_has_only_those_decided_again_that_share_a_queue_with_it() {
        let policies = policies(100);
        let now = Timestamp::UNIX_EPOCH;
        let mut decisions = Decisions::default();
        let mut observe = |number: usize, work| {
            let key = Kind::Deployment.key(&Key::new("ns", &number.to_string()));
            let subject = subject(&key, vec![format!("p{}", number / 3)], work, now);
            decisions.observe(&key, Some(subject));
            let outdated = decisions.take_outdated(now).len();
            decisions.update(|name| policies.get(name), now);
            outdated
        };
        (0..300).for_each(|number| _ = observe(number, Work::Rollout));
        assert_eq!(observe(0, Work::Rollout), 0);
        assert_eq!(observe(0, Work::Nothing), 3);
        assert_eq!(observe(0, Work::Harmless("")), 1);
    }
}
