//! Compares a bounded sample of what a watch has reported with what the server has.
//!
//! An answer that differs proves nothing yet, since the event may be on its way. It counts once the next watch has
//! run to its end without reporting a change.

use std::hash::BuildHasher;

use super::{
    Revision,
    wire::{Change, Identity},
};

const SAMPLE_SIZE: usize = 32;

/// An object as the watch last reported it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Record {
    id: u64,
    pub namespace: String,
    pub name: String,
    revision: Revision,
    is_deleted: bool,
}

/// What the server is asked.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum AuditQuery {
    Object(Record),
    Count,
}

#[derive(Debug, Default)]
pub(super) struct AuditResult {
    /// The server's revision, if it gives one.
    pub revision: Option<Revision>,
    /// For [`AuditQuery::Object`]: its revision, if it exists.
    pub object: Option<Revision>,
    /// For [`AuditQuery::Count`], if the server counts.
    pub count: Option<usize>,
}

#[derive(Default)]
pub(super) struct AuditSample {
    sample: Vec<Record>,
    /// If history has been rewritten, the last change is the first to be missing from it.
    newest: Option<Record>,
    count: usize,
    /// A question whose answer has differed, until an event explains that.
    mismatch: Option<AuditQuery>,
}

impl Record {
    fn set(&mut self, id: u64, object: &Identity, revision: Revision, change: Change) {
        self.id = id;
        (*object.namespace).clone_into(&mut self.namespace);
        (*object.name).clone_into(&mut self.name);
        self.revision = revision;
        self.is_deleted = change == Change::Deleted;
    }
}

impl AuditSample {
    pub fn note(&mut self, object: &Identity, change: Change) {
        let id = foldhash::fast::FixedState::default().hash_one((&object.namespace, &object.name));
        let revision = object.resource_version.parse().unwrap_or(0);
        match change {
            Change::Listed | Change::Added => self.count += 1,
            Change::Deleted => self.count = self.count.saturating_sub(1),
            Change::Modified => {}
        }
        self.mismatch.take_if(|query| match query {
            AuditQuery::Object(record) => record.id == id,
            AuditQuery::Count => change != Change::Modified,
        });
        if self
            .newest
            .as_ref()
            .is_none_or(|newest| newest.id == id || newest.revision <= revision)
        {
            self.newest
                .get_or_insert_default()
                .set(id, object, revision, change);
        }
        let mut slot = self.sample.iter().position(|record| record.id == id);
        if slot.is_none() && self.sample.len() < SAMPLE_SIZE {
            slot = Some(self.sample.len());
            self.sample.push(Record::default());
        }
        // As in reservoir sampling, every object has the same chance of a place.
        let slot = slot.unwrap_or_else(|| fastrand::usize(..self.count.max(SAMPLE_SIZE)));
        if let Some(record) = self.sample.get_mut(slot) {
            record.set(id, object, revision, change);
        }
    }

    pub fn query_for_newest(&self) -> AuditQuery {
        self.newest
            .clone()
            .map_or(AuditQuery::Count, AuditQuery::Object)
    }

    /// Only a count can show an object that the watch has never reported.
    pub fn random_query(&self) -> AuditQuery {
        match fastrand::choice(&self.sample) {
            Some(record) if fastrand::bool() => AuditQuery::Object(record.clone()),
            _ => AuditQuery::Count,
        }
    }

    /// Takes in an answer, and says whether it is older than what the watch has reported.
    pub fn compare(&mut self, query: AuditQuery, answer: &AuditResult) -> bool {
        let differs = match &query {
            AuditQuery::Object(record)
                if answer.object.is_some_and(|stored| stored < record.revision) =>
            {
                return true;
            }
            AuditQuery::Object(record) if record.is_deleted => answer.object.is_some(),
            AuditQuery::Object(record) => answer.object != Some(record.revision),
            AuditQuery::Count => answer.count.is_some_and(|count| count != self.count),
        };
        if differs {
            self.mismatch = Some(query);
        }
        false
    }

    /// What has differed, and is still unexplained.
    pub fn mismatch(&self) -> Option<String> {
        Some(match self.mismatch.as_ref()? {
            AuditQuery::Object(record) => {
                crate::Key::new(&record.namespace, &record.name).to_string()
            }
            AuditQuery::Count => "the number of objects".to_owned(),
        })
    }
}
