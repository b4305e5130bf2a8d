//! What a plan consists of.

use std::sync::Arc;

use foldhash::HashSet;
use trimtab_common::Key;

use super::reason::Reason;
use crate::model::{Endpoints, Shared, Slice, Target};

/// What one controller would do for one Service.
#[derive(Debug, Default)]
pub struct Plan {
    /// In the order in which to make them: what adds comes before what takes away.
    pub changes: Vec<Change>,
    /// What users should be told.
    pub notices: Vec<Notice>,
    /// For the metrics.
    pub tally: Tally,
    /// The changes would do harm if the cached Service were out of date, so read it again first.
    pub hinges_on_service: bool,
}

/// One write, and why.
#[derive(Debug)]
pub struct Change {
    /// What is written.
    pub edit: Edit,
    /// For the log, the dry run and `diff`.
    pub reason: String,
}

/// An object of either kind, before and after.
#[derive(Debug)]
#[expect(missing_docs, reason = "the kinds")]
pub enum Edit {
    Endpoints(Step<Endpoints>),
    Slice(Step<Slice>),
}

/// What becomes of one object.
#[derive(Debug)]
#[expect(missing_docs, reason = "the verbs")]
pub enum Step<T> {
    Create(T),
    Update(Arc<T>, T),
    Delete(Arc<T>),
}

/// The kind of a write, in the order in which a plan makes them: what adds comes before what takes away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the verbs")]
pub enum Verb {
    Create,
    Update,
    Delete,
}

impl Verb {
    /// `create`, `update` or `delete`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

/// What an Event is made from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Notice {
    /// The Event's reason.
    pub reason: Reason,
    /// The Event's message.
    pub message: String,
}

/// Counts that upstream's metrics report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Endpoints that there should be.
    pub endpoints: usize,
    /// Slices that there will be.
    pub slices: usize,
    /// Slices that would do, tightly packed.
    pub fewest_slices: usize,
    /// Endpoints that the plan adds.
    pub added: usize,
    /// Endpoints that the plan alters.
    pub updated: usize,
    /// Endpoints that the plan removes.
    pub removed: usize,
    /// Addresses that are not mirrored.
    pub skipped: usize,
}

impl<T> Step<T> {
    /// The object as it is.
    pub fn before(&self) -> Option<&T> {
        match self {
            Self::Update(old, _) | Self::Delete(old) => Some(old),
            Self::Create(_) => None,
        }
    }

    /// The object as it will be.
    pub fn after(&self) -> Option<&T> {
        match self {
            Self::Create(new) | Self::Update(_, new) => Some(new),
            Self::Delete(_) => None,
        }
    }

    /// The kind of write.
    pub fn verb(&self) -> Verb {
        match self {
            Self::Create(_) => Verb::Create,
            Self::Update(..) => Verb::Update,
            Self::Delete(_) => Verb::Delete,
        }
    }
}

impl Edit {
    /// The kind of write.
    pub fn verb(&self) -> Verb {
        match self {
            Self::Endpoints(step) => step.verb(),
            Self::Slice(step) => step.verb(),
        }
    }

    /// The revision that an update replaces.
    pub fn overwrites(&self) -> Option<&str> {
        match self {
            Self::Endpoints(Step::Update(old, _)) => Some(&old.meta.revision),
            Self::Slice(Step::Update(old, _)) => Some(&old.meta.revision),
            _ => None,
        }
    }

    /// What takes traffic before the edit, and after it.
    fn ready_targets(&self) -> [Vec<&Shared<Target>>; 2] {
        match self {
            Self::Endpoints(step) => [step.before(), step.after()].map(|endpoints| {
                let ready = endpoints
                    .into_iter()
                    .flat_map(|it| &it.subsets)
                    .flat_map(|subset| &subset.ready);
                ready
                    .filter_map(|address| address.target.as_ref())
                    .collect()
            }),
            Self::Slice(step) => [step.before(), step.after()].map(|slice| {
                let ready = slice
                    .into_iter()
                    .flat_map(|it| &it.endpoints)
                    .filter(|endpoint| endpoint.is_ready());
                ready
                    .filter_map(|endpoint| endpoint.target.as_ref())
                    .collect()
            }),
        }
    }
}

impl Plan {
    /// The Pods that the plan gives traffic to, and those that it takes traffic from, up to `most` of each.
    /// None where it only makes a Service's first objects.
    pub fn moved_pods(&self, most: usize) -> Vec<Key> {
        let only_creates = self.changes.iter().all(|it| it.edit.verb() == Verb::Create);
        if self.tally.slices <= self.changes.len() && only_creates {
            return Vec::new();
        }
        let key_of = |target: &&Shared<Target>| {
            let pod = Some(target).filter(|it| it.kind.as_deref() == Some("Pod"))?;
            Some(Key {
                namespace: pod.namespace.clone()?,
                name: pod.name.clone()?,
            })
        };
        let [before, after] = self.ready_targets();
        let directions = [after.difference(&before), before.difference(&after)];
        directions
            .into_iter()
            .flat_map(|it| it.filter_map(key_of).take(most))
            .collect()
    }

    /// Whether it gives traffic to any Pod, or takes it from one.
    pub(crate) fn moves_traffic(&self) -> bool {
        let [before, after] = self.ready_targets();
        before != after
    }

    fn ready_targets(&self) -> [HashSet<&Shared<Target>>; 2] {
        let edits = self
            .changes
            .iter()
            .map(|change| change.edit.ready_targets().into());
        let (before, after): (Vec<_>, Vec<_>) = edits.unzip();
        [before, after].map(|lists| lists.into_iter().flatten().collect())
    }

    /// Whether it changes an object that was made from an EndpointPolicy.
    pub(crate) fn overwrites_a_policys_work(&self) -> bool {
        let mut before = self.changes.iter().filter_map(|change| match &change.edit {
            Edit::Endpoints(step) => step.before().map(|it| &it.meta),
            Edit::Slice(step) => step.before().map(|it| &it.meta),
        });
        before.any(|meta| meta.backend().is_some())
    }

    pub(super) fn delete_slices(&mut self, slices: &[&Arc<Slice>], reason: &str) {
        for &slice in slices {
            self.tally.removed += slice.endpoints.len();
            self.push_slice(Step::Delete(slice.clone()), reason);
        }
    }

    pub(super) fn push_slice(&mut self, step: Step<Slice>, reason: impl Into<String>) {
        self.changes.push(Change {
            edit: Edit::Slice(step),
            reason: reason.into(),
        });
    }

    /// Adds a notice, unless it is there already.
    pub(super) fn note(&mut self, reason: Reason, message: String) {
        let notice = Notice { reason, message };
        if !self.notices.contains(&notice) {
            self.notices.push(notice);
        }
    }
}
