//! How far each watch has got, so that a writer can wait to see its own write.

use std::sync::{Arc, Weak};

use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::Collection;

/// A resourceVersion. Those of one kind are integers that grow, which Kubernetes' conformance tests
/// require from 1.35 and every server on etcd or kine has always done.
pub type Revision = u64;

/// The running watches of one client.
#[derive(Default)]
pub(crate) struct Watches(Mutex<Vec<Weak<Progress>>>);

pub(crate) struct Progress {
    collection: Collection,
    seen: watch::Sender<Seen>,
}

#[derive(Default)]
struct Seen {
    revision: Revision,
    /// The answer to a delete has no revision, so its echo is known by the UID.
    deletions_awaited: HashSet<String>,
}

/// A write that a watch has yet to report.
pub(crate) struct Echo {
    progress: Arc<Progress>,
    revision: Revision,
    deletion: Option<String>,
}

impl Watches {
    pub fn register(&self, collection: Collection) -> Arc<Progress> {
        let progress = Arc::new(Progress {
            collection,
            seen: watch::Sender::default(),
        });
        let mut watches = self.0.lock();
        watches.retain(|watch| watch.strong_count() > 0);
        watches.push(Arc::downgrade(&progress));
        progress
    }

    /// How far the watch that covers `collection` has got.
    pub fn reached(&self, collection: &Collection) -> Option<Revision> {
        let progress = self
            .0
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .find(|it| it.collection.covers(collection, ""))?;
        Some(progress.seen.borrow().revision)
    }

    /// Prepares for the echo of a write, if a watch will bring one. Call it before sending: the echo
    /// may come before the answer.
    pub fn expect(
        &self,
        collection: &Collection,
        name: &str,
        deleted_uid: Option<&str>,
    ) -> Option<Echo> {
        let watches = self.0.lock();
        let progress = watches
            .iter()
            .filter_map(Weak::upgrade)
            .find(|it| it.collection.covers(collection, name))?;
        if let Some(uid) = deleted_uid {
            progress
                .seen
                .send_modify(|seen| _ = seen.deletions_awaited.insert(uid.to_owned()));
        }
        Some(Echo {
            progress,
            revision: 0,
            deletion: deleted_uid.map(str::to_owned),
        })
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
        self.seen.send_modify(|seen| seen.deletions_awaited.clear());
        self.advance(revision, None);
    }
}

impl Echo {
    /// Takes in the revision that the answer gave, if it gave one.
    pub fn answered(mut self, revision: Option<Revision>) -> Self {
        if let Some(revision) = revision {
            self.revision = revision;
            self.forget_deletion();
        }
        self
    }

    pub async fn heard(&self) {
        let arrived = |seen: &Seen| {
            seen.revision >= self.revision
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

impl Drop for Echo {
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
    fn an_echo_is_heard_when_the_watch_passes_it_and_not_before() {
        let (watches, pods) = (Watches::default(), Collection::of::<Pod>());
        let progress = watches.register(pods.clone());
        let heard = |echo: &Echo| echo.heard().now_or_never().is_some();
        let update = watches
            .expect(&pods.within("a"), "p", None)
            .unwrap()
            .answered(Some(10));
        let delete = watches
            .expect(&pods.within("a"), "q", Some("uid"))
            .unwrap()
            .answered(None);
        progress.advance("9", None);
        assert_eq!((heard(&update), heard(&delete)), (false, false));
        progress.advance("10", None);
        assert_eq!((heard(&update), heard(&delete)), (true, false));
        progress.advance("11", Some("uid"));
        assert!(heard(&delete));
        assert!(
            watches
                .expect(&Collection::of::<Node>(), "n", None)
                .is_none()
        );
    }
}
