//! How far each watch has got, so that a writer can wait to see its own write.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use foldhash::HashSet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::Mutex;
use prometheus::IntGauge;
use tokio::sync::watch;

use super::streams::Streams;
use crate::{Collection, Key, metrics};

/// A resourceVersion. Those of one kind are integers that grow, which Kubernetes' conformance tests
/// require from 1.35 and every server on etcd or kine has always done.
pub type Revision = u64;

/// The running watches of one client.
#[derive(Default)]
pub(crate) struct Watches {
    running: Mutex<Vec<Weak<Progress>>>,
    /// Signals that a writer has found a cache at odds with the server.
    pub recheck_requests: watch::Sender<()>,
    /// Signals that the server's revisions have gone back.
    pub rewinds: watch::Sender<()>,
    /// The places of watches by name on the connections.
    pub streams: Streams,
    /// Only the watches that have set an object aside.
    with_unreadable: Arc<Mutex<Vec<Weak<Progress>>>>,
}

/// An object that a watch has set aside. Its cache has an earlier state of it, or none.
#[derive(Clone, Debug, PartialEq)]
pub struct Unreadable {
    /// What was being watched.
    pub kind: Collection,
    /// Its namespace and name.
    pub key: Key,
    /// Its metadata, if it was sent as JSON.
    pub metadata: ObjectMeta,
    /// Why it cannot be read.
    pub cause: String,
}

pub(crate) struct Progress {
    collection: Collection,
    seen: watch::Sender<Seen>,
    set_aside: Mutex<BTreeMap<Key, Unreadable>>,
    set_aside_count: IntGauge,
    with_unreadable: Arc<Mutex<Vec<Weak<Progress>>>>,
}

#[derive(Default)]
struct Seen {
    revision: Revision,
    /// The answer to a delete has no revision, so its watch event is recognised by the UID.
    deletions_awaited: HashSet<String>,
    /// Counts the times that revisions have gone back. A write from before will never be reported.
    history: u64,
}

/// A write that a watch has yet to report.
pub(crate) struct PendingWrite {
    progress: Arc<Progress>,
    revision: Revision,
    deletion: Option<String>,
    history: u64,
}

impl Watches {
    /// Has every watch list again. `shown_by` is what has shown the need.
    pub fn rewind(&self, shown_by: &str) {
        if let Some(count) = crate::log::admit("rewind") {
            tracing::warn!(
                "the revisions of {shown_by} have gone back, as after a restore of etcd: listing everything again{count}"
            );
        }
        self.rewinds.send_replace(());
    }

    pub fn unreadable(&self) -> Vec<Unreadable> {
        let with_unreadable: Vec<_> = self
            .with_unreadable
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        with_unreadable
            .iter()
            .flat_map(|watch| watch.set_aside.lock().values().cloned().collect::<Vec<_>>())
            .collect()
    }

    pub fn register(&self, collection: Collection, set_aside_count: IntGauge) -> Arc<Progress> {
        let progress = Arc::new(Progress {
            collection,
            seen: watch::Sender::default(),
            set_aside: Mutex::default(),
            set_aside_count,
            with_unreadable: self.with_unreadable.clone(),
        });
        let mut watches = self.running.lock();
        watches.retain(|watch| watch.strong_count() > 0);
        watches.push(Arc::downgrade(&progress));
        progress
    }

    /// The first watch that reports the object called `name`, and each other one of just the same collection: two
    /// controllers of one process may each have a cache of a kind.
    fn covering(&self, collection: &Collection, name: &str) -> Vec<Arc<Progress>> {
        let running = self.running.lock();
        let watches = || running.iter().filter_map(Weak::upgrade);
        let Some(first) = watches().find(|it| it.collection.covers(collection, name)) else {
            return Vec::new();
        };
        watches()
            .filter(|it| it.collection == first.collection)
            .collect()
    }

    /// How far the slowest watch that covers `collection` has got.
    pub fn reached(&self, collection: &Collection) -> Option<Revision> {
        let watches = self.covering(collection, "");
        watches.iter().map(|it| it.seen.borrow().revision).min()
    }

    /// Sets up the expectation of a write, for each watch that will report it. Call it before sending: the watch
    /// event may come before the answer.
    pub fn expect(
        &self,
        collection: &Collection,
        name: &str,
        deleted_uid: Option<&str>,
    ) -> Vec<PendingWrite> {
        let expect = |progress: Arc<Progress>| {
            if let Some(uid) = deleted_uid {
                progress
                    .seen
                    .send_modify(|seen| _ = seen.deletions_awaited.insert(uid.to_owned()));
            }
            let history = progress.seen.borrow().history;
            PendingWrite {
                history,
                progress,
                revision: 0,
                deletion: deleted_uid.map(str::to_owned),
            }
        };
        let watches = self.covering(collection, name);
        watches.into_iter().map(expect).collect()
    }
}

impl Progress {
    pub fn advance(&self, revision: &str, deleted_uid: Option<&str>) {
        self.seen.send_modify(|seen| {
            seen.revision = revision.parse().unwrap_or(Revision::MAX);
            deleted_uid.map(|uid| seen.deletions_awaited.remove(uid));
        });
    }

    /// A list reports no deletions, it only leaves objects out.
    pub fn relisted(&self, revision: &str) {
        self.seen.send_modify(|seen| {
            seen.deletions_awaited.clear();
            seen.history += u64::from(
                revision
                    .parse()
                    .is_ok_and(|listed: Revision| listed < seen.revision),
            );
        });
        self.advance(revision, None);
    }

    pub fn set_aside(self: &Arc<Self>, key: Key, object: Unreadable) {
        self.edit_set_aside(|all| _ = all.insert(key, object));
    }

    /// The object is readable again, or gone.
    pub fn take_back(self: &Arc<Self>, key: impl FnOnce() -> Key) {
        if !self.set_aside.lock().is_empty() {
            self.edit_set_aside(|all| _ = all.remove(&key()));
        }
    }

    pub fn replace_set_aside(self: &Arc<Self>, objects: BTreeMap<Key, Unreadable>) {
        self.edit_set_aside(|all| *all = objects);
    }

    fn edit_set_aside(self: &Arc<Self>, edit: impl FnOnce(&mut BTreeMap<Key, Unreadable>)) {
        let mut all = self.set_aside.lock();
        self.set_aside_count.sub(metrics::level(all.len()));
        edit(&mut all);
        self.set_aside_count.add(metrics::level(all.len()));
        let mut with_unreadable = self.with_unreadable.lock();
        with_unreadable
            .retain(|watch| watch.strong_count() > 0 && watch.as_ptr() != Arc::as_ptr(self));
        if !all.is_empty() {
            with_unreadable.push(Arc::downgrade(self));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.set_aside_count
            .sub(metrics::level(self.set_aside.lock().len()));
    }
}

impl PendingWrite {
    /// Takes in the revision that the answer gave, if it gave one.
    pub fn answered(mut self, revision: Option<Revision>) -> Self {
        if let Some(revision) = revision {
            self.revision = revision;
            self.forget_deletion();
        }
        self
    }

    /// Waits until the watch has reported the write.
    pub async fn observed(&self) {
        let arrived = |seen: &Seen| {
            seen.history != self.history
                || seen.revision >= self.revision
                    && self
                        .deletion
                        .as_ref()
                        .is_none_or(|uid| !seen.deletions_awaited.contains(uid))
        };
        let _ = self.progress.seen.subscribe().wait_for(arrived).await;
    }

    fn forget_deletion(&mut self) {
        if let Some(uid) = self.deletion.take() {
            self.progress
                .seen
                .send_modify(|seen| _ = seen.deletions_awaited.remove(&uid));
        }
    }
}

impl Drop for PendingWrite {
    fn drop(&mut self) {
        self.forget_deletion();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use k8s_openapi::api::core::v1::{Node, Pod};

    use super::*;

    #[test]
    fn a_write_is_observed_when_the_watch_passes_it_and_not_before() {
        let watches = Watches::default();
        let pods = Collection::of::<Pod>();
        let progress = watches.register(pods.clone(), IntGauge::new("unreadable", "-").unwrap());
        let is_observed = |write: &PendingWrite| write.observed().now_or_never().is_some();
        let update = watches
            .expect(&pods.within("a"), "p", None)
            .remove(0)
            .answered(Some(10));
        let delete = watches
            .expect(&pods.within("a"), "q", Some("uid"))
            .remove(0)
            .answered(None);
        progress.advance("9", None);
        assert_eq!((is_observed(&update), is_observed(&delete)), (false, false));
        progress.advance("10", None);
        assert_eq!((is_observed(&update), is_observed(&delete)), (true, false));
        progress.advance("11", Some("uid"));
        assert!(is_observed(&delete));
        assert!(
            watches
                .expect(&Collection::of::<Node>(), "n", None)
                .is_empty()
        );
    }
}
